"""HTTP/1.1 on the event loop itself, so that giving up on a request closes its connection at any stage.

It follows no redirect, keeps no cookie, takes no proxy from the environment and never sends a request twice.
"""

import asyncio
import re
import ssl
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import cache
from typing import cast
from urllib.parse import quote, urlsplit

import httptools

from shutgate.transport.exchange import CONNECT_SECONDS, IDLE_SECONDS, USER_AGENT, Broken, NoConnection

_MOST_HEAD_BYTES = 256 * 2**10
_MOST_BUFFERED_BYTES = 2**20
_LINGER_SECONDS = 1.0
_UNSENDABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_tls = cache(ssl.create_default_context)


class BadHeader(NoConnection):
    """A header holds a line end or another control character."""


class Pool:
    """Connections to one URL's host, or to a Unix socket that stands for it."""

    def __init__(self, url: str, socket_path: str | None = None) -> None:
        self._url = parts = urlsplit(url)
        self._socket_path = socket_path
        self._target = quote((parts.path or "/") + (parts.query and f"?{parts.query}"), safe="%/:?=&@!$'()*+,;[]")
        self._headers = {"host": parts.netloc.encode("idna").decode(), "user-agent": USER_AGENT}
        self._idle: deque[tuple[Reply, float]] = deque()  # and since when, oldest first
        self._sweep: asyncio.TimerHandle | None = None
        self._closed = False

    async def send(self, method: str, headers: Mapping[str, str], body: bytes = b"") -> "Reply":
        """Returns once the head has come; use it in `with`. Names are lower-case. Raises NoConnection or Broken."""
        fields = {**self._headers, **headers, "accept-encoding": "identity", "content-length": str(len(body))}
        if _UNSENDABLE.search("".join(fields.values())):
            raise BadHeader
        lines = "".join([f"{name}: {value}\r\n" for name, value in fields.items()])
        head = f"{method} {self._target} HTTP/1.1\r\n{lines}\r\n".encode(errors="surrogateescape")
        reply = self._take() or await self._connect()
        try:
            await reply.ask(head, body)
        except BaseException:
            reply.transport.abort()
            raise
        return reply

    async def reach(self) -> None:
        """Makes sure of a connection for the next request. Raises NoConnection."""
        self._keep(self._take() or await self._connect())

    def close(self) -> None:
        self._closed = True
        self._drop_idle(0.0)

    def _take(self) -> "Reply | None":
        while self._idle:
            if not (reply := self._idle.pop()[0]).transport.is_closing():
                return reply
        return None

    def _keep(self, reply: "Reply") -> None:
        if self._closed:
            return reply.transport.abort()
        self._idle.append((reply, time.monotonic()))
        self._sweep = self._sweep or reply.loop.call_later(IDLE_SECONDS / 4, self._drop_idle, IDLE_SECONDS)
        return None

    def _drop_idle(self, seconds: float) -> None:
        if self._sweep:
            self._sweep.cancel()
        while self._idle and time.monotonic() >= self._idle[0][1] + seconds:
            self._idle.popleft()[0].transport.abort()
        self._sweep = self._idle[0][0].loop.call_later(seconds / 4, self._drop_idle, seconds) if self._idle else None

    async def _connect(self) -> "Reply":
        loop, url = asyncio.get_running_loop(), self._url
        reply = Reply(loop, self._keep)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if self._socket_path:
                    await loop.create_unix_connection(lambda: reply, self._socket_path)
                else:
                    tls = await asyncio.to_thread(_tls) if url.scheme == "https" else None
                    port = url.port or (443 if tls else 80)
                    await loop.create_connection(lambda: reply, url.hostname or "", port, ssl=tls)
        except (OSError, ValueError) as error:
            raise NoConnection(type(error).__name__) from None
        return reply


class Reply(asyncio.Protocol):
    """A connection, with the one reply that it is bringing. Leaving its `with` gives it back, or closes it."""

    transport: asyncio.Transport

    def __init__(self, loop: asyncio.AbstractEventLoop, keep: Callable[["Reply"], None]) -> None:
        self.loop = loop
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.whole = True  # the last byte has arrived, though it may not have been read
        self._keep = keep
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._buffered = self._head_bytes = 0
        self._reusable = False
        self._waiter: asyncio.Future[None] | None = None
        self._lingering: asyncio.TimerHandle | None = None

    async def ask(self, head: bytes, body: bytes) -> None:
        self.status, self.headers, self.whole, self._head_bytes = 0, {}, False, 0
        if not self.transport.is_closing():
            self.transport.writelines((head, body))
        while not self.status:
            await self._more()

    async def read(self) -> bytes:
        """Whatever has come of the body, or nothing at its end. Raises Broken."""
        while not self._chunks and not self.whole:
            await self._more()
        return b"".join(self._drain())

    def linger(self) -> None:
        """The rest is of no use but should be short: waiting for it in the background saves the connection."""
        if not self.whole:
            self._lingering = self.loop.call_later(_LINGER_SECONDS, self.transport.abort)

    def __enter__(self) -> "Reply":
        return self

    def __exit__(self, *_: object) -> None:
        self._drain()
        if self.whole and self._reusable and not self.transport.is_closing():
            self._keep(self)
        elif not self._lingering:
            self.transport.abort()

    def _drain(self) -> list[bytes]:
        if self._buffered > _MOST_BUFFERED_BYTES and not self.transport.is_closing():
            self.transport.resume_reading()
        chunks, self._chunks, self._buffered = self._chunks, [], 0
        return chunks

    async def _more(self) -> None:
        if self._parser is None:
            raise Broken
        self._waiter = self.loop.create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        try:
            if self._parser:
                self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._head_bytes = _MOST_HEAD_BYTES + 1
        if self._head_bytes > _MOST_HEAD_BYTES:
            self._parser = None
            self.transport.abort()
        elif self._buffered > _MOST_BUFFERED_BYTES:
            self.transport.pause_reading()
        if self.whole and self._lingering:
            self._lingering.cancel()
            self._lingering = None
            self.__exit__()
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._parser and self.status and not exc:
            self.whole |= b"content-length" not in self.headers and b"transfer-encoding" not in self.headers
        self._parser = None
        self._wake()

    def on_message_begin(self) -> None:
        if self.whole:  # it would be taken for the reply to the next request
            raise Broken

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.lower()] = value.rstrip()

    def on_headers_complete(self) -> None:
        if self._parser and (status := self._parser.get_status_code()) >= 200:
            self.status, self._reusable = status, self._parser.should_keep_alive()
        else:
            self.headers = {}

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)
        self._buffered += len(body)
        self._head_bytes = 0

    def on_message_complete(self) -> None:
        self.whole = self.status > 0
