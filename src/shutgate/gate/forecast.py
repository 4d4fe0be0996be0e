"""How a model call would be decided, for `explain`. Nothing is recorded, and no store is needed."""

import time
from collections.abc import Mapping
from typing import Any

from shutgate import blocks
from shutgate.gate import holds
from shutgate.gate.routing import route_block
from shutgate.ledger import accounts
from shutgate.ledger.book import Account
from shutgate.ledger.money import dollars
from shutgate.limits import Brakes
from shutgate.policy import plans
from shutgate.policy.caller import BadCaller, Caller
from shutgate.policy.decision import Decision, deny
from shutgate.policy.evaluator import Policy
from shutgate.policy.requests import Request, usual_api
from shutgate.policy.wording import describe_limit
from shutgate.store import Store


def forecast(
    policy: Policy, store: Store | None, name: str, context: Mapping[str, Any], body: dict[str, Any]
) -> tuple[Decision, list[str], list[str]]:
    """The decision on the route itself, the limits that a real call would also meet, and notes on where it goes."""
    try:
        access = policy.access(Caller.from_context(context))
    except BadCaller as error:
        return deny("invalid_request", str(error)), [], []
    now, in_force = time.time(), blocks.active(store) if store else []
    verdict = plans.granted(policy, name, access, now)
    block = route_block(in_force, now, policy, verdict, access.agent, name)
    if not verdict.options:
        return block.denial() if block else verdict.decision, [], []
    route, counts_spend = policy.rules.routes[name], Brakes(policy, bytes).counts_spend(verdict, access)
    provider = policy.rules.providers[route.provider]
    if body:
        plan = plans.plan(policy, name, Request(usual_api(policy.rules, name, body), name, body), counts_spend, now)
    else:
        plan = plans.plan_unseen(policy, name, 0, counts_spend, now)
    key = f"with {provider.secret.reference}" if provider.secret else "with no key"
    notes = [f"It goes to {route.provider} at {plans.host_of(provider.base_url)}, as {route.model}, {key}."]
    standby = f"its standby `{route.standby}` is tried" if route.standby else "that is a hard stop"
    notes.append(f"If the provider is blocked, out of money or down, {standby}.")
    if block:
        return block.denial(), [], notes
    if isinstance(plan, Decision):
        return plan, [], []
    if plan.worst_nanousd is not None:
        notes.append(f"{'It' if body else 'An empty request'} reserves {dollars(plan.worst_nanousd)}.")
        account = accounts.account(store, route.provider) if store else Account(route.provider)
        if provider.prepaid and plan.worst_nanousd > max(account.available, 0):
            rule = policy.rule(provider.at)
            return holds.shortfall(account, plan.worst_nanousd, account.available, "This call", rule), [], notes
    limits = (*verdict.options[0].permit.grant.limits, *(limit for _, limit in access.limits))
    return verdict.decision, [f"at most {describe_limit(limit)}" for limit in limits], notes
