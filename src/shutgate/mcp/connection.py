"""The relay's server: started when needed, and again after it dies or its entry in the policy changes."""

import asyncio
from collections.abc import Callable

from shutgate.gate.keeper import Keeper
from shutgate.mcp.catalogue import Catalogue
from shutgate.mcp.link import Link
from shutgate.mcp.messages import Message, Sink, notification
from shutgate.mcp.upstream import UpstreamError
from shutgate.policy.model import Server


class Connection:
    def __init__(self, keeper: Keeper, name: str, unasked: Callable[[Message, Sink | None], None]) -> None:
        self.name = name
        self.link: Link | None = None
        self.catalogue = Catalogue()
        self.handshake: Message | None = None  # the client's `initialize`, once it has succeeded
        self._keeper = keeper
        self._unasked = unasked
        self._lock = asyncio.Lock()
        self._closed = False

    async def ready(self) -> Link:
        """A link to the server as the policy now has it. Raises UpstreamError."""
        edition, link = await self._keeper.aedition(), self.link
        server = edition.policy.rules.servers.get(self.name)
        if link and link.server is server and not link.problem and not self._lock.locked():
            return link
        async with self._lock:
            if (link := self.link) and not link.problem and server and _launch(link.server) == _launch(server):
                link.server = server
                return link
            if link:
                await link.close(f"The policy's entry for the server `{self.name}` has changed; try again.")
            if edition.invalid:
                raise UpstreamError(edition.invalid.decision.detail)
            if server is None or self._closed:
                raise UpstreamError(f"The server `{self.name}` is no longer in the policy, or has been closed.")
            return await self._open(server, edition.policy.source.folder)

    async def close(self) -> None:
        self._closed = True
        if self.link:
            await self.link.close()

    async def _open(self, server: Server, folder: str) -> Link:
        self.catalogue.forget()
        link = self.link = Link(self.name, server, self._unasked)
        try:
            await link.open(folder)
            if self.handshake:
                await link.request(self.handshake)
                link.send(notification("notifications/initialized"))
        except BaseException:
            link.lost(f"The server `{self.name}` did not start.")
            raise
        return link


def _launch(server: Server) -> object:
    return server.command, server.env, server.url, server.secret, server.headers
