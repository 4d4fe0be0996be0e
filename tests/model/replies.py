"""The model of what `tool_calls: judge` makes of names, declared tools and results, from docs/any-agent.md."""

from tests.model.grants import scope_entries, unexpired


class ToolNames(dict):
    """The policy's name for each name that a model uses. It holds the aliases."""

    def __missing__(self, name):
        return ".".join(name.split("__")[1:]) if name.startswith("mcp__") else name


def tool_names(files, runs):
    """None if this caller's replies are not judged."""
    common, own = files.policy["policy"], files.agent(runs[0].get("agent"))
    if "judge" not in (common.get("tool_calls"), own.get("tool_calls")):
        return None
    return ToolNames(common.get("tool_names", {}) | own.get("tool_names", {}))


def is_offered(files, runs, tool, now):
    """Whether the model is shown the tool. These histories have no lock, so no wildcard grants one."""
    grants = [grant for grant in files.held(runs, "allowlist", "writes") if grant.name == tool]
    return bool(unexpired(grants, now)) and all(scope_entries(runs, tool))


def ending(files, route, earlier, is_certain):
    """How a call ended, and its result, by what a later request says. Only the Messages API marks errors."""
    if not is_certain:
        return "unconfirmed", None
    if files.policy["providers"][files.policy["routes"][route]["provider"]]["api"] != "anthropic":
        return "unconfirmed", earlier.result
    return "error" if earlier.failed else "ok", earlier.result
