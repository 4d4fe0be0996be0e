"""The HTTP client for event loops."""

import os
from collections.abc import Mapping
from datetime import timedelta
from functools import cache

from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import BuilderError, DetailedPyreqwestError
from pyreqwest.request import StreamRequest

from shutgate.transport.exchange import IDLE_SECONDS, USER_AGENT, Broken, NoConnection, Silent, connect_seconds

_builders: set[int] = set()  # the processes that have built a client


@cache
def client(silence_seconds: float | None = None) -> Client:
    """Follows no redirect, keeps no cookie and takes no proxy from the environment. It is shared: do not close it."""
    _builders.add(os.getpid())
    builder = (
        ClientBuilder()
        .no_proxy()
        .follow_redirects(False)
        .referer(False)
        .user_agent(USER_AGENT)
        .connect_timeout(timedelta(seconds=connect_seconds(silence_seconds)))
        .pool_idle_timeout(timedelta(seconds=IDLE_SECONDS))
    )
    return (builder.read_timeout(timedelta(seconds=silence_seconds)) if silence_seconds else builder).build()


def usable() -> bool:
    """The clients' runtime does not survive `fork`, and cannot be started again."""
    return not _builders or os.getpid() in _builders


class LoopExchange:
    def __init__(self, streams: bool) -> None:
        self._open: StreamRequest | None = None
        self._buffer_bytes = 0 if streams else 65536

    async def post(self, url: str, headers: Mapping[str, str], body: bytes, silence_seconds: float) -> int:
        try:
            builder = client(silence_seconds).post(url).headers(headers).body_bytes(body)
            request = builder.streamed_read_buffer_limit(self._buffer_bytes).build_streamed()
        except (BuilderError, ValueError):
            raise NoConnection from None
        try:
            self._response = await request.__aenter__()
        except DetailedPyreqwestError as error:
            raise _translate(error) from None
        self._open = request
        return self._response.status

    def header(self, name: str) -> str | None:
        return self._response.get_header(name)

    async def read(self) -> bytes:
        try:
            while (chunk := await self._response.body_reader.read_chunk()) is not None:
                if len(chunk):
                    return bytes(chunk)
        except DetailedPyreqwestError as error:
            raise _translate(error) from None
        return b""

    async def close(self) -> None:
        request, self._open = self._open, None
        if request:
            await request.__aexit__(None, None, None)


def _translate(error: DetailedPyreqwestError) -> Exception:
    """ConnectError and ConnectTimeoutError are raised after a request has left, too: only the cause tells."""
    if any(cause["message"] == "client error (Connect)" for cause in error.details["causes"] or ()):
        return NoConnection()
    return Silent() if isinstance(error, TimeoutError) else Broken()
