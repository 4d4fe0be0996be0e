"""The reply to one HTTP request: plain JSON if the answer is all there is, or else a stream of events."""

import asyncio
import time

from shutgate.mcp.protocol.messages import Message, Send
from shutgate.server.http.exchange import Headers
from shutgate.server.request import EVENTS, JSON, Request

_MAX_UNSENT_BYTES = 16 * 2**20


class ReplyStream:
    def __init__(self, request: Request, fallback: Send | None = None) -> None:
        """`fallback` takes the messages that this reply cannot carry."""
        self.request = request
        self.headers: Headers = ()
        self.listener_task: asyncio.Task[object] | None = None  # Set if the stream only waits for notifications.
        self.pinged_at = time.monotonic()
        self._fallback = fallback
        self._unsent = bytearray()
        self._writer: asyncio.Task[None] | None = None
        self._ended = False

    @property
    def open(self) -> bool:
        accepted = self.request.headers.get(b"accept", b"*/*")
        return not (self._ended or self.request.exchange.gone) and (
            b"text/event-stream" in accepted or b"*/*" in accepted
        )

    def send(self, message: Message) -> None:
        if self.open:
            self._queue(_event(message))
        elif self._fallback:
            self._fallback(message)

    def ping(self) -> None:
        """Keeps proxies from taking a quiet stream for a dead one."""
        if self.open:
            self._queue(b": ping\n\n")

    async def end(self, reply: Message | None, status: int = 200, as_events: bool = False) -> None:
        as_events = as_events and status == 200 and self.open
        request = self.request
        self._ended = True
        if self._writer:
            await self._writer
        if reply and not request.exchange.started and not as_events:
            return await request.respond(status, reply.encode(), (JSON, *self.headers))
        last_event = _event(reply) if reply else b""
        if request.exchange.started:
            return await request.exchange.write(last_event, is_last=True)
        return await request.respond(200, last_event, (*EVENTS, *self.headers))

    def _queue(self, data: bytes) -> None:
        if len(self._unsent) > _MAX_UNSENT_BYTES:
            return self.request.exchange.connection.transport.abort()
        self._unsent += data
        if self._writer is None:
            self._writer = asyncio.create_task(self._write())
        return None

    async def _write(self) -> None:
        if not self.request.exchange.started:
            await self.request.exchange.start(200, (*EVENTS, *self.headers))
        while self._unsent:
            data, self._unsent = bytes(self._unsent), bytearray()
            await self.request.exchange.write(data)
        self._writer = None


def _event(message: Message) -> bytes:
    return b"event: message\ndata: %b\n\n" % message.encode()
