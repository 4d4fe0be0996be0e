"""Lists, cut down to what the caller has a grant for."""

from shutgate.gate.context import RunContext
from shutgate.gate.edition import Edition
from shutgate.gate.keeper import Keeper
from shutgate.mcp.catalogue import Catalogue, as_reviewed, fingerprint
from shutgate.mcp.listing import named
from shutgate.mcp.messages import Params
from shutgate.policy.features import opens
from shutgate.policy.values import NUMBERS

_LONGEST_TTL_MS = 2000  # a policy edit should show in a list as soon as it applies
# Each list method, the key of its items, what names an item, and the feature that opens it.
LISTS = {
    "tools/list": ("tools", "name", ""),
    "prompts/list": ("prompts", "name", "prompts/get"),
    "resources/list": ("resources", "uri", "resources/read"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate", "resources/read"),
}


async def filter_page(
    keeper: Keeper, edition: Edition, context: RunContext, server: str, catalogue: Catalogue, method: str, page: Params
) -> Params:
    key, name, feature = LISTS[method]
    items = named(page.get(key), name)
    if not feature:
        items = await _tools(keeper, edition, context, server, catalogue, items)
    elif edition.invalid or context.invalid or context.access(edition.policy).refusal:
        items = []
    else:
        entry = edition.policy.rules.servers.get(server)
        items = [item for item in items if entry and opens(entry, feature, item[name])]
    return private({**page, key: items})


def empty_page(method: str, modern: bool) -> Params:
    """For a caller in whose name the server is not even asked."""
    return {LISTS[method][0]: []} | ({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if modern else {})


def private(result: Params) -> Params:
    """What one caller may see is not for a shared cache, nor for long."""
    if "cacheScope" in result:
        result["cacheScope"] = "private"
    if type(result.get("ttlMs")) in NUMBERS:
        result["ttlMs"] = min(result["ttlMs"], _LONGEST_TTL_MS)
    return result


async def _tools(
    keeper: Keeper, edition: Edition, context: RunContext, server: str, catalogue: Catalogue, tools: list[Params]
) -> list[Params]:
    shown, changed, now = [], {}, keeper.store.now()
    pins = edition.policy.lock.servers.get(server, {})
    for tool in tools:
        full_name = f"{server}.{tool['name']}"
        if not edition.offers(context, full_name, now):
            continue
        if pin := pins.get(tool["name"]):
            live = fingerprint(tool)
            catalogue.saw(tool["name"], live)
            if live != pin.fingerprint():
                changed[full_name] = live
            tool = as_reviewed(tool, pin, full_name in changed)
        shown.append(tool)
    if not changed.items() <= edition.changes_told:
        await keeper.areport_changed(changed)
    return shown
