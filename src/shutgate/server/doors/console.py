"""The console, for operators."""

import asyncio

from shutgate.console.app import PATHS, Console
from shutgate.console.sessions import one_time_link
from shutgate.gate.keeper import Keeper
from shutgate.server.door import Door, Worker
from shutgate.server.request import Request
from shutgate.server.site import Site

_MOST_FORM_BYTES = 16 * 1024


class ConsoleDoor(Door):
    paths = PATHS

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self._console = Console(worker.keeper, worker.sign_in.failed)

    @classmethod
    def greeting(cls, site: Site, keeper: Keeper) -> dict[str, str]:
        has_operators = keeper.edition().policy.rules.operators is not None
        return {"console": f"{site.url}/" if has_operators else one_time_link(keeper.store, site.url)}

    async def answer(self, request: Request) -> None:
        await request.hand_to(self._console, _MOST_FORM_BYTES)

    async def close(self) -> None:
        await asyncio.to_thread(self._console.close)
