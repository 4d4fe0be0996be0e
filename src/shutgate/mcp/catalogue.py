"""A server's live tools, for comparison with the lock."""

import asyncio
import time

from shutgate.mcp.link import Link
from shutgate.mcp.listing import list_tools
from shutgate.mcp.messages import CAPABILITIES_KEY, CLIENT_INFO_KEY, VERSION_KEY, Message, Params
from shutgate.policy.lock import ABSENT, Pin, normalise
from shutgate.policy.values import Json

_LONGEST_TRUST_SECONDS = 30.0  # a server need not announce a change


def fingerprint(tool: Params) -> str:
    try:
        return Pin.of(tool).fingerprint()
    except (ValueError, RecursionError):
        return "malformed"


def as_reviewed(tool: Params, pin: Pin, changed: bool) -> Params:
    """What a client is shown. Titles and hints are no reason to hold a tool, but only reviewed ones are passed on."""
    schema = pin.input_schema
    if not changed and type(live := tool.get("inputSchema")) is dict:
        schema = {key: live[key] for key in ("$schema", "properties") if key in live} | normalise(live)
    reviewed = {"title": pin.title, "description": pin.description, "annotations": pin.annotations}
    rest = {key: value for key, value in tool.items() if key not in reviewed}
    return {**rest, **{key: value for key, value in reviewed.items() if value}, "inputSchema": schema}


class Catalogue:
    def __init__(self) -> None:
        self._tools: dict[str, list[Params]] = {}
        self._fingerprints: dict[str, str] = {}
        self._good_until = 0.0
        self._schemas_until = 0.0
        self._changes = 0
        self._lock = asyncio.Lock()

    def forget(self) -> None:
        self._good_until = self._schemas_until = 0.0
        self._changes += 1

    def saw(self, name: str, seen: str) -> None:
        """A client's own listing has shown this fingerprint."""
        if self._tools and self._fingerprint(name) != seen:
            self.forget()

    async def fingerprint(self, link: Link, name: str, call: Message) -> str:
        """That of the tool as it is now. The list is asked for in the call's own protocol. Raises UpstreamError."""
        asked = time.monotonic()
        if asked > self._good_until:
            async with self._lock:
                # A few tries, in case the list changes while it is being read.
                for _ in range(3):
                    if asked > self._good_until:
                        await self._refresh(link, call)
        return self._fingerprint(name)

    async def schema(self, link: Link, name: str, call: Message) -> Json:
        """The tool's input schema as it was lately, which is good enough for its headers: the server checks those."""
        if time.monotonic() > self._schemas_until:
            await self.fingerprint(link, name, call)
        return self._tools[name][0].get("inputSchema") if name in self._tools else None

    async def _refresh(self, link: Link, call: Message) -> None:
        started, changes = time.monotonic(), self._changes
        meta = {key: call.meta[key] for key in (VERSION_KEY, CAPABILITIES_KEY, CLIENT_INFO_KEY) if key in call.meta}
        listing = await list_tools(link, meta)
        self._tools, self._fingerprints = {}, {}
        for tool in listing.tools:
            self._tools.setdefault(tool["name"], []).append(tool)
        if changes == self._changes:
            ttl_seconds = _LONGEST_TRUST_SECONDS if listing.ttl_seconds is None else listing.ttl_seconds
            self._schemas_until = started + _LONGEST_TRUST_SECONDS
            self._good_until = started + max(0.0, min(ttl_seconds, _LONGEST_TRUST_SECONDS))

    def _fingerprint(self, name: str) -> str:
        if name not in self._tools:
            return ABSENT
        if name not in self._fingerprints:
            # Two definitions under one name match no lock.
            self._fingerprints[name] = " ".join(sorted(set(map(fingerprint, self._tools[name]))))
        return self._fingerprints[name]
