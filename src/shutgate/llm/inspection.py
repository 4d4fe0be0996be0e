"""Goes through a request's fields, tools and content, and notes what it finds."""

from shutgate.llm.apis.base import ModelApi
from shutgate.llm.findings import (
    PREDEFINED_TOOL_TOKENS,
    TOOL_USE_TOKENS,
    RequestFindings,
    RequestRefused,
    ToolKind,
    are_objects,
    names,
    nested,
    objects_in,
)
from shutgate.policy.provider_tools import TOOL_FIELDS
from shutgate.policy.values import Json

# The tables below hold for every API, because many servers take one vendor's fields in another's requests.

# These fields pass only with a value that asks for nothing special.
_PLAIN_VALUES: dict[str, tuple[object, ...]] = {
    "background": (False,),
    "modalities": (["text"],),
    "service_tier": ("auto", "default", "flex", "standard_only"),
    "speed": ("standard",),
    "store": (False,),
}
# With any other value, these are billed at rates that the published price does not give.
_REPRICING_FIELDS = names("audio fallbacks inference_geo modalities models service_tier speed")
# These bring in input that the request does not show.
_HIDDEN_INPUT_FIELDS = names("conversation mcp_servers previous_response_id prompt resumption thread")
# These have the provider run tools that it bills by the use or by the hour.
_FEE_FIELDS = names("container plugins search_parameters web_search_options")
_COSTLY_FIELDS = _REPRICING_FIELDS | _HIDDEN_INPUT_FIELDS | _FEE_FIELDS
# In a part of a conversation, these may declare tools.
_TOOL_HOLDING_FIELDS = names("add definition replace tool tool_changes tools")
_CONTAINERS = (list, dict)


def inspect_request(api: ModelApi, body: dict[str, Json], findings: RequestFindings) -> None:
    """Removes from `body` the fields that are not to be sent. Raises RequestRefused if it is malformed."""
    _inspect_fields(api, body, findings)
    if body.get("tools") is not None:
        _inspect_tools(api, body["tools"], findings, pinned="tools" in findings.route.set_fields)
    for name in (api.prompt_field, "system", "instructions"):
        if name in body:
            _inspect_content(api, body[name], findings)


def _inspect_fields(api: ModelApi, body: dict[str, Json], findings: RequestFindings) -> None:
    route = findings.route
    for name in sorted(body.keys() - api.fields):
        if name in route.allow_fields or name in route.set_fields or body[name] in _PLAIN_VALUES.get(name, ()):
            continue
        if body[name] is None or name in api.dropped_fields:
            del body[name]
        else:
            findings.require_permission(name)
    for name in sorted(body.keys() & _COSTLY_FIELDS):
        if body[name] is None or body[name] in _PLAIN_VALUES.get(name, ()):
            continue
        if name in _REPRICING_FIELDS:
            findings.repricing = f"`{name}`"
        elif name in _FEE_FIELDS:
            findings.unbounded[name] = None
        else:
            findings.hidden_input = f"`{name}`"
    if body.get("mcp_servers"):
        findings.hosted_tools["mcp_servers"] = None
    for name, kind in TOOL_FIELDS.items():
        if name == "mcp_servers":
            for server in objects_in(body.get(name)):
                findings.add_provider_tool(kind, server.get("name"))
        elif body.get(name) not in (None, []):
            findings.add_provider_tool(kind)


def _inspect_tools(api: ModelApi, tools: Json, findings: RequestFindings, pinned: bool = False) -> None:
    if type(tools) is not list or not are_objects(tools):
        raise RequestRefused("invalid_request", "`tools` must be a list of objects.")
    if tools:
        findings.added_tokens += TOOL_USE_TOKENS
    for tool in tools:
        kind = api.tool_kind(tool)
        if kind is ToolKind.OWN:
            if type(tool.get("name")) is str:
                findings.named_tools[tool["name"]] = tool
            if tool.get("tools") is not None:  # a namespace
                _inspect_tools(api, tool["tools"], findings, pinned)
            continue
        findings.added_tokens += PREDEFINED_TOOL_TOKENS
        if kind is ToolKind.PREDEFINED:
            continue
        name = f"tools.{tool.get('type')}"
        findings.add_provider_tool(str(tool.get("type")), tool.get("server_label") or tool.get("mcp_server_name"))
        if not pinned:
            findings.require_permission(name)
        if kind is ToolKind.HOSTED:
            findings.hosted_tools[name] = None
            findings.hidden_input = "a provider-run tool"
        else:
            findings.unbounded[name] = None


def _inspect_content(api: ModelApi, content: Json, findings: RequestFindings) -> None:
    for part in objects_in(content):
        if type(part.get("type")) in (str, type(None)):
            api.inspect_part(part, findings)
        else:
            findings.add_unknown_content()
        if not _TOOL_HOLDING_FIELDS.isdisjoint(part):
            _inspect_inline_tools(api, part, findings)
        of_source = nested(part, "source", "content") if "source" in part else None
        for inner in (part.get("content"), part.get("output"), of_source):
            if type(inner) in _CONTAINERS:
                _inspect_content(api, inner, findings)


def _inspect_inline_tools(api: ModelApi, holder: dict[str, Json], findings: RequestFindings) -> None:
    """A conversation can declare tools as it goes. They are looked for in every kind of part, known or not."""
    for name, value in holder.items():
        if name == "tools" and type(value) is not dict and value is not None:
            _inspect_tools(api, value, findings)
        elif name == "definition" and type(value) is dict:
            _inspect_tools(api, [value], findings)
        elif name != "definition" and name in _TOOL_HOLDING_FIELDS:
            for inner in objects_in(value):
                _inspect_inline_tools(api, inner, findings)
