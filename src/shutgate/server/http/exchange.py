"""One HTTP request as it arrives, and its reply as it is written."""

import asyncio
import re
import socket
import struct
import time
from collections.abc import Callable, Sequence
from email.utils import formatdate
from functools import lru_cache
from http.client import responses
from itertools import chain
from typing import Protocol
from urllib.parse import unquote

import httptools

Headers = Sequence[tuple[bytes, bytes]]

_PAUSE_BYTES = 64 * 2**10  # With more of a body than this unread, the connection stops reading.
_JOINED_BYTES = 64 * 2**10  # A larger body is written apart from its head, so that it is not copied.
_has_control_character = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]").search


class Disconnected(Exception):
    """The client left before its request had arrived."""


class Carrier(Protocol):
    """What an exchange needs of its connection."""

    transport: asyncio.Transport
    writable: asyncio.Event  # It is clear while the client is behind with reading.

    def resume_reading(self) -> None: ...
    def mark_admitted(self) -> None: ...
    def on_reply_end(self) -> None: ...


class HttpExchange:
    """Reply with `respond`, or with `start` and `write`. What is sent after the client has left is dropped."""

    def __init__(
        self, connection: Carrier, method: str, target: bytes, headers: Headers, is_http_1_1: bool, keep_alive: bool
    ) -> None:
        """Raises an error if the target is not a URL in ASCII. The names of the headers are in lower case."""
        url = httptools.parse_url(target)
        self.connection = connection
        self.method = method
        self.raw_path: bytes = url.path or b"/"
        self.path = unquote(self.raw_path.decode("ascii"))
        self.query: bytes = url.query or b""
        self.headers = headers
        self.keep_alive = keep_alive and is_http_1_1
        self.has_arrived = False
        self.started = False
        self.ended = False
        self.is_forwarded = False  # Another worker answers it, and ends it when the time to drain is up.
        self.on_lost: Callable[[], object] | None = None  # It is called if the client leaves before the reply ends.
        self._unread_bytes = 0
        self._unread: list[bytes] = []
        self._arrival: asyncio.Future[None] | None = None
        self._has_read = False
        self._has_reply_body = method != "HEAD"
        self._is_http_1_1 = is_http_1_1
        self._is_chunked = False
        self._ends_by_closing = False

    @property
    def gone(self) -> bool:
        """Whether the client has left."""
        return self.connection.transport.is_closing()

    def on_disconnect(self, callback: Callable[[], object] | None) -> None:
        """Has `callback`, such as a task's `cancel`, called if the client leaves. None takes it back."""
        if callback and self.gone:
            callback()
        else:
            self.on_lost = callback

    @property
    def is_full(self) -> bool:
        return self._unread_bytes > _PAUSE_BYTES

    def add_to_body(self, data: bytes) -> None:
        self._unread.append(data)
        self._unread_bytes += len(data)
        self.wake_reader()

    def finish_body(self) -> None:
        self.has_arrived = True
        self.wake_reader()

    def wake_reader(self) -> None:
        """The connection calls this when more of the request has come, or when no more will."""
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def read(self) -> list[bytes]:
        """The parts of the body that have come since the last read. Raises Disconnected."""
        if self._waits_to_send_body() and not self.started:
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._has_read = True
        while not (self._unread or self.has_arrived or self.gone):
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        if self.gone:
            raise Disconnected
        parts, was_full = self._unread, self.is_full
        self._unread, self._unread_bytes = [], 0
        if was_full:
            self.connection.resume_reading()
        return parts

    async def respond(self, status: int, headers: Headers, body: bytes) -> None:
        head = self._head(status, headers, b"content-length: %d\r\n" % len(body))
        await self.drain()
        if not self._has_reply_body:
            self._write(head)
        elif len(body) < _JOINED_BYTES:
            self._write(head + body)
        else:
            self._write(head)
            self._write(body)
        self._finish()

    async def start(self, status: int, headers: Headers) -> None:
        """The body is sent in chunks, unless the headers give its length. HTTP/1.0 has none, and ends it by closing."""
        if not any(name == b"content-length" for name, _ in headers):
            self._is_chunked, self._ends_by_closing = self._is_http_1_1, not self._is_http_1_1
        if self._ends_by_closing and not self.gone:
            self._set_reset_on_close(True)
            self.connection.transport.set_write_buffer_limits(0)  # `drain` now waits for the very last byte.
        self._write(self._head(status, headers, b"transfer-encoding: chunked\r\n" if self._is_chunked else b""))

    async def write(self, data: bytes, is_last: bool = False) -> None:
        """Waits while the client is behind."""
        await self.drain()
        if self.ended or not self.started:
            raise RuntimeError("A reply's body must come after its start, and before its end.")
        if self._is_chunked:
            ending = b"0\r\n\r\n" if is_last else b""
            data = b"%x\r\n%b\r\n%b" % (len(data), data, ending) if data else ending
        if self._has_reply_body:
            self._write(data)
        if is_last:
            if self._ends_by_closing:
                await self.drain()
                self._set_reset_on_close(False)
            self._finish()

    async def drain(self) -> None:
        """Returns when the client has read most of what has been written, or has left."""
        await self.connection.writable.wait()

    def _set_reset_on_close(self, resets: bool) -> None:
        """Only a reset can show that a reply with no length and no chunks was cut short, even if the worker dies."""
        if not self.gone:
            linger = struct.pack("ii", resets, 0)
            self.connection.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    def _waits_to_send_body(self) -> bool:
        if self.has_arrived or self._has_read or self._unread or not self._is_http_1_1:
            return False
        return any(name == b"expect" and value.lower() == b"100-continue" for name, value in self.headers)

    def _head(self, status: int, headers: Headers, framing: bytes) -> bytes:
        if self.started:
            raise RuntimeError("The reply has started already.")
        if _has_control_character(b"".join(chain(*headers))):
            raise ValueError("A header of the reply holds a control character.")
        self.started = True
        if status in (204, 304):
            self._has_reply_body, framing = False, b""
        if self._waits_to_send_body():  # The next bytes may be its body, or another request.
            self.keep_alive = False
        lines = [status_line(status), _date_line(int(time.time())), framing]
        for name, value in headers:
            lines += name, b": ", value, b"\r\n"
        lines.append(b"\r\n" if self.keep_alive else b"connection: close\r\n\r\n")
        return b"".join(lines)

    def _write(self, data: bytes) -> None:
        if not self.gone:
            self.connection.transport.write(data)

    def _finish(self) -> None:
        self.ended = True
        self.on_lost = None
        self._unread, self._unread_bytes = [], 0
        self.connection.on_reply_end()


@lru_cache(maxsize=128)
def status_line(status: int) -> bytes:
    return f"HTTP/1.1 {status} {responses.get(status, '')}\r\n".encode()


@lru_cache(maxsize=1)
def _date_line(second: int) -> bytes:
    return f"date: {formatdate(second, usegmt=True)}\r\n".encode()
