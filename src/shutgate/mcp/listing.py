"""Asks a server for all of its tools."""

from msgspec import Struct

from shutgate.mcp.link import Link
from shutgate.mcp.messages import (
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    METHOD_NOT_FOUND,
    MODERN_VERSION,
    VERSION_KEY,
    Message,
    Params,
    Sink,
    answer,
    failure,
    notification,
    result_of,
)
from shutgate.mcp.upstream import UpstreamError
from shutgate.policy.model import Server
from shutgate.policy.values import NUMBERS

_MOST_PAGES = 1000
_CLIENT = {"name": "shutgate", "version": "1"}


class Listing(Struct):
    tools: list[Params]
    ttl_seconds: float | None  # the shortest that any page gave


async def list_tools(link: Link, meta: Params) -> Listing:
    """Every page. `meta` is empty for the handshake protocol."""
    listing, cursor = Listing([], None), None
    for _ in range(_MOST_PAGES):
        params = ({"_meta": meta} if meta else {}) | ({} if cursor is None else {"cursor": cursor})
        reply = await link.request(Message(id=0, method="tools/list", params=params))
        page = result_of(reply)
        if type(page.get("tools")) is not list:
            code = f" (error {reply.error.get('code')})" if reply.error else ""
            raise UpstreamError(f"The server `{link.name}` did not list its tools{code}.")
        listing.tools += named(page["tools"])
        if type(page.get("ttlMs")) in NUMBERS:
            ttl_seconds = float(min(page["ttlMs"], 10**12)) / 1000
            listing.ttl_seconds = min(ttl_seconds, ttl_seconds if listing.ttl_seconds is None else listing.ttl_seconds)
        if not (cursor := page.get("nextCursor")):
            return listing
    raise UpstreamError(f"The tool list of the server `{link.name}` has more than {_MOST_PAGES} pages.")


def named(items: object, key: str = "name") -> list[Params]:
    """Those of a list's items that are objects with a name."""
    return [item for item in items if type(item) is dict and type(item.get(key)) is str] if type(items) is list else []


async def fetch_tools(name: str, server: Server, folder: str) -> list[Params]:
    """Starts or reaches the server, lists its tools in whichever protocol it speaks, and leaves."""

    def decline(link: Link, message: Message, _: Sink | None) -> None:
        if message.id or message.id == 0:
            ping = message.method == "ping"
            link.send(answer(message.id, {}) if ping else failure(message.id, METHOD_NOT_FOUND, "Not supported."))

    link = Link(name, server, decline)
    try:
        await link.open(folder)
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": _CLIENT}
        meta: Params = {}
        if (await link.request(Message(id=0, method="initialize", params=hello))).error:
            meta = {VERSION_KEY: MODERN_VERSION, CAPABILITIES_KEY: {}, CLIENT_INFO_KEY: _CLIENT}
        else:
            link.send(notification("notifications/initialized"))
        return (await list_tools(link, meta)).tools
    finally:
        await link.close()
