"""Tools, calls and results in a chat completions request."""

from collections.abc import Mapping

from shutgate.known_items import KnownItem
from shutgate.llm.call_ids import ProviderIds
from shutgate.llm.findings import nested, objects_in
from shutgate.llm.tool_format import (
    History,
    ToolFormat,
    ToolName,
    ToolResult,
    ToolSelection,
    check_choice,
    drop_tool_fields,
    no_tool_left,
    remove_from_list,
    rewrite_list,
)
from shutgate.policy.values import Json

_ANY_TOOL = ("required", "any")  # the second is Mistral's word


class ChatTools(ToolFormat):
    def stored_conversation_fields(self) -> tuple[str, ...]:
        return ()

    def read_history(self, body: dict[str, Json]) -> History:
        history = History(calls_have_ids=not body.get("functions"))
        for message in objects_in(body.get("messages")):
            role, content = message.get("role"), message.get("content")
            if role == "tool":
                history.add_result(message.get("tool_call_id"), content)
            elif role == "function":
                history.results.append(ToolResult(None, content, name=ToolName.of(message.get("name"))))
            elif role == "assistant":
                for call in objects_in(message.get("tool_calls")):
                    history.add_call(call.get("id"), _name(call))
                history.add_text(message)
        return history

    def remove_tools(self, body: dict[str, Json], selection: ToolSelection) -> None:
        choice = body.get("tool_choice")

        def offered_function(function: dict[str, Json]) -> dict[str, Json] | None:
            return selection.offered(ToolName.of(function.get("name")), function, "parameters")

        def offered_tool(tool: dict[str, Json]) -> dict[str, Json] | None:
            if tool.get("type") not in (None, "function", "custom"):
                return tool
            key = _inner_key(tool)
            function = offered_function(tool[key] if type(tool.get(key)) is dict else {})
            return None if function is None else {**tool, key: function}

        no_tools = rewrite_list(body, "tools", offered_tool)
        no_functions = rewrite_list(body, "functions", offered_function)
        if not selection.removed:
            return
        if type(body.get("function_call")) is dict:
            check_choice(ToolName.of(body["function_call"].get("name")), selection.removed)
        if type(nested(choice, "allowed_tools")) is dict:
            _narrow_choice(body, selection.removed)
        elif type(choice) is dict:
            check_choice(_name(choice), selection.removed)
        if no_tools:
            drop_tool_fields(body, ("tools", "tool_choice", "parallel_tool_calls"), choice in _ANY_TOOL)
        if no_functions:
            drop_tool_fields(body, ("functions", "function_call"), is_required=False)

    def restore_items(self, body: dict[str, Json], known: Mapping[str, KnownItem]) -> None:
        """A refusal is ordinary text in this API."""

    def restore_ids(self, body: dict[str, Json], provider_ids: ProviderIds) -> None:
        def restored(message: dict[str, Json]) -> dict[str, Json]:
            message = provider_ids.in_fields(message, "tool_call_id")
            rewrite_list(message, "tool_calls", lambda call: provider_ids.in_fields(call, "id"))
            return provider_ids.in_text(message)

        rewrite_list(body, "messages", restored)


def requires_call(body: dict[str, Json]) -> bool:
    """Whether the model must call one of the caller's tools."""
    choice = body.get("tool_choice")
    if type(choice) is dict:
        return bool(nested(choice, "allowed_tools", "mode") != "auto")
    return choice in _ANY_TOOL


def _inner_key(holder: dict[str, Json]) -> str:
    """A tool, a call and a choice all keep the name under `function` or `custom`."""
    return "custom" if holder.get("type") == "custom" else "function"


def _name(holder: dict[str, Json]) -> ToolName:
    return ToolName.of(nested(holder, _inner_key(holder), "name"))


def _narrow_choice(body: dict[str, Json], removed: set[ToolName]) -> None:
    allowed = dict(body["tool_choice"]["allowed_tools"])
    if not remove_from_list(allowed, "tools", lambda tool: _name(tool) not in removed):
        body["tool_choice"] = {**body["tool_choice"], "allowed_tools": allowed}
    elif allowed.get("mode") == "required":
        raise no_tool_left()
    else:
        body["tool_choice"] = "none"
