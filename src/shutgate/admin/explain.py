"""How a call would be decided. The real decision is made in a transaction that is rolled back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shutgate.audit.redaction import Redactor
from shutgate.builtin_tools.base import assumed_cwd
from shutgate.gate.acceptance import AcceptedPolicy
from shutgate.gate.active_policy import ActivePolicy
from shutgate.gate.approval_check import Simulation
from shutgate.gate.context import RunContext, working_folder
from shutgate.gate.decide_model import decide_model
from shutgate.gate.decide_tool import decide_tool
from shutgate.gate.model_request import Cost, PreparedModelCall, RouteRequest, prepare_model_call
from shutgate.gate.run_memory import run_start
from shutgate.gate.tool_request import PreparedCall, prepare_call, read_request
from shutgate.llm import pricing
from shutgate.llm.aggregators import describe_passing_on
from shutgate.llm.requests import ModelRequest, usual_api
from shutgate.policy import features
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.decision import Decision
from shutgate.policy.judging import judging_of
from shutgate.policy.model import Grant
from shutgate.policy.principal import Principal
from shutgate.policy.wording import describe_limit, describe_prerequisite
from shutgate.state.ledger.money import dollars
from shutgate.store import Store, Transaction
from shutgate.text import format_duration, listing


class Explanation(NamedTuple):
    decision: Decision
    later: Sequence[str] = ()  # what a real call would also meet, which depends on what happens until then
    notes: Sequence[str] = ()


def explain_tool(
    policy: CompiledPolicy,
    store: Store,
    tool: str,
    caller: Mapping[str, Any],
    mode: str,
    args: object,
    accepted: AcceptedPolicy | None = None,
    user_request: str | None = None,
) -> Explanation:
    """The call belongs to no run, so its `after` is taken to hold, and is named under `later`.

    `caller` may give the run's `labels`, and `user_request` is its request. It has seen no result.
    """
    redactor, context = Redactor(store.digest_key), RunContext(**caller, mode=mode, workspace=working_folder())
    judging = judging_of(policy.rules, context.caller.agent)
    if judging and tool in judging.tool_names and not policy.names(tool):
        meant = judging.tool_names[tool]
        if policy.names(meant) or meant not in judging.tool_names:
            explained = explain_tool(policy, store, meant, caller, mode, args, accepted, user_request)
            return explained._replace(notes=[f"In a model's reply, `{tool}` stands for `{meant}`.", *explained.notes])
    server, _, method = tool.partition(".")
    is_feature = server in policy.rules.servers and method in features.KEYS and not policy.names(tool)
    request = read_request(context, tool, args, {"feature": is_feature, "cwd": assumed_cwd(tool, context.workspace)})
    active_policy = ActivePolicy.reviewed(policy, redactor, accepted) if accepted else ActivePolicy(policy, redactor)

    def decide(tx: Transaction) -> tuple[PreparedCall, Decision]:
        if user_request:
            run_start(context, active_policy, redactor.key, user_request).store(tx)
        prepared = prepare_call(request, active_policy, redactor.key, tx.rows, tx.now)
        return prepared, decide_tool(tx, prepared, Simulation(prerequisites_met=True)).decision

    call, decision = store.rehearse(decide)
    if decision.outcome == "deny" or call.findings is None:
        return Explanation(decision)
    found = call.findings.match
    held = found.held + (call.accepted.match.held if call.accepted else [])
    grant = next((compiled for compiled in held if compiled.rule == decision.rule), found.matches[0].compiled).grant
    earlier = listing(map(describe_prerequisite, grant.after))
    after = [f"after {earlier} has succeeded in the run"] if earlier else []
    notes = [f"The run then has the label `{name}`." for name in sorted(call.brings - context.labels)]
    return Explanation(decision, after + _limits(grant, found.principal, spending=False), notes)


def explain_route(
    policy: CompiledPolicy, store: Store, name: str, caller: Mapping[str, Any], body: dict[str, Any]
) -> Explanation:
    """The decision is on the route itself. The notes say where it leads."""

    def price(policy: CompiledPolicy, route: str, counts_spend: bool, now: float) -> Cost | Decision:
        if body:
            request = ModelRequest(usual_api(policy.rules, route, body), route, body)
            priced = pricing.plan(policy, route, request, counts_spend, now)
        else:
            priced = pricing.plan_unseen(policy, route, 0, counts_spend, now)
        return priced if isinstance(priced, Decision) else Cost(priced.worst_nanousd, priced)

    redactor = Redactor(store.digest_key)
    request = RouteRequest(context=RunContext(**caller), id="explained", asked=name, price=price)
    call = prepare_model_call(request, ActivePolicy(policy, redactor), redactor.key, store.now())
    decision = store.rehearse(lambda tx: decide_model(tx, call)).decision
    notes = _route_notes(call, has_body=bool(body))
    if decision.outcome == "deny":
        return Explanation(decision, notes=notes)
    return Explanation(decision, _limits(call.candidates[0][0].compiled.grant, call.principal, spending=True), notes)


def _route_notes(call: PreparedModelCall, has_body: bool) -> list[str]:
    if not isinstance(call.cost, Cost):
        return []
    rules = call.active_policy.policy.rules
    route = rules.routes[call.route]
    provider = rules.providers[route.provider]
    key = f"with {provider.secret.reference}" if provider.secret else "with no key"
    standby = f"its standby `{route.standby}` is tried" if route.standby else "that is a hard stop"
    notes = [
        f"It goes to {route.provider} at {pricing.host_of(provider.base_url)}, as {route.model}, {key}.",
        f"If the provider is blocked, out of money or down, {standby}.",
    ]
    judging = judging_of(rules, call.header.agent)
    if judging:
        wait = format_duration(judging.wait_seconds)
        notes.append(f"The tool calls in its reply are judged, and held for up to {wait} if they need approval.")
    passed_on = describe_passing_on(route, provider)
    if passed_on:
        notes.insert(1, f"From there it goes on to {passed_on}.")
    if call.cost.worst_nanousd is not None:
        notes.append(f"{'It' if has_body else 'An empty request'} reserves {dollars(call.cost.worst_nanousd)}.")
    return notes


def _limits(grant: Grant, principal: Principal, spending: bool) -> list[str]:
    limits = (*grant.limits, *(limit for _, limit in principal.limits))
    return [f"at most {describe_limit(limit)}" for limit in limits if spending or limit.measure != "usd"]
