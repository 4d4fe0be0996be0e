"""Who may reach a server at all: start it, greet it and read its instructions."""

from msgspec.structs import replace

from shutgate.gate.context import RunContext
from shutgate.gate.keeper import Keeper
from shutgate.mcp.exchange import subject
from shutgate.mcp.messages import Message, refusal


def has_business(keeper: Keeper, context: RunContext, server: str) -> bool:
    """Whether the caller holds a grant of one of its tools, or its entry opens resources or prompts."""
    policy, now = keeper.watch.edition.policy, keeper.store.now()
    access, entry = context.access(policy), policy.rules.servers.get(server)
    if context.invalid or access.refusal or entry is None:
        return False
    return bool(entry.resources or entry.prompts) or any(
        grant.kind != "route"
        and grant.name.startswith(f"{server}.")
        and (role is None or role in access.roles)
        and (grant.expires is None or now < grant.expires)
        for role, grant in policy.rules.grants()
    )


async def turn_away(keeper: Keeper, context: RunContext, server: str, request: Message) -> Message:
    """Records the refusal of a caller who has no business with the server, and gives the reply."""
    arguments = request.arguments.get("arguments")
    decision = (await keeper.aadmit(context, subject(server, request), arguments, feature=True)).decision
    if decision.reason == "tool_not_allowed":
        decision = replace(decision, detail=f"The policy grants this caller nothing on the server `{server}`.")
    return refusal(request, decision)
