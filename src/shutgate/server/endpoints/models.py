"""Model routes, for the official SDKs, and reservations."""

import asyncio
import os
import re
from contextlib import nullcontext
from copy import copy

from shutgate.dispatch.judging.clients import identify_client
from shutgate.dispatch.judging.replies import ReplyJudge
from shutgate.dispatch.judging.requests import start_judging
from shutgate.dispatch.judging.streams import JudgedStream
from shutgate.dispatch.sending import Reply, dispatch
from shutgate.dispatch.streams import Stream
from shutgate.gate.context import RunContext
from shutgate.gate.model_call import ModelCall
from shutgate.llm import apis, errors, published, requests
from shutgate.llm.apis.base import ModelApi
from shutgate.llm.requests import MAX_REQUEST_BYTES
from shutgate.server.checks import WORKSPACE_HEADER
from shutgate.server.endpoint import Endpoint
from shutgate.server.http.exchange import Headers, HttpExchange
from shutgate.server.keep_alive import KeepAlive
from shutgate.server.models.fields import read_fields
from shutgate.server.models.listing import MODELS_PATH, list_routes
from shutgate.server.models.reply_memory import ReplyMemory
from shutgate.server.models.reservations import RESERVATIONS_PATH, release, reserve
from shutgate.server.request import EVENTS, JSON, Rejection, Request
from shutgate.state.limits.planner import counts_spend

_AZURE_PATH = re.compile(r"/openai(?:/v1|/deployments/(?P<deployment>[^/]+))?(?P<rest>/.*)", re.DOTALL)


class Models(Endpoint):
    paths = ("/v1/*", "/openai/*", *apis.BY_PATH)

    async def answer(self, request: Request) -> None:
        context = await self.worker.sign_in.agent(request)
        path, deployment = _standard_path(request.path)
        if path in apis.BY_PATH:
            context = _in_workspace(context, request.header(WORKSPACE_HEADER), self.worker.config.workspaces)
            await self._dispatch(request, context, apis.BY_PATH[path], deployment)
        elif path == MODELS_PATH or path.startswith(f"{MODELS_PATH}/"):
            await list_routes(self.worker.decision_point, request, context, path)
        elif path == RESERVATIONS_PATH:
            await reserve(self.worker.decision_point, request, context)
        elif path.startswith(f"{RESERVATIONS_PATH}/"):
            await release(self.worker.decision_point, request, context)
        else:
            served = ", ".join([*apis.BY_PATH, MODELS_PATH, RESERVATIONS_PATH])
            raise Rejection(404, "not_found", f"Under /v1, this gateway serves only {served}.")

    async def reject(self, request: Request, rejection: Rejection) -> None:
        body = errors.error_body(rejection.status, rejection.code, rejection.message)
        await request.respond(rejection.status, body, (JSON, *rejection.headers))

    async def _dispatch(self, request: Request, context: RunContext, api: ModelApi, deployment: str | None) -> None:
        request.expect("POST")
        try:
            body, problem = await read_fields(request, MAX_REQUEST_BYTES)
        except Rejection as rejection:
            if rejection.status == 413:  # It is a call that was refused, so it is recorded as one.
                unread = requests.ModelRequest(api, deployment or "", {})
                await ModelCall(self.worker.decision_point, context, unread, problem=rejection.message).authorize()
            raise
        route = deployment or body.get("model")
        if type(route) is not str:
            route, problem = "", problem or "`model` must be the name of a route; see /v1/models."
        version, betas = request.header(b"anthropic-version"), request.header(b"anthropic-beta")
        asked = requests.ModelRequest(api, route, body, version, betas)
        await self._load_published_list(context, route, request.body_bytes)
        task = asyncio.current_task()
        assert task is not None
        request.exchange.on_disconnect(task.cancel)  # A caller who leaves stops the provider's work.
        send = ModelCall(self.worker.decision_point, context, asked, problem=problem, large=request.is_large)
        client = identify_client(request.header(b"user-agent"), request.header(b"x-stainless-helper"))
        judge = await start_judging(send, client, request.is_large)
        assert request.quota is not None
        memory = ReplyMemory(request.quota)
        try:
            reply = await dispatch(send, memory.make_room)
            if judge:
                judge.count_memory = memory.hold_for_judging if reply.stream else memory.hold_whole_for_judging
            if reply.stream:
                # A stream can last for minutes, and from here on only the encoded request is kept.
                body.clear()
                send.request.body.clear()
                request.set_memory(request.body_bytes)
                stream = JudgedStream(reply.stream, judge) if judge else reply.stream
                await _relay(request.exchange, stream, (*EVENTS, *_headers(reply)))
            else:
                await _send_whole(request, reply, judge)
                await request.exchange.drain()  # Until then the reply is in memory, so it stays counted.
        finally:
            memory.release()

    async def _load_published_list(self, context: RunContext, name: str, body_bytes: int) -> None:
        """A metered call would load it on the event loop, for a price or for a long request's context window."""
        if published.is_loaded():
            return
        policy = self.worker.decision_point.reloader.active_policy.policy
        if not policy.defines_route(name):
            return
        route = policy.rules.routes[name]
        if route.price is not None and body_bytes <= published.LEAST_CONTEXT_WINDOW:
            return
        principal = context.principal(policy)
        is_prepaid = policy.rules.providers[route.provider].prepaid
        if is_prepaid or counts_spend(policy.grants_of_route(name, principal), principal):
            await asyncio.to_thread(published.load)


async def _send_whole(request: Request, reply: Reply, judge: ReplyJudge | None) -> None:
    headers = (JSON, *_headers(reply))
    if judge:
        async with KeepAlive(request.exchange, b" ", headers):  # JSON may start with white space
            reply = await judge.judge_whole(reply)
        if reply.error:
            headers = (JSON, *_headers(reply))
    if request.exchange.started:
        await request.exchange.write(reply.body, is_last=True)
    else:
        await request.respond(reply.status, reply.body, headers)


def _standard_path(path: str) -> tuple[str, str | None]:
    """The path under `/v1` that one of Azure's paths stands for, and the deployment, a route, that it names."""
    azure = _AZURE_PATH.fullmatch(path)
    return (f"/v1{azure['rest']}", azure["deployment"]) if azure else (path, None)


def _headers(reply: Reply) -> Headers:
    headers = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
    if reply.denial is None:
        headers.append((b"shutgate-route", reply.send.name.encode()))
    return headers


def _in_workspace(context: RunContext, workspace: str | None, permitted: frozenset[str]) -> RunContext:
    """The run with the folder that `${workspace}` stands for in the tool calls of its replies.

    A folder inside a permitted one is refused too, since `hidden` and `except` count from the workspace down.
    """
    if workspace is None:
        return context
    workspace = os.path.normpath(workspace)
    if workspace not in permitted:
        message = "`Shutgate-Workspace` must be the absolute path of a folder that `shutgate serve --workspace` names."
        raise Rejection(400, "invalid_request", message)
    context = copy(context)
    context.workspace = workspace
    return context


async def _relay(exchange: HttpExchange, stream: Stream | JudgedStream, headers: Headers) -> None:
    is_judged = isinstance(stream, JudgedStream)
    try:
        await exchange.start(200, headers)
        async with KeepAlive(exchange, b": hold\n\n", headers) if is_judged else nullcontext():
            while chunk := await stream.read():
                await exchange.write(chunk)
                await exchange.drain()  # The next read ends the count of this chunk's memory.
        await exchange.write(b"", is_last=True)
    finally:
        await stream.close()
