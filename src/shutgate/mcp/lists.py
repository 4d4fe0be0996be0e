"""Lists, cut down to what the caller has a grant for."""

from collections.abc import Iterable

from msgspec import Raw

from shutgate.gate.context import RunContext
from shutgate.gate.edition import Edition
from shutgate.gate.keeper import Keeper
from shutgate.mcp.connection import Connection
from shutgate.mcp.entrance import has_business
from shutgate.mcp.messages import Message, Params, answer
from shutgate.mcp.pages import Item, Kind, read_page
from shutgate.policy.features import opens
from shutgate.policy.values import NUMBERS

_LONGEST_TTL_MS = 2000  # a policy edit should show in a list as soon as it applies


async def filter_page(keeper: Keeper, context: RunContext, source: Connection, kind: Kind, reply: Message) -> Message:
    """By the policy as it is now, which may have changed while the server was answering."""
    if reply.error:
        return Message(id=reply.id, error=reply.error)
    edition, page = await keeper.aedition(), read_page(reply, kind)
    if not has_business(keeper, context, source.name):
        shown = []
    elif kind.feature:
        entry = edition.policy.rules.servers[source.name]
        shown = [item.json for item in page.items if opens(entry, kind.feature, item.name)]
    else:
        shown = await _tools(keeper, edition, context, source, page.items)
    return answer(reply.id, private({**page.result, kind.key: shown}))


def private(result: Params) -> Params:
    """What one caller may see is not for a shared cache, nor for long."""
    if "cacheScope" in result:
        result["cacheScope"] = "private"
    if type(result.get("ttlMs")) in NUMBERS:
        result["ttlMs"] = min(result["ttlMs"], _LONGEST_TTL_MS)
    return result


async def _tools(
    keeper: Keeper, edition: Edition, context: RunContext, source: Connection, tools: Iterable[Item]
) -> list[Raw]:
    policy, now, prefix = edition.policy, keeper.store.now(), f"{source.name}."
    access, pins = context.access(policy), policy.lock.servers.get(source.name, {})
    shown, changed = [], {}
    for tool in tools:
        if not policy.offers(prefix + tool.name, access, now, context.scopes):
            continue
        if tool.name not in pins:
            shown.append(tool.json)
            continue
        source.catalogue.saw(tool)
        reviewed, differs = tool.reviewed(pins[tool.name])
        shown.append(reviewed)
        if differs:
            changed[prefix + tool.name] = tool.fingerprint
    if not changed.items() <= edition.changes_told:
        await keeper.areport_changed(changed)
    return shown
