"""`/mcp/SERVER`: Streamable HTTP, with a handshake and sessions (to 2025-11-25) or without (2026-07-28)."""

import asyncio
import time

from msgspec import UNSET

from shutgate.gate.context import RunContext
from shutgate.mcp.protocol import messages
from shutgate.mcp.protocol.headers import SESSION, VERSION, check_headers
from shutgate.mcp.protocol.messages import (
    HANDSHAKE_VERSIONS,
    InvalidMessage,
    Message,
    client_message,
    error_reply,
    not_json,
    without_null_id,
)
from shutgate.mcp.relay.access import has_grant
from shutgate.mcp.relay.requests import ClientRequest, refuse_caller, refuse_invalid
from shutgate.mcp.relay.router import CANCELLED_BY_CLIENT, announce_ended_blocks
from shutgate.policy.features import NO_GRANT
from shutgate.server.endpoint import Endpoint, Worker
from shutgate.server.mcp.forwarding import SessionForwarder
from shutgate.server.mcp.sessions import IDLE_SECONDS, McpSession, McpSessions
from shutgate.server.mcp.stream import ReplyStream
from shutgate.server.request import JSON, MAX_CALL_BYTES, NotJson, Rejection, Request
from shutgate.text import mention

PING_SECONDS = 15.0

_STATELESS_STATUS = {
    messages.INVALID_REQUEST: 400,
    messages.HEADER_MISMATCH: 400,
    messages.MISSING_CAPABILITY: 400,
    messages.UNSUPPORTED_VERSION: 400,
    messages.METHOD_NOT_FOUND: 404,
}
_HANDSHAKE_ONLY = ("initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")


class Mcp(Endpoint):
    paths = ("/mcp", "/mcp/*")

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self._sessions = McpSessions(worker)
        self._forwarder = SessionForwarder(worker)
        self._active_policy = worker.decision_point.reloader.active_policy
        self._draining = False

    async def answer(self, request: Request) -> None:
        sign_in, server = self.worker.sign_in, request.path.removeprefix("/mcp").removeprefix("/").removesuffix("/")
        agent = await sign_in.agent_name(request)
        if server not in self.worker.decision_point.reloader.active_policy.policy.rules.servers:
            what = f"There is no server {mention(server, 'by that name')} in the policy. The path is /mcp/SERVER."
            raise Rejection(404, "not_found", what)
        sent = _mcp_headers(request)
        context, session = sign_in.run(request, agent), None
        if SESSION in sent and not _has_stateless_version(sent):
            try:
                if await self._forwarder.forward(request, sent[SESSION], server):
                    return None
            except Rejection as rejection:
                return await self._refuse(request, server, context, rejection)
            session = self._sessions.find(server, context.caller, sent[SESSION])
            context = sign_in.run(request, agent, session.run_id)
        if request.method == "POST" or session is None:
            request.expect("POST")
            return await self._post(request, server, context, session, sent)
        request.expect("POST", "GET", "DELETE")
        if request.method == "GET":
            if not self._may_listen(context, session):
                raise Rejection(403, "tool_not_allowed", NO_GRANT)
            return await self._listen(request, session)
        self._sessions.end(session)
        return await request.respond(200)

    async def reject(self, request: Request, rejection: Rejection) -> None:
        code = messages.INTERNAL_ERROR if rejection.status >= 500 else messages.INVALID_REQUEST
        body = _for_protocol(request, error_reply(None, code, rejection.message)).encode()
        await request.respond(rejection.status, body, (JSON, *rejection.headers))

    async def _post(
        self, request: Request, server: str, context: RunContext, session: McpSession | None, sent: dict[str, str]
    ) -> None:
        message, decision_point = None, self.worker.decision_point
        try:
            request.expect_json()
            message = client_message(await request.json(MAX_CALL_BYTES))
            stateless = _has_stateless_version(sent) or message.is_stateless
            if stateless:
                _check_stateless(message, sent, session)
        except NotJson as error:
            return await self._refuse(request, server, context, not_json(error.body, error.fault))
        except (InvalidMessage, Rejection) as error:
            return await self._refuse(request, server, context, error, message)
        if session is None:
            # A caller that the policy refuses whatever it asks must not start a server, nor take another's place.
            if context.invalid or context.principal(decision_point.reloader.active_policy.policy).refusal:
                denial = await refuse_caller(decision_point, server, context, message)
                status = 200 if message.method == "tools/call" else 403
                return await ReplyStream(request).end(_for_protocol(request, denial), status)
            if message.method == "initialize" and message.id is not UNSET:
                return await self._initialize(request, server, context, message)
            session = self._sessions.shared(server, context, stateless)
        elif message.method == "initialize":
            raise Rejection(400, "invalid_request", "This session has begun. Send `initialize` without its id.")
        stream = ReplyStream(request, session.relay.push)
        reply = await self._relay(session, stream, ClientRequest(message, context, stream.send, sent))
        if message.id is UNSET or message.method is UNSET:
            if reply is None:
                return await request.respond(202)
            return await stream.end(_for_protocol(request, reply), 400)
        code = reply.error.get("code") if stateless and reply and reply.error else None
        status = _STATELESS_STATUS.get(code, 200) if type(code) is int else 200
        connection = session.relay.server.connection
        return await stream.end(reply, status, as_events=connection is not None and connection.replies_as_events)

    async def _refuse(
        self,
        request: Request,
        server: str,
        context: RunContext,
        error: InvalidMessage | Rejection,
        message: Message | None = None,
    ) -> None:
        if isinstance(error, Rejection):
            status, problem = error.status, InvalidMessage(error.message)
        else:
            status, problem = _STATELESS_STATUS.get(error.code, 400), error
        reply = await refuse_invalid(self.worker.decision_point, server, context, problem, message)
        await ReplyStream(request).end(_for_protocol(request, reply), status)

    async def _initialize(self, request: Request, server: str, context: RunContext, message: Message) -> None:
        session = self._sessions.begin(server, context)
        context = session.relay.context = self.worker.sign_in.run(request, context.caller.agent or "", session.run_id)
        stream = ReplyStream(request, session.push)
        stream.headers = [(SESSION.encode(), str(session.id).encode())]
        reply = await self._relay(session, stream, ClientRequest(message, context, stream.send))
        if session.relay.server.handshake is None or request.exchange.gone:
            stream.headers = ()
            self._sessions.end(session)
        await stream.end(reply)

    async def _relay(self, session: McpSession, stream: ReplyStream, client_request: ClientRequest) -> Message | None:
        """In a session a request outlives its connection; without one, closing the connection is how to cancel."""
        request, task = client_request.message, asyncio.current_task()
        assert task is not None
        if request.method == "subscriptions/listen":
            self._start_listening(stream)
        elif session.id is None:
            stream.request.exchange.on_disconnect(task.cancel)
        if request.method is not UNSET and request.id is not UNSET:
            session.add_stream(stream)
        try:
            return await session.relay.handle(client_request)
        except asyncio.CancelledError as cancelled:
            task.uncancel()
            if stream.listener_task or cancelled.args == (CANCELLED_BY_CLIENT,):
                return None
            cause = "The gateway is stopping" if self._draining else "The session has ended"
            problem = f"{cause}. The call may or may not have taken effect."
            return error_reply(request.id, messages.INTERNAL_ERROR, problem)
        finally:
            stream.request.exchange.on_disconnect(None)
            session.remove_stream(stream)

    async def _listen(self, request: Request, session: McpSession) -> None:
        stream = ReplyStream(request)
        if not stream.open:
            raise Rejection(406, "not_acceptable", "A GET opens a stream, so it must accept `text/event-stream`.")
        self._start_listening(stream)
        stream.ping()
        session.add_stream(stream)
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            pass
        finally:
            session.remove_stream(stream)
        await stream.end(None)

    def _start_listening(self, stream: ReplyStream) -> None:
        if self._draining:
            raise Rejection(503, "shutting_down", "The gateway is stopping.")
        stream.listener_task = task = asyncio.current_task()
        assert task is not None
        stream.request.exchange.on_disconnect(task.cancel)

    async def maintain(self) -> None:
        active_policy, now = self.worker.decision_point.reloader.active_policy, time.monotonic()
        policy_changed = active_policy is not self._active_policy
        self._active_policy = active_policy
        for session in self._sessions.all():
            is_idle = not session.streams and now > session.used_at + IDLE_SECONDS
            if is_idle or session.relay.name not in active_policy.policy.rules.servers:
                self._sessions.end(session)
            elif policy_changed:
                session.relay.policy_changed()
        await announce_ended_blocks([session.relay for session in self._sessions.all()])
        for session in self._sessions.all():
            for stream in list(session.streams):
                if now > stream.pinged_at + PING_SECONDS:
                    await self._check_stream(session, stream)

    async def _check_stream(self, session: McpSession, stream: ReplyStream) -> None:
        stream.pinged_at = time.monotonic()
        stream.ping()
        if stream.listener_task is None or await self._is_still_authorized(session, stream):
            return
        if stream in session.streams:  # It may have ended while its token was being checked.
            stream.listener_task.cancel()

    async def _is_still_authorized(self, session: McpSession, stream: ReplyStream) -> bool:
        """A stream must not outlast the token, the tenant or the grants that opened it."""
        try:
            context = await self.worker.sign_in.agent(stream.request)
        except Rejection:
            return False
        return context.caller == session.caller and self._may_listen(context, session)

    def _may_listen(self, context: RunContext, session: McpSession) -> bool:
        """A stream needs no grant if it can only bring news of the policy, and nothing from the server."""
        decision_point, relay = self.worker.decision_point, session.relay
        only_policy_news = decision_point.reloader.active_policy.invalid is not None or relay.server.connection is None
        return only_policy_news or has_grant(decision_point, context, relay.name)

    def drain(self) -> None:
        self._draining = True
        for session in self._sessions.all():
            session.end_listening()

    async def close(self) -> None:
        await self._forwarder.close()
        await self._sessions.close()


def _mcp_headers(request: Request) -> dict[str, str]:
    return {name.decode(): value.decode("latin-1") for name, value in request.headers.items() if name[:4] == b"mcp-"}


def _for_protocol(request: Request, reply: Message) -> Message:
    return without_null_id(reply) if _has_stateless_version(_mcp_headers(request)) else reply


def _has_stateless_version(sent: dict[str, str]) -> bool:
    return VERSION in sent and sent[VERSION] not in HANDSHAKE_VERSIONS


def _check_stateless(message: Message, sent: dict[str, str], session: McpSession | None) -> None:
    if session:
        raise InvalidMessage(
            f"The header `{VERSION}` is missing, or does not match the body.", messages.HEADER_MISMATCH
        )
    if message.method is UNSET:
        raise InvalidMessage("In this protocol a client sends no replies.")
    if message.id is not UNSET:
        check_headers(message, sent)
    if message.method in _HANDSHAKE_ONLY:
        raise InvalidMessage(f"This protocol has no `{message.method}`.", messages.METHOD_NOT_FOUND)
