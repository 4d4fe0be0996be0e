"""Takes a model call or a reservation through the gate: prepare, then decide and record in one transaction."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from shutgate.gate.active_policy import ActivePolicy
from shutgate.gate.decide_model import ModelOutcome
from shutgate.gate.decision_point import DecisionPoint
from shutgate.gate.handover import Handover
from shutgate.gate.model_request import Cost, PreparedModelCall, RouteRequest, prepare_model_call
from shutgate.gate.recording import DecisionEvent
from shutgate.gate.send_records import DecidedModelCall, commit_model_call
from shutgate.policy.decision import Decision, deny

MAX_WAIT_SECONDS = 60.0  # for calls in flight to free the money that they have set aside
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.01, 0.25


async def authorize_model_call(
    decision_point: DecisionPoint,
    request: RouteRequest,
    blocking: bool,
    undo: Callable[[DecidedModelCall], None],
    api: str | None = None,
) -> DecidedModelCall:
    """With `blocking`, this never suspends. `undo` is given an allowed call whose caller was cancelled meanwhile.

    A call that would fit but for other calls' reservations is decided again and again. Only its last decision is
    recorded.
    """
    waiting_since, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
    prepared = None
    while True:
        started = decision_point.store.now()
        active_policy = decision_point.current_policy() if blocking else await decision_point.acurrent_policy()
        if prepared is None or prepared.active_policy is not active_policy:
            prepared = await _prepare(decision_point, request, active_policy, started, blocking)
        may_wait = time.monotonic() - waiting_since < _longest_wait(prepared)
        call = await _commit(decision_point, prepared, api, may_wait, blocking, undo)
        if not (may_wait and call.outcome.would_fit):
            break
        await _sleep(pause, blocking)
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
    decision_point.observe(DecisionEvent(False, call.name, prepared.header, call.outcome.decision, started))
    return call


async def _prepare(
    decision_point: DecisionPoint, request: RouteRequest, active_policy: ActivePolicy, now: float, blocking: bool
) -> PreparedModelCall:
    digest = decision_point.redactor.key
    if request.large and not blocking:
        import asyncio

        prepared = await asyncio.to_thread(prepare_model_call, request, active_policy, digest, now)
    else:
        prepared = prepare_model_call(request, active_policy, digest, now)
    # Only a call that is granted, and has been priced, starts the commands that print a provider's secrets.
    cost = prepared.cost
    if not isinstance(cost, Cost) or cost.priced is None or cost.priced.credentials:
        return prepared
    if request.batch_line and cost.priced.provider not in request.batch_line.providers:
        detail = f"The provider of `{prepared.route}` has changed since the batch began, so its command was not run."
        return replace(prepared, cost=deny("policy_not_accepted", detail))
    ready = await cost.priced.with_credentials(active_policy.policy, blocking)
    return replace(prepared, cost=ready if isinstance(ready, Decision) else replace(cost, priced=ready))


def _longest_wait(prepared: PreparedModelCall) -> float:
    if not isinstance(prepared.cost, Cost):
        return 0.0
    return min(MAX_WAIT_SECONDS, prepared.active_policy.policy.rules.routes[prepared.route].timeout)


async def _commit(
    decision_point: DecisionPoint,
    prepared: PreparedModelCall,
    api: str | None,
    may_wait: bool,
    blocking: bool,
    undo: Callable[[DecidedModelCall], None],
) -> DecidedModelCall:
    def undo_if_allowed(call: DecidedModelCall) -> None:
        if call.receipt:
            undo(call)

    store, spikes = decision_point.store, decision_point.spikes
    name = decision_point.redactor.name(prepared.route, prepared.active_policy.policy)
    handover = Handover(lambda tx: commit_model_call(tx, prepared, name, api, spikes, may_wait), undo_if_allowed)
    durable = isinstance(prepared.cost, Cost)  # a send is synced to disk before it leaves
    try:
        return store.write(handover.work, durable) if blocking else await store.awrite(handover.work, durable)
    except BaseException as error:
        return DecidedModelCall(prepared, name, ModelOutcome(decision_point.uncommitted(error, handover)))


async def _sleep(seconds: float, blocking: bool) -> None:
    if blocking:
        time.sleep(seconds)
    else:
        import asyncio

        await asyncio.sleep(seconds)
