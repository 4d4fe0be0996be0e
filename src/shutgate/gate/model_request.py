"""Prepares a model call for its decision. The slow work is done here, outside the transaction, and decides nothing."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from shutgate.audit.records import RecordHeader
from shutgate.gate.active_policy import ActivePolicy
from shutgate.gate.checks import could_not_judge
from shutgate.gate.context import RunContext
from shutgate.gate.run_memory import run_labels, unknown_label
from shutgate.llm.pricing import PricedRequest
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.decision import Decision, Refusal, refuse
from shutgate.policy.grants import CompiledGrant
from shutgate.policy.identity import BAD_NAME, is_name
from shutgate.policy.model import Provider
from shutgate.policy.principal import Principal
from shutgate.state.labels import RunLabels
from shutgate.state.ledger.money import usd
from shutgate.state.limits.check import Demand
from shutgate.state.limits.planner import counts_spend

StandbyReason = Literal["insufficient_balance", "provider_blocked", "out_of_credit", "no_connection", "server_error"]


class Cost(Struct, frozen=True):
    worst_nanousd: int | None  # None: the call is not metered
    priced: PricedRequest | None = None  # exactly what is to be sent. A reservation sends nothing.


# Given the policy, a route, whether a bound is needed and the time, says what a call could cost, or why it cannot go.
Pricer = Callable[[CompiledPolicy, str, bool, float], Cost | Decision]


class ReservedCalls(Struct, frozen=True):
    """A reservation for many calls, each of which is counted only when it is made."""

    calls: int
    ends: float | None
    process: str | None  # the one that it ends with


class BatchLine(Struct, frozen=True):
    """What a batch adds to each of its calls, so that no line is paid for twice, or above the batch's plan."""

    key: bytes  # stands for the line in the store and in the log
    most_nanousd: int | None  # on the route that was asked for; None if the plan gives no figure
    standby: str | None  # the only standby that the plan covers
    most_on_standby_nanousd: int | None
    providers: tuple[Provider, ...]  # as they were when the batch began; no other one's commands are run
    was_billed: bool = False  # an earlier attempt may have been, and so the line is marked as sent already


class RouteRequest(Struct, frozen=True, kw_only=True):
    """One attempt at a model call, or a reservation, as its front door gave it."""

    context: RunContext
    id: str
    asked: str  # the route that the caller named
    price: Pricer
    problem: str | None = None  # why the request could not be read
    standby_reason: StandbyReason | None = None  # set if this attempt goes to the route's standby
    attempt: int = 1
    batch_line: BatchLine | None = None
    job: ReservedCalls | None = None
    large: bool = False  # whether pricing it would hold up an event loop

    @property
    def planned_nanousd(self) -> int | None:
        """The most that a batch's plan lets this attempt cost."""
        if self.batch_line is None:
            return None
        return self.batch_line.most_on_standby_nanousd if self.standby_reason else self.batch_line.most_nanousd


class RouteCandidate(Struct, frozen=True):
    """A grant that the call might run under."""

    compiled: CompiledGrant
    needed: Demand  # what must fit its limits
    taken: Demand  # what is counted now. It differs for a job.


class PreparedModelCall(Struct, frozen=True):
    """Everything that `decide_model` reads, apart from the store."""

    request: RouteRequest
    active_policy: ActivePolicy
    principal: Principal
    header: RecordHeader
    route: str  # the route that would be used: the one asked for, or its standby
    run_key: bytes
    labels: RunLabels = RunLabels()
    invalid: Refusal | None = None
    cost: Cost | Decision | None = None  # None: the caller has no grant, so nothing was priced
    # The caller's grants of the route asked for and, if they hold any, of its standby. Each list must have room.
    candidates: list[list[RouteCandidate]] = []


def prepare_model_call(
    request: RouteRequest, active_policy: ActivePolicy, digest: Callable[[bytes], bytes], now: float
) -> PreparedModelCall:
    context, policy = request.context, active_policy.policy
    header = context.header(policy, active_policy.policy_version)
    call = PreparedModelCall(
        request,
        active_policy,
        context.principal(policy),
        header,
        request.asked,
        digest(header.run_bytes()),
        run_labels(context, active_policy, header, digest),
    )
    unreadable = context.invalid if request.problem is None else refuse("invalid_request", request.problem)
    invalid = (
        active_policy.invalid
        or unreadable
        or unknown_label(context, active_policy)
        or (None if is_name(request.asked) else BAD_NAME)
    )
    if invalid:
        return replace(call, invalid=invalid)
    try:
        return _priced(call, now)
    except Exception as error:  # an error must end in a recorded refusal
        return replace(call, invalid=could_not_judge(error))


def _priced(call: PreparedModelCall, now: float) -> PreparedModelCall:
    request, policy, principal = call.request, call.active_policy.policy, call.principal
    grants = _current_grants(policy, request.asked, principal, now)
    if not grants or principal.refusal:
        return call
    route, standby_grants = request.asked, []
    if request.standby_reason:
        route = policy.rules.routes[request.asked].standby or request.asked
        # Where the caller also holds a grant of the standby, that grant's limits apply as well.
        standby_grants = _current_grants(policy, route, principal, now)
    if not policy.defines_route(route):
        return replace(call, route=route)
    needs_bound = request.planned_nanousd is not None or counts_spend(grants + standby_grants, principal)
    cost = request.price(policy, route, needs_bound, now)
    if isinstance(cost, Decision):
        return replace(call, route=route, cost=cost)
    worst_usd = None if cost.worst_nanousd is None else usd(cost.worst_nanousd)

    def candidate(compiled: CompiledGrant, caller: Principal, calls: int) -> RouteCandidate:
        planner = call.active_policy.limit_planner
        if request.job:
            needed = planner.demand(compiled, caller, call.header, [{}], usd=worst_usd, calls=request.job.calls)
            return RouteCandidate(
                compiled, needed, planner.demand(compiled, caller, call.header, [{}], (), worst_usd, 0)
            )
        demand = planner.demand(compiled, caller, call.header, [{}], usd=worst_usd, calls=calls)
        return RouteCandidate(compiled, demand, demand)

    # However many attempts a call takes, it counts as one.
    candidates = [[candidate(compiled, principal, int(request.attempt == 1)) for compiled in grants]]
    if standby_grants:
        candidates.append([candidate(compiled, replace(principal, limits=()), 1) for compiled in standby_grants])
    if call.active_policy.accepted:
        accepted = call.active_policy.accepted.policy
        caller = request.context.principal(accepted)
        held = _current_grants(accepted, request.asked, caller, now)
        candidates.append([candidate(compiled, caller, int(request.attempt == 1)) for compiled in held])
    return replace(call, route=route, cost=cost, candidates=candidates)


def _current_grants(policy: CompiledPolicy, route: str, principal: Principal, now: float) -> list[CompiledGrant]:
    return [compiled for compiled in policy.grants_of_route(route, principal) if compiled.grant.lasts(now)]
