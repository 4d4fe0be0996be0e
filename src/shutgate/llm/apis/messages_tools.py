"""Tools, calls and results in a Messages request."""

from collections.abc import Mapping

from shutgate.known_items import KnownItem
from shutgate.llm.call_ids import ProviderIds
from shutgate.llm.findings import nested, objects_in
from shutgate.llm.tool_format import (
    History,
    ToolFormat,
    ToolName,
    ToolSelection,
    check_choice,
    drop_tool_fields,
    remove_from_list,
    rewrite_list,
)
from shutgate.policy.values import Json

PREDEFINED_TOOLS = ("bash_", "browser_toolset_", "computer", "memory_", "text_editor_", "wait_")


class MessagesTools(ToolFormat):
    def stored_conversation_fields(self) -> tuple[str, ...]:
        return ("thread", "resumption")

    def read_history(self, body: dict[str, Json]) -> History:
        history = History()
        for message in objects_in(body.get("messages")):
            history.add_text(message)
            for block in objects_in(message.get("content")):
                if block.get("type") == "tool_use":
                    history.add_call(block.get("id"), ToolName.of(block.get("name"), block.get("toolset_name")))
                elif block.get("type") == "tool_result":
                    is_final = block.get("status") != "running"
                    history.add_result(block.get("tool_use_id"), block.get("content"), _ok(block), is_final)
                elif block.get("type") == "server_tool_use":
                    name = str(block.get("name"))
                    history.add_provider_call("code_execution" if name.endswith("_code_execution") else name)
                elif block.get("type") == "mcp_tool_use":
                    history.add_provider_call("mcp", block.get("server_name"))
        return history

    def remove_tools(self, body: dict[str, Json], selection: ToolSelection) -> None:
        def offered(tool: dict[str, Json]) -> dict[str, Json] | None:
            kind = tool.get("type")
            if not _is_run_by_caller(tool):
                return tool
            if "name" not in tool:  # a toolset, such as `browser_toolset_20260801`, does not list its members
                selection.toolsets.add(str(kind).partition("_toolset_")[0])
                return tool
            return selection.offered(ToolName.of(tool["name"]), tool, "input_schema")

        def offered_block(block: dict[str, Json]) -> dict[str, Json] | None:
            """A conversation can define a tool as it goes, and can refer to one that was defined before."""
            if block.get("type") not in ("tool_addition", "tool_removal"):
                return block
            definition = nested(block, "tool", "definition")
            if type(definition) is not dict:
                return None if ToolName.of(nested(block, "tool", "name")) in selection.removed else block
            definition = offered(definition)
            return None if definition is None else {**block, "tool": {**block["tool"], "definition": definition}}

        declared = body.get("tools")
        no_tools = rewrite_list(body, "tools", offered)
        messages: list[Json] = []
        if type(body.get("messages")) is list:
            messages = [dict(each) if type(each) is dict else each for each in body["messages"]]
            body["messages"] = messages
            remove_from_list(body, "messages", lambda message: not rewrite_list(message, "content", offered_block))
        if not selection.removed:
            return
        for message in messages:
            if type(nested(message, "content")) is list:
                message["content"] = [_without_references(block, selection.removed) for block in message["content"]]
        choice = body.get("tool_choice")
        if nested(choice, "type") == "tool":
            check_choice(ToolName.of(nested(choice, "name")), selection.removed)
        if no_tools:
            drop_tool_fields(body, ("tools", "tool_choice"), nested(choice, "type") == "any")
        elif type(declared) is list and declared:
            _keep_cache_mark(declared, body["tools"])

    def restore_items(self, body: dict[str, Json], known: Mapping[str, KnownItem]) -> None:
        """A refusal is ordinary text in this API."""

    def restore_ids(self, body: dict[str, Json], provider_ids: ProviderIds) -> None:
        def restored(message: dict[str, Json]) -> dict[str, Json]:
            message = dict(message)
            rewrite_list(message, "content", lambda block: provider_ids.in_fields(block, "id", "tool_use_id"))
            return provider_ids.in_text(message)

        rewrite_list(body, "messages", restored)


def requires_call(body: dict[str, Json]) -> bool:
    """Whether the model must call one of the caller's tools. After one of the provider's, it may answer in text."""
    choice, tools = body.get("tool_choice"), objects_in(body.get("tools"))
    if nested(choice, "type") == "tool":
        return all(_is_run_by_caller(tool) for tool in tools if tool.get("name") == nested(choice, "name"))
    return nested(choice, "type") == "any" and all(map(_is_run_by_caller, tools))


def _ok(result: dict[str, Json]) -> bool | None:
    """Several frameworks never set `is_error`, so a result without it may be a failure."""
    if result.get("is_error") or result.get("status") not in (None, "completed"):
        return False
    return True if result.get("is_error") is False or result.get("status") == "completed" else None


def _is_run_by_caller(tool: dict[str, Json]) -> bool:
    kind = tool.get("type")
    return kind in (None, "custom") or str(kind).startswith(PREDEFINED_TOOLS)


def _without_references(block: Json, removed: set[ToolName]) -> Json:
    """A client's own tool search may have found a tool that was taken out, and the provider would reject that."""
    if nested(block, "type") != "tool_result" or type(block.get("content")) is not list:
        return block
    kept = [
        part
        for part in block["content"]
        if nested(part, "type") != "tool_reference" or ToolName.of(part.get("tool_name")) not in removed
    ]
    if len(kept) == len(block["content"]):
        return block
    return {**block, "content": kept or "The tools that were found are not granted to this caller."}


def _keep_cache_mark(declared: list[Json], kept: list[Json]) -> None:
    """A `cache_control` on the last tool has them all cached, so it moves to whichever is now the last."""
    mark = nested(declared[-1], "cache_control")
    if mark is not None and type(kept[-1]) is dict and not kept[-1].get("defer_loading"):
        kept[-1] = {"cache_control": mark, **kept[-1]}
