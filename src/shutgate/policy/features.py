"""What an MCP server offers besides tools: resources, prompts and sampling. Each is closed until its entry opens it."""

import re

from shutgate.policy.model import Server

SAMPLING = "sampling/createMessage"
KEYS = {"resources/read": "resources", "prompts/get": "prompts", SAMPLING: "sampling"}
NO_GRANT = "The policy grants this caller nothing on this server."


def opens(server: Server, feature: str, name: object) -> bool:
    """`name` is the resource's URI or the prompt's name."""
    if feature == SAMPLING:
        return server.sampling
    if type(name) is not str:
        return False
    if feature == "prompts/get":
        return name in server.prompts
    return feature == "resources/read" and _stays_put(name) and any(_starts(name, p) for p in server.resources)


def _starts(uri: str, prefix: str) -> bool:
    """`file:///docs` covers `file:///docs/a`, but not `file:///docs2`."""
    return uri.startswith(prefix) and (not prefix[-1].isalnum() or uri[len(prefix) :][:1] in ("", "/", "?", "#"))


def _stays_put(uri: str) -> bool:
    """No `..` to climb out of the prefix with, however it is escaped."""
    from urllib.parse import unquote  # slow to import, and seldom needed

    plain = unquote(unquote(unquote(uri)))
    return not re.search(r"[\x00-\x1f\\]|%2[eE5fF]|(^|[/:])\.\.\s*($|[/?#;])", plain)
