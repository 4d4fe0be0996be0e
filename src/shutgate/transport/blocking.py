"""The exchange for callers with no event loop, and for forked processes, where the other client cannot run."""

import asyncio
import http.client
import os
import select
import socket
import ssl
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

from shutgate.transport.exchange import IDLE_SECONDS, USER_AGENT, Broken, NoConnection, Silent, connect_seconds

T = TypeVar("T")
_MOST_IDLE = 32
_idle: dict[tuple[str, str], list[tuple[float, http.client.HTTPConnection]]] = {}
os.register_at_fork(after_in_child=_idle.clear)


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends. It needs no event loop, and does not mind one that is running."""
    try:
        work.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    work.close()
    raise RuntimeError("A blocking call tried to wait on an event loop.")


class BlockingExchange:
    def __init__(self, on_thread: bool) -> None:
        self._on_thread = on_thread
        self._connection: http.client.HTTPConnection | None = None
        self._ended = self._closed = False

    async def post(self, url: str, headers: Mapping[str, str], body: bytes, silence_seconds: float) -> int:
        return await self._do(lambda: self._post(url, headers, body, silence_seconds))

    def header(self, name: str) -> str | None:
        return self._response.getheader(name)

    async def read(self) -> bytes:
        return await self._do(self._read)

    async def close(self) -> None:
        connection, self._connection, self._closed = self._connection, None, True
        if connection is None:
            return
        if self._ended and connection.sock and len(idle := _idle.setdefault(self._origin, [])) < _MOST_IDLE:
            self._response.close()
            idle.append((time.monotonic() + IDLE_SECONDS, connection))
            return
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes a thread that still reads
        connection.close()

    async def _do(self, step: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(step) if self._on_thread else step()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise (Silent if isinstance(error, TimeoutError) else Broken) from None

    def _post(self, url: str, headers: Mapping[str, str], body: bytes, silence_seconds: float) -> int:
        parts = urlsplit(url)
        self._origin = parts.scheme, parts.netloc
        connection = _reused(self._origin) or _connected(*self._origin, connect_seconds(silence_seconds))
        self._socket, self._connection = connection.sock, connection
        if self._closed:  # cancelled while it connected
            connection.close()
            raise NoConnection
        self._socket.settimeout(silence_seconds)
        target = parts._replace(scheme="", netloc="").geturl()
        connection.request("POST", target, body, {"user-agent": USER_AGENT, **headers})
        self._response = connection.getresponse()
        return self._response.status

    def _read(self) -> bytes:
        chunk = self._response.read1(65536)
        if not chunk and self._response.length:
            raise Broken
        self._ended = not chunk
        return chunk


def _reused(origin: tuple[str, str]) -> http.client.HTTPConnection | None:
    with suppress(KeyError, IndexError):
        while True:
            until, connection = _idle[origin].pop()
            hung_up = select.poll()
            hung_up.register(connection.sock, select.POLLIN)
            if time.monotonic() < until and not hung_up.poll(0):
                return connection
            connection.close()
    return None


def _connected(scheme: str, host: str, seconds: float) -> http.client.HTTPConnection:
    try:
        if scheme == "https":
            connection: http.client.HTTPConnection = http.client.HTTPSConnection(host, timeout=seconds, context=_tls())
        else:
            connection = http.client.HTTPConnection(host, timeout=seconds)
        connection.connect()
    except (OSError, ValueError, OverflowError, http.client.HTTPException):
        raise NoConnection from None
    return connection


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
