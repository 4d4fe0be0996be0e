"""One client and one server. The front doors hand it messages; it asks the gate, and forwards what is allowed."""

import asyncio
import itertools
from collections.abc import Coroutine, Mapping
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from shutgate.alerts import warn
from shutgate.gate.context import RunContext
from shutgate.gate.keeper import Keeper
from shutgate.mcp import capabilities, messages
from shutgate.mcp.calls import call_tool
from shutgate.mcp.connection import Connection
from shutgate.mcp.features import FEATURES, reached
from shutgate.mcp.link import Link
from shutgate.mcp.lists import LISTS, filter_page, private
from shutgate.mcp.messages import Id, Message, Params, Sink, Unreadable, answer, failure, refusal, result_of
from shutgate.mcp.upstream import UpstreamError
from shutgate.policy.decision import Decision
from shutgate.policy.features import SAMPLING, opens
from shutgate.text import mention

MOST_IN_FLIGHT = 4096
WITHDRAWN = "withdrawn"  # the message of a cancellation that the client asked for, and wants no reply to

_GREETINGS = ("initialize", "server/discover")
_HARMLESS = ("ping", "logging/setLevel")
_CLIENT_NOTIFICATIONS = ("notifications/initialized", "notifications/progress", "notifications/roots/list_changed")
_SERVER_REQUESTS = ("ping", "roots/list", "elicitation/create")
_SERVER_NOTIFICATIONS = (
    *("notifications/message", "notifications/elicitation/complete", "notifications/subscriptions/acknowledged"),
    *("notifications/tools/list_changed", "notifications/prompts/list_changed", "notifications/resources/list_changed"),
)


class Exchange(Struct):
    """One request of the client."""

    request: Message
    context: RunContext
    sink: Sink  # for what the client is sent about this request before its reply
    headers: Mapping[str, str] | None = None  # its `Mcp-` headers, if it came over HTTP


class Relay:
    def __init__(self, keeper: Keeper, name: str, context: RunContext, push: Sink | None) -> None:
        """`push` takes what belongs to no request. `context` is the caller in whose name the server may ask things.

        With no `push` there is no session: one caller's requests come from anywhere, so their ids mean nothing.
        """
        self.keeper = keeper
        self.name = name
        self.context = context
        self.connection = Connection(keeper, name, self._from_server)
        self.client_capabilities: object = None
        self.push = push
        self._in_flight: dict[asyncio.Task[Any], Id] = {}
        self._questions: dict[object, asyncio.Future[Message]] = {}  # put to the client, by their id there
        self._question_ids = itertools.count(1)
        self._relayed: dict[object, asyncio.Task[None]] = {}  # the server's requests, by its ids for them
        self._tasks: set[asyncio.Task[None]] = set()

    async def handle(self, exchange: Exchange) -> Message | None:
        """The reply to a client's message, if it takes one. Cancelling this cancels the request at the server."""
        request, task = exchange.request, asyncio.current_task()
        if request.method is UNSET:
            question = self._questions.get(request.id)
            if question and not question.done():
                question.set_result(request)
            return None
        if request.id is UNSET or request.id is None or task is None:
            return await self._notify(exchange)
        if len(self._in_flight) >= MOST_IN_FLIGHT:
            return await self._malformed(exchange, f"A client may have {MOST_IN_FLIGHT} requests in flight, no more.")
        self._in_flight[task] = request.id
        try:
            return await self._serve(exchange)
        except UpstreamError as error:
            return failure(request.id, messages.INTERNAL_ERROR, str(error))
        except Exception as error:  # the client must not be left waiting, and nothing more is forwarded
            warn(f"A message for the server `{self.name}` could not be relayed ({type(error).__name__}).")
            return failure(request.id, messages.INTERNAL_ERROR, "Shutgate could not relay this request.")
        finally:
            del self._in_flight[task]

    def policy_changed(self) -> None:
        changed = "notifications/tools/list_changed"
        if self.push and self.connection.handshake:
            self.push(messages.notification(changed))
        elif self.connection.link:
            self.connection.link.tell_subscribers("toolsListChanged", changed)

    async def close(self) -> None:
        tasks = {*self._in_flight, *self._tasks} - {asyncio.current_task()}
        for task in filter(None, tasks):
            task.cancel()
        await asyncio.gather(*filter(None, tasks), return_exceptions=True)
        await self.connection.close()

    async def _serve(self, exchange: Exchange) -> Message:
        method = str(exchange.request.method)
        if method == "tools/call":
            return await call_tool(self, exchange)
        if method in LISTS:
            return await self._list(exchange, method)
        if method in FEATURES:
            return await self._feature(exchange, method)
        if method in _GREETINGS:
            return await self._greet(exchange)
        if method in _HARMLESS:
            return await self.forward(exchange)
        problem = f"Shutgate does not relay {mention(method, 'this method')}."
        return await self._malformed(exchange, problem, messages.METHOD_NOT_FOUND)

    async def forward(
        self,
        exchange: Exchange,
        params: Params | None = None,
        link: Link | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Message:
        link, request = link or await self.connection.ready(), exchange.request
        params = params or request.params or None
        if params and (offered := request.meta.get(messages.CAPABILITIES_KEY)):
            meta = {**request.meta, messages.CAPABILITIES_KEY: capabilities.of_client(offered, link.server)}
            params = {**params, "_meta": meta}
        return await link.request(replace(request, params=params or request.params), exchange.sink, headers)

    async def _greet(self, exchange: Exchange) -> Message:
        link, request = await self.connection.ready(), exchange.request
        params, offered = request.arguments, request.arguments.get("capabilities")
        if offered:
            params = {**params, "capabilities": capabilities.of_client(offered, link.server)}
        reply = await self.forward(exchange, params, link)
        if type((result := result_of(reply)).get("capabilities")) is not dict:
            return reply  # an error passes as it is, so that the client can fall back to the other protocol
        able: Any = capabilities.of_server(result["capabilities"], link.server)
        if request.method == "initialize":
            self.connection.handshake, self.client_capabilities = replace(request, params=params), offered
            if type(able.get("tools")) is dict:
                able["tools"]["listChanged"] = True  # with the policy, if not with the server
        return answer(reply.id, private({**result, "capabilities": able}))

    async def _list(self, exchange: Exchange, method: str) -> Message:
        if invalid := (await self.keeper.aedition()).invalid:
            return refusal(exchange.request, invalid.decision)
        reply = await self.forward(exchange)
        if reply.error:
            return Message(id=reply.id, error=reply.error)
        edition, catalogue = await self.keeper.aedition(), self.connection.catalogue
        page = await filter_page(self.keeper, edition, exchange.context, self.name, catalogue, method, result_of(reply))
        return answer(reply.id, page)

    async def _feature(self, exchange: Exchange, method: str) -> Message:
        request = exchange.request
        wanted = reached(method, request.arguments)
        if wanted is None:
            return await self._malformed(exchange, f"The params are not those of `{method}`.", messages.INVALID_PARAMS)
        for feature, name in wanted:
            if (decision := await self._open(exchange.context, feature, name)).outcome != "allow":
                return refusal(request, decision)
        reply = await self.forward(exchange)
        if not (result := result_of(reply)):
            return reply
        if type(meta := result.get("_meta")) is dict and messages.SUBSCRIPTION_KEY in meta:
            meta[messages.SUBSCRIPTION_KEY] = request.id
        return await self.vet_input_requests(exchange, result) or answer(reply.id, private(result))

    async def vet_input_requests(self, exchange: Exchange, result: Params) -> Message | None:
        """The refusal to send in place of a result that asks the client for something closed."""
        asked = result.get("inputRequests")
        methods = (
            [each.get("method") if type(each) is dict else None for each in asked.values()]
            if type(asked) is dict
            else []
        )
        for method in methods:
            if method not in _SERVER_REQUESTS:
                decision = await self._open(exchange.context, str(method), None)
                if decision.outcome != "allow":
                    return refusal(exchange.request, decision)
        return None

    async def _open(self, context: RunContext, feature: str, name: str | None) -> Decision:
        args = {} if name is None else {"name": name}
        return (await self.keeper.aadmit(context, f"{self.name}.{feature}", args, feature=True)).decision

    async def _malformed(self, exchange: Exchange, problem: str, code: int = messages.INVALID_REQUEST) -> Message:
        return await refuse(self.keeper, self.name, exchange.context, Unreadable(problem, code), exchange.request)

    async def _notify(self, exchange: Exchange) -> Message | None:
        message = exchange.request
        if message.method == "notifications/cancelled":
            for task, request_id in self._in_flight.items():
                if self.push and request_id == message.arguments.get("requestId"):
                    task.cancel(WITHDRAWN)
        elif message.method in _CLIENT_NOTIFICATIONS:
            try:
                (await self.connection.ready()).send(message)
            except UpstreamError:
                return None  # the next request reports it
        elif not str(message.method).startswith("notifications/"):
            return await self._malformed(exchange, "A request needs an `id`.")
        return None

    async def ask_client(self, exchange: Exchange, method: str, params: Params, seconds: float) -> Params:
        """The result of a request of the gate's own. Empty after an error or `seconds`."""
        try:
            async with asyncio.timeout(seconds):
                return result_of(await self._question(Message(method=method, params=params), exchange.sink))
        except TimeoutError:
            return {}

    async def _question(self, request: Message, sink: Sink) -> Message:
        own = next(self._question_ids)
        reply: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._questions[own] = reply
        try:
            sink(replace(request, id=own))
            return await reply
        except asyncio.CancelledError:
            sink(messages.notification("notifications/cancelled", {"requestId": own}))
            raise
        finally:
            del self._questions[own]

    def _from_server(self, message: Message, sink: Sink | None) -> None:
        link, sink = self.connection.link, sink or self.push or _drop
        if link is None:
            return
        if message.id is not UNSET and not self.push:
            link.send(failure(message.id, messages.INVALID_REQUEST, "There is no session in which to ask the client."))
        elif message.id is not UNSET:
            self._relayed[message.id] = self._spawn(self._relay_request(link, message, sink))
        elif message.method == "notifications/cancelled":
            request_id = message.arguments.get("requestId")
            if isinstance(request_id, Id) and (task := self._relayed.get(request_id)):
                task.cancel()
        elif message.method == "notifications/resources/updated":
            if opens(link.server, "resources/read", message.arguments.get("uri")):
                sink(message)
        elif message.method in _SERVER_NOTIFICATIONS:
            if message.method == "notifications/tools/list_changed":
                self.connection.catalogue.forget()
            sink(message)

    async def _relay_request(self, link: Link, request: Message, sink: Sink) -> None:
        link.owed += 1
        try:
            if request.method not in _SERVER_REQUESTS:
                decision = await self._open(self.context, str(request.method), None)
                if decision.outcome != "allow":
                    code = messages.REFUSED if request.method == SAMPLING else messages.METHOD_NOT_FOUND
                    return link.send(refusal(Message(id=request.id), decision, code))
            link.send(replace(await self._question(request, sink), id=request.id))
        finally:
            link.owed -= 1
            self._relayed.pop(request.id, None)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def refuse(
    keeper: Keeper, server: str, context: RunContext, error: Unreadable, request: Message | None = None
) -> Message:
    """Records that something which could not be judged was refused, and gives the reply."""
    request, tool = request or Message(id=error.id), server
    if request.method:
        name = request.arguments.get("name")
        tool += f".{name if request.method == 'tools/call' and type(name) is str else request.method}"
    call = await keeper.aadmit(context, tool, problem=str(error))
    return refusal(request, call.decision, error.code)


def _drop(message: Message) -> None:
    pass
