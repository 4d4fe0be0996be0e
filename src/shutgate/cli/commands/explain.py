import time
from typing import Any

import click
import msgspec

from shutgate import blocks
from shutgate.cli.invocation import EXIT_CODES, Failure, Invocation, caller_options, command
from shutgate.cli.output import OUTCOME_COLOURS, emit, say
from shutgate.policy.caller import Caller
from shutgate.policy.decision import Decision
from shutgate.policy.evaluator import Policy
from shutgate.policy.values import parse_json
from shutgate.policy.wording import describe_limit
from shutgate.store.errors import NoStore


@command
@click.argument("tool", metavar="TOOL|ROUTE")
@click.option("--route", "is_route", is_flag=True, help="The name is a model route's, though a tool has it too.")
@click.option("--args", default="{}", metavar="JSON", help="The call's arguments, or a model request's body.")
@caller_options
@click.option("--user", help="The end user that the agent acts for.")
@click.option("--role", "roles", multiple=True, help="A role that the caller selects. Repeatable.")
@click.option("--mode", type=click.Choice(["normal", "incident"]), default="normal", help="`incident` denies writes.")
def explain(
    invocation: Invocation, tool: str, is_route: bool, args: str, mode: str, roles: tuple[str, ...], **who: Any
) -> int:
    """Say how a call would be decided, and why. Nothing is recorded or used up."""
    try:
        arguments = parse_json(args.encode(errors="replace"))
    except ValueError as error:
        raise Failure(f"""--args is not valid JSON: {error}. Write it like '{{"amount": 40}}'.""") from None
    policy, context = invocation.policy(), {**who, "roles": roles or None}
    notes: list[str] = []
    if is_route or (tool in policy.rules.routes and not policy.names(tool)):
        decision, later, notes = _explain_route(invocation, policy, tool, context, arguments)
    else:
        decision = policy.evaluate(tool, context, mode, arguments)
        if decision.reason != "invalid_request" and (block := _live_block(invocation, policy, tool, who["agent"])):
            decision = block.denial()
        later = [] if decision.outcome == "deny" else _checked_later(policy, tool, Caller.of(**context), arguments)
    if invocation.json:
        emit({**msgspec.structs.asdict(decision), "checked_at_call_time": later, **({"notes": notes} if notes else {})})
    else:
        _print(policy, decision, later)
        for note in notes:
            say(note)
    return EXIT_CODES[decision.outcome]


def _explain_route(
    invocation: Invocation, policy: Policy, route: str, context: dict[str, Any], body: Any
) -> tuple[Decision, list[str], list[str]]:
    from shutgate.gate.forecast import forecast

    if type(body) is not dict:
        raise Failure("--args must be a JSON object: the request's body.")
    try:
        with invocation.store() as store:
            return forecast(policy, store, route, context, body)
    except NoStore:
        return forecast(policy, None, route, context, body)


def _live_block(invocation: Invocation, policy: Policy, tool: str, agent: str | None) -> blocks.Block | None:
    try:
        with invocation.store() as store:
            return blocks.find(blocks.active(store), store.now(), tool in policy.writes, tool=tool, agent=agent)
    except NoStore:
        return None


def _checked_later(policy: Policy, tool: str, caller: Caller, args: Any) -> list[str]:
    """What depends on history, which a dry run does not weigh."""
    access = policy.access(caller)
    permit = policy.decide(tool, access, args or {}, time.time()).permit
    own, after = (permit.grant.limits, permit.grant.after) if permit else ((), ())
    limits = [limit for limit in (*own, *(limit for _, limit in access.limits)) if limit.measure != "usd"]
    earlier = [f"after {' or '.join(f'`{p.tool}`' for p in after)} has succeeded in the run"] if after else []
    return earlier + [f"at most {describe_limit(limit)}" for limit in limits]


def _print(policy: Policy, decision: Decision, later: list[str]) -> None:
    say(f"{decision.outcome}: {decision.reason}", fg=OUTCOME_COLOURS[decision.outcome], bold=True)
    say(decision.detail)
    if decision.rule:
        lines = policy.source.policy.splitlines()[int(decision.rule.rpartition(":")[2]) - 1 :] or [b""]
        say(f"{decision.rule}: {lines[0].decode('utf-8-sig').strip()[:200]}", dim=True)
    for condition in later:
        say(f"Checked when it is called: {condition}.")
