"""The decision on a model call, or on a reservation for many. Every front door and `explain` come to `decide_model`."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from shutgate.gate.checks import (
    check_blocklist,
    check_refusals,
    check_route_grants,
    check_route_unexpired,
    check_same_tenant,
    fail,
    under_accepted_policy,
)
from shutgate.gate.model_request import Cost, PreparedModelCall, ReservedCalls, RouteCandidate, StandbyReason
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.decision import Decision, Denied, deny
from shutgate.policy.labels import labels_brought_by, provider_denial, provider_tool_denial
from shutgate.state import blocks, holds, labels
from shutgate.state.ledger import batch_lines
from shutgate.state.ledger.book import Hold, Ledger
from shutgate.state.ledger.leases import LEASE_SECONDS, this_process
from shutgate.state.limits.check import Counters, Demand, Reserved, write_counters
from shutgate.state.limits.usage import Amount, add, negative
from shutgate.store import Transaction

MAX_RESERVATIONS_IN_A_RUN = 100


class Draw(Struct, frozen=True):
    """What a call has taken from its run's reservation."""

    reservation: Hold
    nanousd: int


class ModelOutcome(Struct, frozen=True):
    decision: Decision
    lacks_money: bool = False  # it was denied by the balance, or by a `usd` limit
    standby_reason: StandbyReason | None = None  # set if this denial lets the route's standby be tried
    would_fit: bool = False  # it was denied only because of what calls in flight have set aside, and so may wait
    hold: Hold | None = None  # the money set aside for it
    draw: Draw | None = None
    reserved: Sequence[Reserved] = ()  # what it has taken from limits
    labels: Sequence[str] = ()  # those of its run


class ModelDenied(Denied):
    """A denial with consequences for the standby or for the HTTP status."""

    def __init__(self, outcome: ModelOutcome) -> None:
        super().__init__(outcome.decision)
        self.outcome = outcome


def decide_model(tx: Transaction, call: PreparedModelCall) -> ModelOutcome:
    """Every check of a model call, in the order of docs/decisions.md. An allow has its worst case set aside."""
    policy, request, draw = call.active_policy.policy, call.request, None
    try:
        # policy_invalid, invalid_request
        check_refusals(call.invalid)
        held = labels.current(tx, call.labels, call.header)

        # incident_deny
        check_route_blocks(tx, call)
        check_blocklist(policy, request.asked, tx.now)

        # unknown_agent, tenant_not_allowed, route_not_allowed, grant_expired
        check_route_grants(policy, call.principal, request.asked, tx.now)
        if request.standby_reason:
            check_standby(policy, call, tx.now)

        # policy_not_accepted: while growth in the file waits, the accepted policy must permit the call too
        if call.active_policy.accepted:
            with under_accepted_policy(call.active_policy):
                check_accepted_route(call.active_policy.accepted.policy, call, tx.now)

        # label_not_allowed
        brought = labels_of_provider_tools(call)
        check_labels(call, held.keys() | brought.keys(), tx.now)

        # incident_deny again: only a caller who holds the route learns that its provider is blocked
        check_provider_block(tx, call)

        # field_not_allowed, secret_missing, price_unknown, cost_unbounded
        cost = check_cost(call)
        check_batch_plan(call, cost)

        # limit_exceeded
        if request.job:
            check_job(tx, call)
        else:
            draw = draw_on_reservation(tx, call, cost)
        counters = Counters(tx, [candidate.needed for group in call.candidates for candidate in group])
        granting = [candidate for group in call.candidates for candidate in check_limits(tx, call, counters, group)]

        # insufficient_balance
        check_balance(tx, call, cost, draw)
        check_not_sent_before(tx, call)
    except Denied as denied:
        if draw:
            holds.resize(tx, draw.reservation, draw.nanousd)
        return denied.outcome if isinstance(denied, ModelDenied) else ModelOutcome(denied.decision)
    for name in sorted(brought.keys() - held.keys()):
        labels.take(tx, call.labels, call.header, [name], brought[name])
    reserved = counters.reserve(candidate.taken for candidate in granting)
    hold = (
        hold_for_job(tx, call, request.job, cost, reserved) if request.job else hold_for_send(tx, call, cost, reserved)
    )
    return ModelOutcome(granting[0].compiled.allowed, hold=hold, draw=draw, reserved=reserved, labels=sorted(held))


def check_route_blocks(tx: Transaction, call: PreparedModelCall) -> None:
    in_force = blocks.current(tx)
    for route in (call.request.asked, call.route) if in_force else ():
        block = blocks.find(in_force, tx.now, route=route, agent=call.header.agent)
        if block:
            raise Denied(block.denial())


def check_standby(policy: CompiledPolicy, call: PreparedModelCall, now: float) -> None:
    """A grant of a route covers its standby, which must pass its own checks."""
    if call.route == call.request.asked or not policy.defines_route(call.route):
        fail("route_not_allowed", f"`{call.request.asked}` has no standby that the policy defines.")
    check_blocklist(policy, call.route, now)
    check_route_unexpired(policy, call.route, now)


def check_accepted_route(accepted: CompiledPolicy, call: PreparedModelCall, now: float) -> None:
    asked, rules = call.request.asked, call.active_policy.policy.rules
    principal = call.request.context.principal(accepted)
    check_route_grants(accepted, principal, asked, now)
    check_same_tenant(principal, call.principal)
    for name in {asked, call.route}:
        check_blocklist(accepted, name, now)
        route = rules.routes[name]
        is_same_provider = accepted.rules.providers.get(route.provider) == rules.providers[route.provider]
        if accepted.rules.routes.get(name) != route or not is_same_provider:
            fail("route_not_allowed", f"The route `{name}` has changed.")


def labels_of_provider_tools(call: PreparedModelCall) -> dict[str, str]:
    """The labels that the tools which the provider would run bring, each with one of those tools."""
    return {
        name: tool
        for tool in _provider_tools(call)
        for each in call.active_policy.all_in_force()
        for name in labels_brought_by(each.written.rules, tool)
    }


def check_labels(call: PreparedModelCall, held: Collection[str], now: float) -> None:
    """A labelled run's data goes only to the providers, and the providers' tools, that each of its labels names."""
    provider = _provider_name(call)
    for policy in (each.written for each in call.active_policy.all_in_force()) if held else ():
        denial = provider_denial(policy, provider, held)
        for tool in _provider_tools(call):
            if denial is None:
                denial = provider_tool_denial(policy, tool, held, now)
        if denial is not None:
            raise Denied(denial)


def check_provider_block(tx: Transaction, call: PreparedModelCall) -> None:
    block = blocks.find(blocks.current(tx), tx.now, provider=_provider_name(call))
    if block:
        raise ModelDenied(ModelOutcome(block.denial(), standby_reason="provider_blocked"))


def check_cost(call: PreparedModelCall) -> Cost:
    if isinstance(call.cost, Decision):
        raise Denied(call.cost)
    if call.cost is None:  # a grant that had expired when the call was prepared has not, by a clock that went back
        fail("grant_expired", f"The grant of `{call.route}` has expired; it needs renewing.")
    return call.cost


def check_batch_plan(call: PreparedModelCall, cost: Cost) -> None:
    """The policy or a published price may have changed since a batch said what it would spend."""
    line, planned = call.request.batch_line, call.request.planned_nanousd
    is_other_standby = line and call.request.standby_reason and call.route != line.standby
    if is_other_standby or (planned is not None and (cost.worst_nanousd or 0) > planned):
        fix = "Repeat the command for a new plan."
        fail("cost_unbounded", f"On `{call.route}`, this line could now cost more than the batch's plan says. {fix}")


def check_job(tx: Transaction, call: PreparedModelCall) -> None:
    provider = _provider_name(call)
    held = tx.draft(Ledger).reservations(provider, call.run_key)  # first, since it takes the provider's lock
    if tx.rows("SELECT 1 FROM holds WHERE id = ?", (call.request.id,)):
        fail("invalid_request", "Another copy of this job is running; let it finish, or stop it.")
    if len(held) >= MAX_RESERVATIONS_IN_A_RUN:
        most = MAX_RESERVATIONS_IN_A_RUN
        fail("limit_exceeded", f"This run already has {most} reservations at `{provider}`; release some.")


def draw_on_reservation(tx: Transaction, call: PreparedModelCall, cost: Cost) -> Draw | None:
    """Frees the call's worst case from the largest reservation that its run has for the route."""
    if not cost.worst_nanousd:
        return None
    held = tx.draft(Ledger).reservations(_provider_name(call), call.run_key).values()
    usable = [each for each in held if each.route == call.route and each.amount > 0]
    if not usable:
        return None
    reservation = max(usable, key=lambda each: each.amount)
    draw = Draw(reservation, min(reservation.amount, cost.worst_nanousd))
    holds.resize(tx, reservation, -draw.nanousd)
    return draw


def check_limits(
    tx: Transaction, call: PreparedModelCall, counters: Counters, candidates: list[RouteCandidate]
) -> list[RouteCandidate]:
    """Returns the grants whose limits have room. All of them count the call."""
    excesses = [counters.excess(candidate.needed) for candidate in candidates]
    with_room = [candidate for candidate, excess in zip(candidates, excesses, strict=True) if excess is None]
    first = excesses[0]
    if with_room or first is None:
        return with_room
    if call.request.job is None and any(excess and excess.of_spend for excess in excesses):
        in_flight = holds.counted_but_unspent(tx, with_jobs=False)
        if any(counters.excess(_less(candidate.needed, in_flight)) is None for candidate in candidates):
            raise ModelDenied(ModelOutcome(_crowded_out(first.decision), lacks_money=True, would_fit=True))
    raise ModelDenied(ModelOutcome(first.decision, lacks_money=first.of_spend))


def check_balance(tx: Transaction, call: PreparedModelCall, cost: Cost, draw: Draw | None) -> None:
    policy, name, job = call.active_policy.policy, _provider_name(call), call.request.job
    provider = policy.rules.providers[name]
    if not (provider.prepaid and cost.worst_nanousd):
        return
    account = tx.draft(Ledger).account(name)
    available = account.available + (draw.reservation.amount if draw and draw.reservation.prepaid else 0)
    if cost.worst_nanousd <= available:
        return
    what = f"These {job.calls} calls" if job and job.calls > 1 else "This call"
    denial = holds.shortfall(account, cost.worst_nanousd, available, what, policy.rule(provider.at))
    if job is None and cost.worst_nanousd <= available + holds.held_for_sends(tx, name):
        raise ModelDenied(ModelOutcome(_crowded_out(denial), lacks_money=True, would_fit=True))
    raise ModelDenied(ModelOutcome(denial, lacks_money=True, standby_reason="insufficient_balance"))


def check_not_sent_before(tx: Transaction, call: PreparedModelCall) -> None:
    line = call.request.batch_line
    if line and not line.was_billed and not batch_lines.mark(tx, line.key):
        fail("invalid_request", "Another batch has sent this same line, and has not finished.")


def hold_for_send(tx: Transaction, call: PreparedModelCall, cost: Cost, reserved: list[Reserved]) -> Hold | None:
    if cost.worst_nanousd is None:
        return None
    hold = _new_hold(call, cost.worst_nanousd, this_process(), reserved)
    tx.draft(Ledger).add(hold, tx.now + LEASE_SECONDS)
    return hold


def hold_for_job(
    tx: Transaction, call: PreparedModelCall, job: ReservedCalls, cost: Cost, reserved: list[Reserved]
) -> Hold:
    hold = _new_hold(call, cost.worst_nanousd or 0, job.process, reserved)
    hold.run_key, hold.ends = call.run_key, job.ends
    lease_ends = tx.now + LEASE_SECONDS if job.process else None
    tx.draft(Ledger).add(hold, min(moment for moment in (lease_ends, job.ends) if moment))
    return hold


def _less(demand: Demand, freed: Mapping[bytes, Amount]) -> Demand:
    """What a call would need from its counters if these amounts were freed first."""
    charges = [replace(each, amount=add(each.amount, negative(freed.get(each.key, 0)))) for each in demand.charges]
    return replace(demand, charges=charges)


def _crowded_out(denial: Decision) -> Decision:
    return deny(denial.reason, f"{denial.detail} It may fit once the calls in flight have ended.", denial.rule)


def _new_hold(call: PreparedModelCall, nanousd: int, process: str | None, reserved: list[Reserved]) -> Hold:
    provider = _provider_name(call)
    prepaid = call.active_policy.policy.rules.providers[provider].prepaid
    return Hold(call.request.id, call.header, call.route, provider, prepaid, nanousd, process, write_counters(reserved))


def _provider_tools(call: PreparedModelCall) -> list[str]:
    priced = call.cost.priced if isinstance(call.cost, Cost) else None
    return sorted(priced.outgoing.findings.provider_tools) if priced else []


def _provider_name(call: PreparedModelCall) -> str:
    return call.active_policy.policy.rules.routes[call.route].provider
