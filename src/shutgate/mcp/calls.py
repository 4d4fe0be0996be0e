"""`tools/call`: put to the gate, forwarded as it was judged, and its end recorded."""

import asyncio
import os
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from shutgate.gate.call import Call
from shutgate.mcp import capabilities, confirmation
from shutgate.mcp.headers import PARAM, mirror_arguments
from shutgate.mcp.messages import (
    CAPABILITIES_KEY,
    INVALID_PARAMS,
    REFUSED,
    Message,
    Params,
    Unreadable,
    answer,
    refusal,
    result_of,
    tool_error,
)
from shutgate.mcp.upstream import UpstreamError
from shutgate.policy.lock import UNCOMPARED
from shutgate.text import mention

if TYPE_CHECKING:
    from shutgate.mcp.relay import Exchange, Relay

# Some servers match keys whatever their case, so an unknown `Name` or `ARGUMENTS` could replace what was judged.
_KEYS = frozenset({"name", "arguments", "_meta", "inputResponses", "requestState"})
_RESUME_PREFIX = "shutgate-resume:"


class _Ending(Struct, rename="camel", gc=False):
    is_error: Any = False
    result_type: Any = "complete"
    task: msgspec.Raw = msgspec.Raw()


_decode_ending = msgspec.json.Decoder(_Ending).decode


async def call_tool(relay: "Relay", exchange: "Exchange") -> Message:
    request, context, keeper = exchange.request, exchange.context, relay.keeper
    params = request.arguments
    name, state = params.get("name"), params.get("requestState")
    tool, problem = f"{relay.name}.{name}" if type(name) is str else relay.name, _problem(params)
    asked = problem is None and state is not None and state.startswith(confirmation.STATE_PREFIX)
    if asked:
        await confirmation.take_retry(keeper, context, request)
        params, state = {k: v for k, v in params.items() if k not in ("requestState", "inputResponses")}, None

    mirrored: dict[str, str] = {}

    async def admit() -> Call:
        # The server is reached first, so that one which is down uses up no approval and no limit.
        live = UNCOMPARED if problem else await _look_ahead(relay, exchange, tool, mirrored)
        return await keeper.aadmit(
            context, tool, params.get("arguments"), fingerprint=live, resume=state, problem=problem
        )

    try:
        call = await admit()
        offered = request.meta.get(CAPABILITIES_KEY) if request.modern else relay.client_capabilities
        if call.asks_user and not asked and capabilities.can_elicit(offered):
            if request.modern:
                return confirmation.ask_by_retry(request, call)
            seconds = call.edition.policy.rules.policy.approval_ttl
            response = await relay.ask_client(exchange, "elicitation/create", confirmation.question(call), seconds)
            await confirmation.take(keeper, context, call.decision.approval_id or "", response)
            call = await admit()
    except UpstreamError as error:
        return await _unreached(relay, exchange, tool, error)
    except Unreadable as error:
        return refusal(request, (await keeper.aadmit(context, tool, problem=str(error))).decision, error.code)
    if call.decision.outcome != "allow":
        malformed = problem or (state is not None and call.decision.reason == "invalid_request")
        return refusal(request, call.decision, INVALID_PARAMS if malformed else REFUSED)
    return await _forward(relay, exchange, call, params, mirrored)


def _problem(params: Params) -> str | None:
    if not params.keys() <= _KEYS:
        return f"A call may not have {mention(min(params.keys() - _KEYS), 'this key')} among its params."
    if type(params.get("name")) is not str or not params["name"]:
        return "A call needs a `name`, which is a string."
    if params.get("requestState") is not None and type(params["requestState"]) is not str:
        return "A call's `requestState` must be the string that it was given."
    return None


async def _look_ahead(relay: "Relay", exchange: "Exchange", tool: str, mirrored: dict[str, str]) -> str:
    """Gives the tool's live fingerprint, and fills in the headers that mirror its arguments.

    The server hears nothing of a tool that the caller has no grant for.
    """
    edition = await relay.keeper.aedition()
    if not edition.offers(exchange.context, tool, relay.keeper.store.now()):
        return UNCOMPARED
    link, catalogue, request = await relay.connection.ready(), relay.connection.catalogue, exchange.request
    name, sent = request.arguments["name"], exchange.headers
    if tool in edition.policy.writes:
        await link.reach()
    try:
        if request.modern and (link.server.url if sent is None else PARAM in " ".join(sent)):
            schema = await catalogue.schema(link, name, request)
            mirrored |= mirror_arguments(schema, request.arguments.get("arguments"), sent)
        return await catalogue.fingerprint(link, name, request) if edition.policy.lock.pin(tool) else UNCOMPARED
    except UpstreamError:
        if link.problem:
            raise
        return UNCOMPARED


async def _unreached(relay: "Relay", exchange: "Exchange", tool: str, error: UpstreamError) -> Message:
    """A call that the policy denies is told so, and recorded, whether or not its server is up."""
    request, context, arguments = exchange.request, exchange.context, exchange.request.arguments.get("arguments")
    who = {claim: getattr(context.caller, claim) for claim in ("agent", "tenant", "user", "roles")}
    if (await relay.keeper.aedition()).policy.evaluate(tool, who, args=arguments).outcome == "deny":
        decision = (await relay.keeper.aadmit(context, tool, arguments)).decision
        if decision.outcome == "deny":
            return refusal(request, decision)
    return tool_error(request, f"{error} The call was not made.")


async def _forward(
    relay: "Relay", exchange: "Exchange", call: Call, params: Params, mirrored: dict[str, str]
) -> Message:
    keeper, request, params = relay.keeper, exchange.request, dict(params)
    if params.get("arguments") is not None:
        params["arguments"] = call.plain
    if (state := params.pop("requestState", None)) is not None:
        _, has_own, own = state.removeprefix(_RESUME_PREFIX).partition(":")
        params |= {"requestState": own} if has_own else {}
    try:
        # Not a new link: the one in place is the one whose tools were compared with the lock.
        reply = await relay.forward(exchange, params, relay.connection.link, mirrored)
        ending = _ending(reply)
        if ending.result_type == "input_required":
            return await _pause(relay, exchange, call, reply)
    except (UpstreamError, asyncio.CancelledError) as error:
        await keeper.afinish(call, None, type(error).__name__)
        if isinstance(error, asyncio.CancelledError):
            raise
        return tool_error(request, f"{error} The call may or may not have taken effect.")
    if reply.error or ending.is_error:
        await keeper.afinish(call, False, "ToolError")
    elif ending.result_type != "complete" or ending.task:
        await keeper.afinish(call, None, "Unfinished")
    else:
        await keeper.afinish(call, True)
    return reply


def _ending(reply: Message) -> _Ending:
    try:
        return _decode_ending(reply.result)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return _Ending(result_type=None)


async def _pause(relay: "Relay", exchange: "Exchange", call: Call, reply: Message) -> Message:
    """The server's state goes inside the gate's own, which lets this one call go on, once, without a second count."""
    result = result_of(reply)
    if objection := await relay.vet_input_requests(exchange, result):
        await relay.keeper.afinish(call, None, "InputRefused")
        return objection
    own = result.get("requestState")
    state = f"{_RESUME_PREFIX}{os.urandom(16).hex()}" + (f":{own}" if type(own) is str else "")
    await relay.keeper.apause(call, state)
    return answer(reply.id, {**result, "requestState": state})
