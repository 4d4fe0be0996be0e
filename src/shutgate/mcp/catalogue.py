"""A server's live tools, for comparison with the lock and for the headers that their calls need."""

import asyncio
import time

from shutgate.mcp.headers import Mark
from shutgate.mcp.link import Link
from shutgate.mcp.listing import list_tools
from shutgate.mcp.messages import CAPABILITIES_KEY, CLIENT_INFO_KEY, VERSION_KEY, Message
from shutgate.mcp.pages import Item
from shutgate.policy.lock import ABSENT

_LONGEST_TRUST_SECONDS = 30.0  # a server need not announce a change


class Catalogue:
    """It asks for the list in the protocol of the call that needs it, which may raise UpstreamError."""

    def __init__(self) -> None:
        self._tools: dict[str, list[Item]] = {}
        self._good_until = 0.0
        self._marks_until = 0.0
        self._changes = 0
        self._lock = asyncio.Lock()

    def forget(self) -> None:
        self._good_until = self._marks_until = 0.0
        self._changes += 1

    def saw(self, tool: Item) -> None:
        """A client's own listing has shown this."""
        if self._tools and self._tools.get(tool.name) != [tool] and self._fingerprint(tool.name) != tool.fingerprint:
            self.forget()

    async def fingerprint(self, link: Link, name: str, call: Message) -> str:
        """That of the tool as it is now."""
        if time.monotonic() > self._good_until:
            await self._catch_up(link, call)
        return self._fingerprint(name)

    async def marks(self, link: Link, name: str, call: Message) -> tuple[Mark, ...]:
        """Those of the tool as it was lately. That is good enough, since a mismatch has the list read again."""
        if time.monotonic() > self._marks_until:
            await self._catch_up(link, call)
        return self._tools[name][0].marks if name in self._tools else ()

    async def _catch_up(self, link: Link, call: Message) -> None:
        asked = time.monotonic()
        async with self._lock:
            for _ in range(3):  # in case the list changes while it is being read
                if asked > self._good_until:
                    await self._refresh(link, call)

    async def _refresh(self, link: Link, call: Message) -> None:
        started, changes = time.monotonic(), self._changes
        meta = {key: call.meta[key] for key in (VERSION_KEY, CAPABILITIES_KEY, CLIENT_INFO_KEY) if key in call.meta}
        tools, ttl_seconds = await list_tools(link, meta)
        self._tools = {}
        for tool in tools:
            self._tools.setdefault(tool.name, []).append(tool)
        if changes == self._changes:
            self._marks_until = started + _LONGEST_TRUST_SECONDS
            self._good_until = started + max(0.0, min(ttl_seconds, _LONGEST_TRUST_SECONDS))

    def _fingerprint(self, name: str) -> str:
        """Two definitions under one name match no lock."""
        return " ".join(sorted({tool.fingerprint for tool in self._tools.get(name, ())})) or ABSENT
