"""One client's connection. It parses requests, and bounds their heads, pipelining and slow peers."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import cast

import httptools

from shutgate.server.http.budget import ConnectionBudget
from shutgate.server.http.exchange import HttpExchange, status_line
from shutgate.server.quotas import TokenBucket

MAX_HEAD_BYTES = 64 * 2**10
MAX_HEADERS = 256
MAX_PIPELINED = 16  # Requests that wait behind the one being answered.
MAX_IDLE_CONNECTIONS = 8192
MAX_BUFFERED_BYTES = 48 * 2**20
REQUEST_SECONDS = 10.0  # For a request to arrive. It gets a second more for each SLOWEST_BYTES_PER_SECOND of its body.
SLOWEST_BYTES_PER_SECOND = 64 * 2**10
UNREAD_SECONDS = 60.0  # For a peer to go on reading its reply.
IDLE_SECONDS = 95.0  # Longer than clients and load balancers keep theirs, so that they are the ones to close.

_MAX_REQUEST_BYTES = 64 * 2**20  # A refused body is read to its end, so that its sender gets to see the refusal.
_DROPPED_BYTES_PER_SECOND = 2**30  # Of all refused bodies together.
_FREE_CHUNKS = 4096
_MIN_CHUNK_BYTES = 256  # On average, beyond the free chunks. Each chunk costs a call from the parser into Python.
_BYTES_PER_CHUNK = 32  # For its size and line ends. Any more counts toward the limit on the head.
_BYTES_PER_HEADER = 160  # What Python needs for a header besides its text.
_BYTES_PER_REQUEST = 4096

HEAD_TOO_LARGE = f"The request's headers are over {MAX_HEAD_BYTES} bytes."


class _StopParsing(Exception):
    """Raised in a callback to make the parser drop the rest of the data that it was given."""


class Connections:
    """A worker's open connections, and the limits that they share."""

    def __init__(self) -> None:
        self.open: set[Connection] = set()
        # A request that an agent's quota has admitted is counted there. These two count everything else.
        self.idle = ConnectionBudget(MAX_IDLE_CONNECTIONS)
        self.buffered = ConnectionBudget(MAX_BUFFERED_BYTES)
        self.dropped = TokenBucket(2**20, _DROPPED_BYTES_PER_SECOND)


class Connection(asyncio.Protocol):
    """Requests are answered one at a time, in order. The server calls `check_deadlines`, so no timers are set.

    The methods from `on_message_begin` to `on_message_complete` are called by the parser.
    """

    def __init__(self, shared: Connections, start_answering: Callable[[HttpExchange], None]) -> None:
        self.writable = asyncio.Event()
        self.writable.set()
        self._shared = shared
        self._start_answering = start_answering
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)  # None once it is done.
        self._exchanges: deque[HttpExchange] = deque()  # The first is being answered, and the others wait for it.
        self._admitted = False
        self._quiet_since = time.monotonic()  # When the last request or reply ended.
        self._unread_since: float | None = None
        self._unread_bytes = 0
        # These describe the request that is arriving.
        self._arriving_since: float | None = self._quiet_since
        self._target = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._in_body: HttpExchange | None = None
        self._arrived_bytes = self._body_bytes = self._chunks = 0
        self._new_bytes = 0  # What the data that is being parsed adds to memory.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._shared.open.add(self)
        self._shared.idle.add(self, 1)

    def connection_lost(self, exc: Exception | None) -> None:
        self._shared.open.discard(self)
        self._shared.idle.remove(self)
        self._shared.buffered.remove(self)
        self.writable.set()
        self._forget_waiting_requests()
        if self._exchanges:
            answering = self._exchanges.pop()
            answering.wake_reader()
            on_lost, answering.on_lost = answering.on_lost, None
            if on_lost:
                on_lost()

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def resume_reading(self) -> None:
        """Reading stays paused while the unread part of a body is large."""
        if not (self._in_body and self._in_body.is_full):
            self.transport.resume_reading()

    def mark_admitted(self) -> None:
        """From now until its reply ends, the request that is being answered is counted against an agent's quota."""
        self._admitted = True
        self._shared.idle.remove(self)
        if len(self._exchanges) == 1:
            self._shared.buffered.remove(self)

    def on_reply_end(self) -> None:
        if self.transport.is_closing():
            return
        answered = self._exchanges.popleft()
        self._admitted = False
        self._quiet_since = time.monotonic()
        self._shared.idle.remove(self)
        self._shared.idle.add(self, 1)
        if not answered.keep_alive:
            if answered.has_arrived:
                self.transport.close()
                return
            # Closing with the body unread would reset the connection, and the client could lose its reply.
            self.transport.write_eof()
        self.resume_reading()
        if self._exchanges:
            self._start_answering(self._exchanges[0])
        elif self._arriving_since is None:
            self._shared.buffered.remove(self)

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            self.transport.pause_reading()
            return
        if self._arriving_since is None:
            self._arriving_since = time.monotonic()
        self._arrived_bytes += len(data)
        self._new_bytes = len(data)
        if self._in_body and self._in_body.ended:
            self._pace_dropping(len(data))
        elif self._in_body and self._admitted and len(self._exchanges) == 1:
            self._new_bytes = 0
        self._parse(data)
        if self._new_bytes and not self.transport.is_closing():
            has_unfinished_head = self._arriving_since is not None and self._in_body is None
            self._shared.buffered.add(self, self._new_bytes, has_unfinished_head)
        framing_bytes = self._arrived_bytes - self._body_bytes
        if self._body_bytes > _MAX_REQUEST_BYTES:
            self._refuse(413, "The request is too large.")
        elif self._parser and framing_bytes > MAX_HEAD_BYTES + _BYTES_PER_CHUNK * self._chunks:
            self._refuse(431, HEAD_TOO_LARGE)

    def _pace_dropping(self, size: int) -> None:
        """Keeps the bodies of refused requests from taking up the event loop."""
        self._shared.dropped.take(size)
        seconds = self._shared.dropped.overdrawn_seconds()
        if seconds:
            self.transport.pause_reading()
            asyncio.get_running_loop().call_later(seconds, self.resume_reading)

    def _parse(self, data: bytes) -> None:
        while data and self._parser:
            try:
                self._parser.feed_data(data)
                return
            except httptools.HttpParserError:
                if self._parser:
                    self._refuse(400, "This is not a well-formed HTTP/1.1 request.")
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(self._parser) + data[upgrade.args[0] :]

    def _without_upgrade(self, parser: httptools.HttpRequestParser) -> bytes:
        """Java's client and `curl --http2` offer HTTP/2 with each request, and the parser would then drop its body."""
        self._parser = httptools.HttpRequestParser(self)
        lines = [b"%b %b HTTP/%b" % (parser.get_method(), self._target, parser.get_http_version().encode())]
        lines += [b"%b: %b" % (name, value) for name, value in self._headers if name != b"upgrade"]
        return b"\r\n".join(lines) + b"\r\n\r\n"

    def on_message_begin(self) -> None:
        if len(self._exchanges) > MAX_PIPELINED:
            # The last reply says `Connection: close`, which tells the client to send the rest again.
            self._exchanges[-1].keep_alive = False
            self._parser = self._arriving_since = None
            raise _StopParsing
        if self._arriving_since is None:
            self._arriving_since = time.monotonic()
        self._new_bytes += _BYTES_PER_REQUEST
        self._target, self._headers = b"", []

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        """The fields that follow a chunked body come here too. They are counted, and never used."""
        if len(self._headers) >= MAX_HEADERS:
            self._refuse(431, f"The request has more than {MAX_HEADERS} headers.")
            raise _StopParsing
        self._new_bytes += _BYTES_PER_HEADER
        self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser = self._parser
        assert parser is not None
        method = parser.get_method().decode()
        if method == "CONNECT":
            self._refuse(400, "This is not a proxy.")
            raise _StopParsing
        if parser.should_upgrade():  # The request is about to be read again.
            return
        is_http_1_1 = parser.get_http_version() == "1.1"
        self._in_body = HttpExchange(self, method, self._target, self._headers, is_http_1_1, parser.should_keep_alive())
        self._target, self._headers = b"", []
        self._exchanges.append(self._in_body)
        if len(self._exchanges) == 1:
            self._start_answering(self._in_body)

    def on_body(self, data: bytes) -> None:
        assert self._in_body is not None
        self._body_bytes += len(data)
        self._chunks += 1
        if self._chunks > _FREE_CHUNKS + self._body_bytes / _MIN_CHUNK_BYTES:
            self._refuse(400, f"The body comes in too many chunks. Send {_MIN_CHUNK_BYTES} bytes or more in each.")
            raise _StopParsing
        if self._in_body.ended:  # The body of a refused request is dropped.
            self._new_bytes -= len(data)
            return
        self._in_body.add_to_body(data)
        if self._in_body.is_full:
            self.transport.pause_reading()

    def on_message_complete(self) -> None:
        exchange, self._in_body = self._in_body, None
        if exchange is None:  # It offered an upgrade.
            return
        self._quiet_since, self._arriving_since = time.monotonic(), None
        self._arrived_bytes = self._body_bytes = self._chunks = 0
        self._headers = []
        exchange.finish_body()
        if exchange.ended:
            self._shared.buffered.remove(self)
            if not exchange.keep_alive:
                self.transport.close()
        if not exchange.keep_alive:  # Whatever follows is ignored.
            self._parser = None
            raise _StopParsing

    def check_deadlines(self, now: float) -> None:
        unread_bytes = self.transport.get_write_buffer_size()
        if not unread_bytes or unread_bytes < self._unread_bytes:
            self._unread_since = None
        elif self._unread_since is None:
            self._unread_since = now
        elif now > self._unread_since + UNREAD_SECONDS:
            self.transport.abort()
        self._unread_bytes = unread_bytes
        if self._arriving_since is None:
            if not self._exchanges and now > self._quiet_since + IDLE_SECONDS:
                self.transport.close()
        elif len(self._exchanges) > 1:  # The client is not to blame while its request waits behind another.
            self._arriving_since = now
        elif now > self._arriving_since + REQUEST_SECONDS + self._body_bytes / SLOWEST_BYTES_PER_SECOND:
            self._refuse(408, "The request took too long to arrive.")

    def close_when_answered(self) -> None:
        """The requests that wait behind the one being answered are dropped."""
        if self._exchanges:
            self._exchanges[0].keep_alive = False
        else:
            self.transport.close()

    def evict(self) -> None:
        self._refuse(503, "The gateway has too many connections and unread requests. Try again.")
        self.transport.abort()
        self._forget_waiting_requests()  # Thousands can be evicted before the event loop reports any as lost.

    def _refuse(self, status: int, message: str) -> None:
        """Closes the connection, after a reply unless that would be taken for the reply to another request."""
        self._parser = None
        if self.transport.is_closing():
            return
        is_next = all(each is self._in_body for each in self._exchanges)
        if self._arrived_bytes and is_next and not (self._in_body and self._in_body.started):
            head = f"content-type: text/plain\r\ncontent-length: {len(message)}\r\nconnection: close\r\n\r\n"
            self.transport.write(status_line(status) + (head + message).encode())
        self.transport.close()
        if self._exchanges:
            self._exchanges[0].wake_reader()

    def _forget_waiting_requests(self) -> None:
        """They and the parser refer to this connection, which would keep their data until the next collection."""
        self._parser = self._in_body = None
        self._target, self._headers = b"", []
        while len(self._exchanges) > 1:
            self._exchanges.pop()
