"""Passes a request to the worker that holds its session, and the reply back."""

import asyncio

from shutgate.server.endpoint import Worker
from shutgate.server.mcp.sessions import worker_of
from shutgate.server.request import MAX_CALL_BYTES, Request
from shutgate.transport.exchange import Broken, NoConnection
from shutgate.transport.pool import Pool

_HOP_HEADERS = (b"connection", b"content-length", b"transfer-encoding", b"expect", b"upgrade", b"date")


class SessionForwarder:
    def __init__(self, worker: Worker) -> None:
        self._config = worker.config
        self._own_number = worker.number
        self._pools: dict[tuple[int, str], Pool] = {}

    async def forward(self, request: Request, session_id: str, server: str) -> bool:
        """Returns False if no other worker holds the session. The other worker signs the caller in again."""
        number = worker_of(session_id)
        if number is None or number == self._own_number or number >= self._config.workers:
            return False
        if (number, server) not in self._pools:
            self._pools[number, server] = Pool(f"http://localhost/mcp/{server}", self._config.socket_path(number))
        body, task = await request.body(MAX_CALL_BYTES), asyncio.current_task()
        headers = {name.decode(): request.header(name) or "" for name in request.headers if name not in _HOP_HEADERS}
        request.exchange.on_disconnect(task.cancel if task else None)
        request.exchange.is_forwarded = True
        try:
            with await self._pools[number, server].send(request.method, headers, body) as reply:
                await request.exchange.start(
                    reply.status, [each for each in reply.headers.items() if each[0] not in _HOP_HEADERS]
                )
                while chunk := await reply.read():
                    await request.exchange.write(chunk)
            await request.exchange.write(b"", is_last=True)
        except NoConnection:
            return False
        except Broken:  # The call may have been made, so the client must not be told to begin again.
            pass  # A reply that is left unfinished closes its connection.
        return True

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.close()
