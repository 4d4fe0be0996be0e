"""Keeps each side from offering what the relay would refuse, so that neither tries it."""

from shutgate.mcp.messages import Params
from shutgate.policy.model import Server

# A task's work ends after its call has, where the gate cannot see how. Skills are resources by another name.
_UNRELAYED_EXTENSIONS = ("io.modelcontextprotocol/tasks", "io.modelcontextprotocol/skills")


def of_client(offered: object, server: Server) -> object:
    return _without(offered, {"sampling": not server.sampling})


def of_server(offered: object, server: Server) -> object:
    closed = {"resources": not server.resources, "prompts": not server.prompts}
    return _without(offered, {**closed, "completions": all(closed.values())})


def _without(offered: object, closed: dict[str, bool]) -> object:
    if type(offered) is not dict:
        return offered
    kept: Params = {name: value for name, value in offered.items() if name != "tasks" and not closed.get(name)}
    if type(extensions := kept.get("extensions")) is dict:
        kept["extensions"] = {name: value for name, value in extensions.items() if name not in _UNRELAYED_EXTENSIONS}
    return kept


def can_elicit(offered: object) -> bool:
    """Whether a client shows forms. An empty `elicitation` means that it does."""
    modes = offered.get("elicitation") if type(offered) is dict else None
    return type(modes) is dict and (not modes or "form" in modes)
