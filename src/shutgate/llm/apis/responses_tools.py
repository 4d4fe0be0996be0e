"""Tools, calls and results in a Responses request."""

from collections.abc import Mapping

from shutgate.known_items import KnownItem
from shutgate.llm.call_ids import ProviderIds
from shutgate.llm.findings import RequestRefused, nested, objects_in
from shutgate.llm.reply_filter import REFUSAL_ID_PREFIX
from shutgate.llm.tool_format import (
    History,
    ToolFormat,
    ToolName,
    ToolSelection,
    check_choice,
    drop_tool_fields,
    no_tool_left,
    remove_from_list,
    rewrite_list,
)
from shutgate.policy.values import Json

NAMED_CALLS = ("function_call", "custom_tool_call")
# The other items that ask the caller to act, each with the name that it is judged under.
PREDEFINED_CALLS = {
    "apply_patch_call": "apply_patch",
    "computer_call": "computer",
    "local_shell_call": "local_shell",
    "mcp_approval_request": "mcp_approval_request",
    "shell_call": "shell",
    "tool_search_call": "tool_search",
}
_RESULTS = (
    *("function_call_output", "custom_tool_call_output", "apply_patch_call_output", "computer_call_output"),
    *("local_shell_call_output", "shell_call_output"),
)
# The items that hold a call which the provider has run, each with the types of the tools that make it.
_PROVIDER_CALLS = {
    "code_interpreter_call": ("code_interpreter",),
    "file_search_call": ("file_search",),
    "image_generation_call": ("image_generation",),
    "mcp_call": ("mcp",),
    "web_search_call": ("web_search", "web_search_preview"),
}
_ANSWERED_ID_FIELDS = ("call_id", "approval_request_id")


def call_name(item: dict[str, Json]) -> ToolName | None:
    """The tool that an item calls, or None if it is no call."""
    kind = item.get("type")
    if kind in NAMED_CALLS:
        return ToolName.of(item.get("name"), item.get("namespace"))
    return ToolName(PREDEFINED_CALLS[kind]) if type(kind) is str and kind in PREDEFINED_CALLS else None


def is_hosted_shell(tool: dict[str, Json]) -> bool:
    return tool.get("type") == "shell" and _is_in_container(tool)


def _is_in_container(holder: dict[str, Json]) -> bool:
    return str(nested(holder, "environment", "type")).startswith("container")


def _provider_tools_of(item: dict[str, Json]) -> tuple[str, ...]:
    """The types of the provider's tools that may have made an item."""
    kind = item.get("type")
    if kind == "shell_call" and _is_in_container(item):
        return ("shell",)
    return _PROVIDER_CALLS.get(kind, ()) if type(kind) is str else ()


def requires_call(body: dict[str, Json]) -> bool:
    """Whether the model must call one of the caller's tools. After one of the provider's, it may answer in text."""
    choice = body.get("tool_choice")
    if choice == "required":
        return all(map(_is_run_by_caller, objects_in(body.get("tools"))))
    if nested(choice, "type") == "allowed_tools":
        allowed = objects_in(nested(choice, "tools"))
        return nested(choice, "mode") == "required" and all(map(_is_run_by_caller, allowed))
    return nested(choice, "type") in ("function", "custom")


def _is_run_by_caller(tool: dict[str, Json]) -> bool:
    return tool.get("type") == "namespace" or _declared_name(tool) is not None


class ResponsesTools(ToolFormat):
    def stored_conversation_fields(self) -> tuple[str, ...]:
        return ("previous_response_id", "conversation", "background")

    def read_history(self, body: dict[str, Json]) -> History:
        history = History()
        for item in objects_in(body.get("input")):
            history.add_text(item)
            name = call_name(item)
            if type(item.get("id")) is str:
                history.ids.append(item["id"])
            for kind in _provider_tools_of(item):
                history.add_provider_call(kind, item.get("server_label"))
            if name is not None:
                history.add_call(item.get("call_id"), name)
            elif item.get("type") in _RESULTS:
                history.add_result(item.get("call_id") or item.get("id"), _value(item.get("output")), _ok(item))
            else:  # such as the answer to a tool search, or to a request for approval
                history.ids += [item[field] for field in _ANSWERED_ID_FIELDS if type(item.get(field)) is str]
        return history

    def remove_tools(self, body: dict[str, Json], selection: ToolSelection) -> None:
        had_tools = bool(body.get("tools"))
        if type(body.get("tools")) is list:
            body["tools"] = _kept_tools(body["tools"], selection)
        if type(body.get("input")) is list:  # a conversation can declare tools as it goes
            items = [_with_kept_tools(item, selection) for item in body["input"]]
            body["input"] = [item for item in items if not _declares_nothing(item)]
        if selection.was_declared(ToolName("shell")) and any(map(is_hosted_shell, objects_in(body.get("tools")))):
            detail = "The request declares two shells, the provider's and its own, whose calls cannot be told apart."
            raise RequestRefused("field_not_allowed", detail)
        if not selection.removed:
            return
        choice = body.get("tool_choice")
        if nested(choice, "type") == "allowed_tools":
            _narrow_choice(body, selection.removed)
        elif type(choice) is dict:
            check_choice(_declared_name(choice) or ToolName(""), selection.removed)
        if had_tools and not body["tools"]:
            drop_tool_fields(body, ("tools", "tool_choice", "parallel_tool_calls"), choice == "required")

    def restore_items(self, body: dict[str, Json], known: Mapping[str, KnownItem]) -> None:
        """The provider never stored a refusal, so that is sent as plain text.

        It also rejects reasoning that is not followed by the item that came with it. So the reasoning before a refusal
        moves on to a call that was released beside it, or is left out.
        """
        if type(body.get("input")) is not list:
            return
        restored: list[Json] = []
        reasoning: list[Json] = []  # the reasoning items that have not been placed yet
        follows_refusal = False
        for item in body["input"]:
            kind = _kind(item, known)
            if kind == "refusal":
                restored.append(_plain_refusal(item, known))
                follows_refusal = True
                continue
            if follows_refusal and kind != "call":
                reasoning = []
            follows_refusal = False
            if kind == "reasoning":
                reasoning.append(item)
            else:
                restored += [*reasoning, item]
                reasoning = []
        body["input"] = restored if follows_refusal else restored + reasoning

    def restore_ids(self, body: dict[str, Json], provider_ids: ProviderIds) -> None:
        def restored(item: dict[str, Json]) -> dict[str, Json]:
            return provider_ids.in_text(provider_ids.in_fields(item, "id", *_ANSWERED_ID_FIELDS))

        rewrite_list(body, "input", restored)


def _ok(result: dict[str, Json]) -> bool | None:
    """Only a patch's result and a shell's say how they ended."""
    if result["type"] == "apply_patch_call_output":
        return result.get("status") == "completed"
    if result["type"] == "shell_call_output":
        codes = [nested(command, "outcome", "exit_code") for command in objects_in(result.get("output"))]
        return bool(codes) and all(code == 0 for code in codes)
    return None


def _value(output: Json) -> Json:
    """Parts of text are given the type that the other APIs give them."""
    if type(output) is not list:
        return output
    return [{**part, "type": "text"} if nested(part, "type") == "input_text" else part for part in output]


def _declared_name(tool: dict[str, Json], namespace: Json = None) -> ToolName | None:
    """None for a tool that the provider runs."""
    kind = tool.get("type")
    if kind in (None, "function", "custom"):
        return ToolName.of(tool.get("name"), namespace or tool.get("namespace"))
    if kind in ("computer", "computer_use", "computer_use_preview"):
        return ToolName("computer")
    is_local = kind in ("apply_patch", "local_shell") or (kind == "shell" and not is_hosted_shell(tool))
    if is_local or (kind == "tool_search" and tool.get("execution") == "client"):
        return ToolName(str(kind))
    return None


def _kept_tools(tools: list[Json], selection: ToolSelection, namespace: Json = None) -> list[Json]:
    kept = []
    for tool in tools:
        if nested(tool, "type") == "namespace" and type(tool.get("tools")) is list:
            members = _kept_tools(tool["tools"], selection, tool.get("name"))
            if members:
                kept.append({**tool, "tools": members})
            continue
        name = _declared_name(tool, namespace) if type(tool) is dict else None
        if name is None:
            kept.append(tool)
            continue
        offered = selection.offered(name, tool, "parameters")
        if offered is not None:
            kept.append(offered)
    return kept


def _with_kept_tools(item: Json, selection: ToolSelection) -> Json:
    if nested(item, "type") in ("additional_tools", "tool_search_output") and type(item.get("tools")) is list:
        return {**item, "tools": _kept_tools(item["tools"], selection)}
    return item


def _declares_nothing(item: Json) -> bool:
    return nested(item, "type") == "additional_tools" and not item.get("tools")


def _narrow_choice(body: dict[str, Json], removed: set[ToolName]) -> None:
    choice = dict(body["tool_choice"])
    if not remove_from_list(choice, "tools", lambda tool: _declared_name(tool) not in removed):
        body["tool_choice"] = choice
    elif choice.get("mode") == "required":
        raise no_tool_left()
    else:
        body["tool_choice"] = "none"


def _is_reference(item: dict[str, Json]) -> bool:
    kind = item.get("type")
    return kind == "item_reference" or (kind is None and "id" in item and "role" not in item)


def _kind(item: Json, known: Mapping[str, KnownItem]) -> str:
    if type(item) is not dict:
        return "other"
    item_id = item.get("id")
    if _is_reference(item):
        if type(item_id) is not str or item_id not in known:
            detail = "An `item_reference` names an item that the gate has not passed to this caller in the last 30 days"
            raise RequestRefused("field_not_allowed", f"{detail}; send the item itself.")
        return known[item_id].kind
    if type(item_id) is str and item_id.startswith(REFUSAL_ID_PREFIX):
        return "refusal"
    if item.get("type") == "reasoning":
        return "reasoning"
    return "other" if call_name(item) is None else "call"


def _plain_refusal(item: dict[str, Json], known: Mapping[str, KnownItem]) -> dict[str, Json]:
    if _is_reference(item):
        text = known[item["id"]].text
    elif type(item.get("content")) is str:
        text = item["content"]
    else:
        text = "".join(str(part.get("text", "")) for part in objects_in(item.get("content")))
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
