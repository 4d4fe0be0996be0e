"""The one path of a model call: decide, send, settle, and at most once turn to the standby. It never retries."""

from collections.abc import Callable
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from shutgate.dispatch.streams import Stream
from shutgate.gate.model_call import ModelCall
from shutgate.gate.model_request import StandbyReason
from shutgate.gate.settlement import CALLER_LEFT, OUT_OF_CREDIT, UNSENT, Ending
from shutgate.llm import errors
from shutgate.llm.estimates import Progress
from shutgate.llm.pricing import PricedRequest, host_of
from shutgate.llm.stored_items import measure_output
from shutgate.llm.stream_meter import unseen_output
from shutgate.llm.usage import read_report
from shutgate.policy.decision import Decision, deny
from shutgate.policy.values import encode_json
from shutgate.state.ledger.traffic import NO_CONNECTION
from shutgate.transport.exchange import Broken, Exchange, MakeRoom, NoConnection, Silent, TooLarge, read_whole
from shutgate.transport.network import NetworkSettings

MAX_REPLY_BYTES = 256 * 2**20  # the largest embeddings reply, as text, is about half of this
ERROR_REPLY = "error_reply"
_MAX_ERROR_BYTES = 2**20
_REPLY_HEADERS = ("x-request-id", "request-id")
_ERROR_HEADERS = (*_REPLY_HEADERS, "retry-after", "retry-after-ms", "x-should-retry")
# The official SDKs read a stream whatever its label, so some servers never set one.
_STREAM_MEDIA_TYPES = ("text/event-stream", "text/plain", "application/octet-stream", "")
_OVERLOADED = (503, 529)
_TIMED_OUT = (408, 504, 524)  # something in front of the model gave up, and the model may have gone on


class Reply(Struct):
    send: ModelCall  # the last attempt
    status: int
    body: bytes = b""
    headers: dict[str, str] = {}
    error: str | None = None  # a denial's reason, or how the send failed
    denial: Decision | None = None
    stream: Stream | None = None  # in place of the body
    fallback: StandbyReason | None = None


async def dispatch(send: ModelCall, make_room: MakeRoom | None = None) -> Reply:
    """If the standby is refused too, the caller hears of the route's own trouble."""
    reply = await _attempt(send, make_room)
    standby = send.standby(reply.fallback) if reply.error else None
    if standby:
        second = await _attempt(standby, make_room)
        if standby.decision.outcome == "allow":
            return second
        if reply.denial is not None:
            detail = f"{reply.denial.detail} Its standby was refused too ({standby.decision.reason})."
            return _refused(send, deny(reply.denial.reason, detail, reply.denial.rule), reply.error, reply.status)
    return reply


async def _attempt(send: ModelCall, make_room: MakeRoom | None) -> Reply:
    new_exchange = _exchange_type(send.blocking)  # The first use imports a library, so it comes before money is held.
    await send.authorize()
    if send.decision.outcome != "allow":
        return _refused(send, send.decision, send.decision.reason, 402 if send.lacks_money else 403)
    plan = send.plan
    exchange = new_exchange(NetworkSettings(plan.secrets.proxy_url, plan.provider.ca))
    reply, ending = None, None
    try:
        reply, ending = await _exchange(send, exchange, make_room)
    except NoConnection as failure:
        reply, ending = _unreached(send, failure), replace(UNSENT, cause=failure.mistake)
    except Broken as broken:
        reply = _broke(send, broken)
        ending = _abandoned(send, reply.error)
    finally:
        if reply is None or reply.stream is None:
            exchange.close()
            ending = ending or _abandoned(send, CALLER_LEFT)
            is_retried = reply is not None and send.is_retried_after(ending, reply.fallback)
            await send.settle(ending, is_last_attempt=not is_retried)
    return reply


@cache
def _exchange_type(blocking: bool) -> Callable[[NetworkSettings], Exchange]:
    if blocking:
        from shutgate.transport.blocking_client import BlockingExchange

        return BlockingExchange
    from shutgate.transport.client import LoopExchange

    return LoopExchange


async def _exchange(send: ModelCall, exchange: Exchange, make_room: MakeRoom | None) -> tuple[Reply, Ending]:
    plan = send.plan
    status = await exchange.post(plan.url(), plan.headers(), plan.outgoing.body, plan.route.timeout)
    if not 200 <= status < 300:
        return await _declined(send, exchange, status)
    headers = _passed_on(exchange, _REPLY_HEADERS, plan)
    media_type = (exchange.header("content-type") or "").partition(";")[0].strip().lower()
    if plan.outgoing.streams and media_type in _STREAM_MEDIA_TYPES:
        return Reply(send, status, headers=headers, stream=Stream(send, exchange, make_room)), Ending()
    body = await read_whole(exchange.read, MAX_REPLY_BYTES, make_room)
    try:
        report = read_report(body)
    except ValueError:
        return _failed(send, 502, "unreadable_reply", "did not answer in JSON"), Ending(error="unreadable_reply")
    ending = Ending(plan.read_usage(report), served_by=report.served_by(), items=measure_output(report.output))
    if plan.outgoing.streams:  # an SDK would read it as a stream with nothing in it
        return _failed(send, 502, "unreadable_reply", "did not stream"), replace(ending, error="unreadable_reply")
    if ending.tokens is None and errors.is_error(errors.read(body)):
        ending = replace(ending, error=ERROR_REPLY, progress=_progress(send))
        return Reply(send, 502, plan.secrets.redact(body), headers, ERROR_REPLY), ending
    return Reply(send, status, plan.secrets.redact(body, is_answer=True), headers), ending


def _passed_on(exchange: Exchange, names: tuple[str, ...], plan: PricedRequest) -> dict[str, str]:
    passed = {}
    for name in names:
        value = exchange.header(name)
        if value and value.isascii() and value.isprintable() and not plan.secrets.appear_in(value):
            passed[name] = value
    return passed


async def _declined(send: ModelCall, exchange: Exchange, status: int) -> tuple[Reply, Ending]:
    plan, code = send.plan, f"http_{status}"
    try:
        said = errors.read(await read_whole(exchange.read, _MAX_ERROR_BYTES))
    except Broken:
        said = None
    if errors.is_out_of_credit(status, said, host_of(plan.provider.base_url)):
        detail = f"The provider `{plan.route.provider}` is out of credit; an operator must top it up."
        reply = _refused(send, deny("insufficient_balance", detail), OUT_OF_CREDIT, 402)
        reply.fallback = OUT_OF_CREDIT
    elif status < 400:
        reply = _failed(send, 502, "redirect", "answered with a redirect, which is never followed")
        reply.headers = {"x-should-retry": "false"}
    else:
        if status == 401:  # its own words may quote part of the key
            for secret in plan.provider.secrets():
                secret.rejected()
            key = "its key" if plan.provider.secret else "a call with no key"
            reply = _failed(send, status, code, f"rejected {key}")
        elif type(said) is not dict and type(said) is not list:
            reply = _failed(send, status, code, f"answered {status}")
        else:
            reply = Reply(send, status, plan.secrets.redact(encode_json(said)), error=code)
        reply.headers = _passed_on(exchange, _ERROR_HEADERS, plan)
        reply.fallback = "server_error" if status >= 500 else None
    # A timeout or a fault on the provider's side may come after the work was done and billed.
    is_rejected = status < 500 and status != 408
    free = status in _OVERLOADED or (is_rejected and not errors.is_billed_rejection(said, plan.provider.base_url))
    progress = None if status in _TIMED_OUT else _progress(send)
    return reply, Ending(error=reply.error, free=free, http_status=status, progress=progress)


def _abandoned(send: ModelCall, error: str | None) -> Ending:
    """Closing its connection stops a stream. A provider may well finish any other reply, and bill all of it."""
    return Ending(error=error, progress=_progress(send) if send.plan.outgoing.streams else None)


def _progress(send: ModelCall) -> Progress:
    return Progress(unseen_output(send.seconds_since_sent))


def _unreached(send: ModelCall, failure: NoConnection) -> Reply:
    """A mistake in the set-up is a hard stop, or it would quietly send every call to the standby."""
    host = host_of(send.plan.provider.base_url)
    reply = _failed(send, 502, NO_CONNECTION, f"at {host} could not be reached: {failure}")
    if failure.mistake:
        reply.headers = {"x-should-retry": "false"}
    else:
        reply.fallback = "no_connection"
    return reply


def _broke(send: ModelCall, broken: Broken) -> Reply:
    if isinstance(broken, Silent):
        return _failed(send, 504, "timeout", f"was silent for {send.plan.route.timeout} s")
    if isinstance(broken, TooLarge):
        return _failed(send, 502, "reply_too_large", str(broken))
    return _failed(send, 502, "connection_lost", "closed the connection before it had answered")


def _failed(send: ModelCall, status: int, code: str, what: str) -> Reply:
    message = f"The provider `{send.plan.route.provider}` {what}."
    return Reply(send, status, errors.error_body(status, code, message), error=code)


def _refused(send: ModelCall, denial: Decision, error: str | None, status: int) -> Reply:
    more = send.request.api.refusal_fields(send.request.body, denial.reason)
    body = errors.error_body(status, denial.reason, denial.detail, **more)
    return Reply(send, status, body, {"x-should-retry": "false"}, error, denial)
