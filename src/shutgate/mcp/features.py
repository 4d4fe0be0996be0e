"""Which resources and prompts a request reaches."""

from typing import Any

from shutgate.mcp.messages import Params

# The methods that reach one, and the params that each may have besides `_meta`.
FEATURES = {
    "resources/read": {"uri", "inputResponses", "requestState"},
    "resources/subscribe": {"uri"},
    "resources/unsubscribe": {"uri"},
    "prompts/get": {"name", "arguments", "inputResponses", "requestState"},
    "completion/complete": {"ref", "argument", "context"},
    "subscriptions/listen": {"notifications"},
}
_LISTENABLE = {"toolsListChanged", "promptsListChanged", "resourcesListChanged", "resourceSubscriptions"}
_PROMPT, _RESOURCE = ("prompts/get", "name"), ("resources/read", "uri")


def reached(method: str, params: Params) -> list[tuple[str, str]] | None:
    """Each one's feature and name, or None if the request is not plainly one of this method."""
    if not params.keys() - {"_meta"} <= FEATURES[method]:
        return None
    wanted: list[tuple[str, Any]]
    if method == "subscriptions/listen":
        asked = params.get("notifications") or {}
        if type(asked) is not dict or not asked.keys() <= _LISTENABLE:
            return None
        uris = asked.get("resourceSubscriptions") or []
        wanted = [("resources/read", uri) for uri in (uris if type(uris) is list else [None])]
    elif method == "completion/complete":
        ref = params.get("ref")
        feature, key = _PROMPT if type(ref) is dict and ref.get("type") == "ref/prompt" else _RESOURCE
        wanted = [(feature, ref.get(key) if type(ref) is dict and ref.keys() <= {"type", "title", key} else None)]
    else:
        feature, key = _PROMPT if method == "prompts/get" else _RESOURCE
        wanted = [(feature, params.get(key))]
    return wanted if all(type(name) is str for _, name in wanted) else None
