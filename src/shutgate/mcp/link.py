"""Requests and replies over one connection to a server.

Ids and progress tokens are replaced with the link's own, which are never used twice. So a late reply cannot be taken
for the answer to another request, and callers whose ids collide can share a server.
"""

import asyncio
import itertools
import time
from collections.abc import Callable, Mapping

from msgspec import UNSET
from msgspec.structs import replace

from shutgate.mcp.messages import SUBSCRIPTION_KEY, Message, Sink, notification
from shutgate.mcp.upstream import ILL_FORMED, Upstream, UpstreamError, connect
from shutgate.policy.model import Server
from shutgate.text import format_duration

_QUICK_SECONDS = 60  # for all but calls; long enough for `npx` to fetch a server
_LOOK_SECONDS = 0.25
_SLOW_METHODS = ("tools/call", "resources/read", "prompts/get")

Unasked = Callable[["Link", Message, Sink | None], None]


class _Waiting:
    __slots__ = ("heard_at", "reply", "request", "sink", "subscribed")

    def __init__(self, request: Message, sink: Sink | None, loop: asyncio.AbstractEventLoop) -> None:
        self.request = request
        self.sink = sink
        self.reply: asyncio.Future[Message] = loop.create_future()
        self.heard_at = time.monotonic()
        self.subscribed: object = None  # what the server has agreed to tell a subscription of


class Link:
    def __init__(self, name: str, server: Server, unasked: Unasked) -> None:
        """`unasked` gets the server's own requests and notifications, with the sink of the request they belong to."""
        self.name = name
        self.server = server
        self.problem: str | None = None  # set once the connection is gone
        self.owed = 0  # the server's requests that are unanswered; it is not silent while it waits for those
        self._unasked = unasked
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._waiting: dict[int, _Waiting] = {}
        self._upstream: Upstream | None = None
        self._watch: asyncio.TimerHandle | None = None
        self._closing: asyncio.Task[None] | None = None

    async def open(self, folder: str) -> None:
        self._upstream = await connect(self.name, self.server, folder, self)
        if self.problem:  # it was closed meanwhile, when there was nothing yet to close
            self._closing = asyncio.create_task(self._upstream.close())
            await self.close()
            raise UpstreamError(self.problem)

    async def reach(self) -> None:
        if self._upstream:
            await self._upstream.reach()

    @property
    def streams(self) -> bool:
        return self._upstream is not None and self._upstream.streams

    def send(self, message: Message, headers: Mapping[str, str] | None = None) -> None:
        """A notification, or a reply to the server."""
        if self._upstream and not self.problem:
            self._upstream.send(message, headers)

    async def request(
        self, request: Message, sink: Sink | None = None, headers: Mapping[str, str] | None = None
    ) -> Message:
        """The reply, under the request's own id. Raises UpstreamError. Cancelling it tells the server."""
        if self.problem:
            raise UpstreamError(self.problem)
        own, params = next(self._ids), request.params
        if "progressToken" in request.meta:
            params = {**request.fields, "_meta": {**request.meta, "progressToken": own}}
        waiting = self._waiting[own] = _Waiting(request, sink, self._loop)
        try:
            self.send(Message(id=own, method=request.method, params=params), headers)
            self._watch = self._watch or self._loop.call_later(_LOOK_SECONDS, self._look_for_silence)
            reply = await waiting.reply
        except (UpstreamError, asyncio.CancelledError):
            if request.method != "initialize":
                self.send(notification("notifications/cancelled", {"requestId": own}))
            raise
        finally:
            del self._waiting[own]
        reply.id = request.id
        return reply

    def received(self, message: Message, during: int | None = None) -> None:
        if self.problem:
            return
        if message.method is UNSET and not (message.result or message.error):
            if type(message.id) is int:
                self.lost(ILL_FORMED, message.id)
        elif message.method is UNSET:
            waiting = self._find(message.id)
            if waiting and not waiting.reply.done():
                waiting.reply.set_result(message)
        elif message.method == "notifications/progress":
            waiting = self._find(message.fields.get("progressToken"))
            if waiting and waiting.sink and "progressToken" in waiting.request.meta:
                waiting.heard_at, token = time.monotonic(), waiting.request.meta["progressToken"]
                waiting.sink(replace(message, params={**message.fields, "progressToken": token}))
        elif SUBSCRIPTION_KEY in message.meta:
            if waiting := self._find(message.meta[SUBSCRIPTION_KEY]):
                if message.method == "notifications/subscriptions/acknowledged":
                    waiting.subscribed = message.fields.get("notifications") or {}
                meta = {**message.meta, SUBSCRIPTION_KEY: waiting.request.id}
                self._unasked(self, replace(message, params={**message.fields, "_meta": meta}), waiting.sink)
        else:
            waiting = self._find(during) if during else self._only_call(message)
            self._unasked(self, message, waiting.sink if waiting else None)

    def tell_subscribers(self, topic: str, method: str) -> None:
        for waiting in self._waiting.values():
            if waiting.sink and type(waiting.subscribed) is dict and waiting.subscribed.get(topic):
                waiting.sink(notification(method, {"_meta": {SUBSCRIPTION_KEY: waiting.request.id}}))

    def lost(self, problem: str, request_id: int | None = None) -> None:
        if request_id is None and not self.problem:
            self.problem = problem
            if self._upstream:
                self._closing = asyncio.create_task(self._upstream.close())
        for waiting in self._waiting.values() if request_id is None else [self._find(request_id)]:
            if waiting and not waiting.reply.done():
                waiting.reply.set_exception(UpstreamError(problem))

    async def close(self) -> None:
        self.lost("The gate has closed its connection to the server.")
        if self._closing:
            await asyncio.shield(self._closing)

    def _find(self, own: object) -> _Waiting | None:
        return self._waiting.get(own) if type(own) is int else None

    def _only_call(self, message: Message) -> _Waiting | None:
        """A pipe does not say what a question or a log line is about, but with one call under way it is that."""
        if message.id is UNSET and message.method != "notifications/message":
            return None
        calls = [waiting for waiting in self._waiting.values() if waiting.request.method in _SLOW_METHODS]
        return calls[0] if len(calls) == 1 else None

    def _look_for_silence(self) -> None:
        """One timer for all requests. A subscription may be silent for ever, once it has been acknowledged."""
        now, timeout = time.monotonic(), self.server.timeout
        watched = [each for each in self._waiting.values() if each.subscribed is None and not each.reply.done()]
        for waiting in watched:
            seconds = timeout if waiting.request.method in _SLOW_METHODS else min(timeout, _QUICK_SECONDS)
            if self.owed:
                waiting.heard_at = now
            elif now > waiting.heard_at + seconds:
                noise = " It has printed text that is not MCP." if self._upstream and self._upstream.noisy else ""
                problem = f"The server `{self.name}` gave no answer within {format_duration(seconds)} (its `timeout`)."
                waiting.reply.set_exception(UpstreamError(problem + noise))
        self._watch = self._loop.call_later(_LOOK_SECONDS, self._look_for_silence) if watched else None
