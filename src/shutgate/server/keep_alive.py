"""Keeps a connection open while its reply is held."""

import asyncio
from typing import Self

from shutgate.server.http.exchange import Headers, HttpExchange

INTERVAL_SECONDS = 10.0


class KeepAlive:
    """Within a `with`, writes `filler` now and then. If the reply has not begun by then, it begins as 200 OK."""

    def __init__(self, exchange: HttpExchange, filler: bytes, headers: Headers) -> None:
        self._exchange = exchange
        self._filler = filler
        self._headers = headers
        self._writing: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        # Most replies are over before this, and so never pay for a task.
        self._timer = asyncio.get_running_loop().call_later(INTERVAL_SECONDS, self._begin)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._writing:
            self._writing.cancel()
            await asyncio.wait([self._writing])

    def _begin(self) -> None:
        self._writing = asyncio.create_task(self._write())

    async def _write(self) -> None:
        if not self._exchange.started:
            await self._exchange.start(200, self._headers)
        while True:
            await self._exchange.write(self._filler)
            await asyncio.sleep(INTERVAL_SECONDS)
