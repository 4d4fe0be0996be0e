"""Accepts connections, runs a task for each request, and lets them finish when it is time to stop."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context

from shutgate.server.http.connection import Connection, Connections
from shutgate.server.http.exchange import HttpExchange

BACKLOG = 4096
_LAST_RECORDS_SECONDS = 5.0
_POLL_SECONDS = 0.05


class HttpServer:
    def __init__(self, answer: Callable[[HttpExchange], Awaitable[None]]) -> None:
        self._answer = answer
        self._loop = asyncio.get_running_loop()
        self._listening: list[asyncio.Server] = []
        self._connections = Connections()
        self._tasks: dict[HttpExchange, asyncio.Task[None]] = {}

    async def listen(self, listeners: Sequence[socket.socket]) -> None:
        for listener in listeners:
            self._listening.append(await self._loop.create_server(self._connect, sock=listener, backlog=BACKLOG))

    async def check_deadlines(self) -> None:
        """Call this about once a second."""
        now = time.monotonic()
        for connection in list(self._connections.open):
            connection.check_deadlines(now)

    async def stop(self, drain_seconds: float) -> None:
        """Takes no more requests. Those that outlast the drain are cancelled, and get a moment to record that."""
        for server in self._listening:
            server.close()
        deadline = time.monotonic() + drain_seconds
        while True:
            for connection in list(self._connections.open):
                connection.close_when_answered()
            await asyncio.sleep(_POLL_SECONDS)
            if not (self._connections.open or self._tasks) or time.monotonic() > deadline:
                break
        for exchange, task in self._tasks.items():
            if not exchange.is_forwarded:
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=_LAST_RECORDS_SECONDS)

    def _connect(self) -> Connection:
        return Connection(self._connections, self._start_answering)

    def _start_answering(self, exchange: HttpExchange) -> None:
        # With a context of its own, a request inherits nothing from the one that was answered before it.
        self._tasks[exchange] = self._loop.create_task(self._run(exchange), context=Context())

    async def _run(self, exchange: HttpExchange) -> None:
        try:
            await self._answer(exchange)
        finally:
            del self._tasks[exchange]
            exchange.on_lost = None
            if not exchange.ended:  # A reply that is cut short must not look whole.
                exchange.connection.transport.close()
