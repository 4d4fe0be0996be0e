"""Tool calls in a reply of the Messages API, whole or streamed."""

from shutgate.llm.apis.messages_tools import requires_call
from shutgate.llm.findings import names, nested
from shutgate.llm.json_in_text import JsonInText
from shutgate.llm.reply_filter import (
    COPIES_DISAGREE,
    REPORT_FIELD,
    UNFINISHED,
    ProposedCall,
    ReplyFilter,
    StreamedText,
    as_object,
    as_objects,
    out_of_order,
    typed_event,
    unknown_item,
)
from shutgate.llm.tool_format import ToolName
from shutgate.policy.values import Json

_RUN_BY_PROVIDER = ("server_tool_use", "mcp_tool_use")
# The blocks that ask the caller to run nothing.
_OTHER_BLOCKS = names(
    """advisor_tool_result bash_code_execution_tool_result code_execution_tool_result compaction container_upload
    fallback mcp_tool_listing mcp_tool_result mcp_tool_use redacted_thinking server_tool_use text
    text_editor_code_execution_tool_result thinking tool_search_tool_result web_fetch_tool_result
    web_search_tool_result"""
)
_FINISHED = ("tool_use", "end_turn", "stop_sequence", "pause_turn")


class _ToolUse(ProposedCall):
    def __init__(self, block: dict[str, Json], index: int) -> None:
        super().__init__(block.get("id"), ToolName.of(block.get("name"), block.get("toolset_name")))
        self.index = index
        self.text = StreamedText()
        self.is_open = False  # its deltas are still coming
        self._block = block

    def complete(self) -> None:
        """The input may be in the block as it starts, in its deltas, or in both."""
        given, text = self._block.get("input"), self.text.whole()
        if self.is_open:
            self.reject(UNFINISHED)
        self.read_arguments(text or ({} if given is None else given))
        if text and given and given != self.args:
            self.reject(COPIES_DISAGREE)

    def written(self) -> dict[str, Json]:
        if self.refusal is not None:
            return {"type": "text", "text": self.refusal}
        return {**self._block, "id": self.id, "input": self.args}

    def events(self) -> list[dict[str, Json]]:
        if self.refusal is not None:
            return _text_events(self.index, self.refusal)
        delta = {"type": "input_json_delta", "partial_json": self.arguments_text()}
        return _block_events(self.index, {**self.written(), "input": {}}, delta)


class MessagesFilter(ReplyFilter):
    """From the first call on, a stream's events are held in their order, since clients count blocks as they come."""

    def __init__(self, request_body: dict[str, Json]) -> None:
        super().__init__(request_body)
        self._message: dict[str, Json] | None = None  # the whole reply, or that of `message_start`
        self._blocks: list[_ToolUse | str] = []  # by index: a call, or the type of another block
        self._held: list[_ToolUse | dict[str, Json]] = []
        self._stop_reason: Json = None
        self._lost_a_block = False
        self.is_call_required = requires_call(request_body)
        self._json_in_text = JsonInText(self.calls, self.is_call_required)

    def read_whole(self, reply: dict[str, Json]) -> None:
        self._read_message(reply)
        self.end_stream()

    def write_whole(self, report: Json) -> dict[str, Json]:
        message = self._written_message(report)
        if self.added_text:
            kinds = [block["type"] for block in message["content"]]
            message["content"].insert([*kinds, "text"].index("text"), {"type": "text", "text": self.added_text})
        return message

    def _written_message(self, report: Json) -> dict[str, Json]:
        assert self._message is not None
        content = []
        for given, block in zip(self._message.get("content") or (), self._blocks, strict=False):
            self._json_in_text.cut(given)
            content.append(block.written() if isinstance(block, _ToolUse) else given)
        stop_reason = self._corrected(self._message.get("stop_reason"))
        return {**self._message, "content": content, "stop_reason": stop_reason, REPORT_FIELD: report}

    def end_stream(self) -> None:
        self._json_in_text.end_reply()
        for call in self.calls:
            if isinstance(call, _ToolUse):
                call.complete()
        self.is_finished = self._stop_reason in _FINISHED and not (self.failed or self._lost_a_block)

    def write_held(self, report: Json) -> bytes:
        if self.failed:
            return b""
        events = []
        added = _text_events(len(self._blocks), self.added_text) if self.added_text else []
        for held in self._held:
            if isinstance(held, _ToolUse):
                events += held.events()
            elif held["type"] == "message_start":
                events.append({**held, "message": self._written_message(report)})
            elif held["type"] == "message_delta":
                delta = {**held["delta"], "stop_reason": self._corrected(held["delta"].get("stop_reason"))}
                events += [*added, {**held, "delta": delta, REPORT_FIELD: report}]
                added = []
            else:
                for holder in _text_holders(held):
                    self._json_in_text.cut_piece(str(held.get("index")), holder, "text")
                events.append(held)
        return b"".join(map(typed_event, events))

    def _read_event(self, event: dict[str, Json]) -> bytes:
        kind = event.get("type")
        if kind == "error" or event.get("error"):
            self.failed = True
            return typed_event({"type": "error", "error": event.get("error")})
        if kind == "ping":
            return typed_event({"type": "ping"})
        if kind == "message_start":
            if self._message is not None or self._blocks:
                raise out_of_order()
            self._read_message(as_object(event.get("message"), "message"))
        elif kind == "content_block_start":
            if self._start_block(event):
                return b""
        elif kind in ("content_block_delta", "content_block_stop"):
            if self._continue_block(event):
                return b""
        elif kind == "message_delta":
            stop_reason = as_object(event.get("delta"), "delta").get("stop_reason")
            if stop_reason and self._stop_reason in (None, *_FINISHED):
                self._stop_reason = stop_reason
        elif kind != "message_stop":
            return b""  # nobody knows what a client would make of an unknown event
        if self.is_call_required:
            self._json_in_text.search(holder.get("text") for holder in _text_holders(event))
        if not self.calls:
            return typed_event(event)
        self._count_held(event)
        self._held.append(event)
        return b""

    def _read_message(self, message: dict[str, Json]) -> None:
        self._message, self._stop_reason = message, message.get("stop_reason")
        for block in as_objects(message.get("content"), "content"):
            self._add_block(block)
            self._json_in_text.search([block.get("text")])
        left_out = as_objects(message.get("incomplete_content"), "incomplete_content")
        for block in left_out:
            if block.get("type") == "tool_use":
                self._add_call(ProposedCall(block.get("id"), ToolName.of(block.get("name")))).reject(UNFINISHED)
        if left_out:
            message["incomplete_content"] = [block for block in left_out if block.get("type") != "tool_use"]

    def _add_block(self, block: dict[str, Json]) -> _ToolUse | None:
        kind = block.get("type")
        if kind == "tool_use":
            self._count_held(block)
            call = _ToolUse(block, len(self._blocks))
            self._add_call(call)
            self._blocks.append(call)
            return call
        if type(kind) is not str or kind not in _OTHER_BLOCKS:
            raise unknown_item(kind)
        self._blocks.append(kind)
        return None

    def _start_block(self, event: dict[str, Json]) -> bool:
        """Returns whether the block is a call."""
        if type(event.get("index")) is not int or event["index"] != len(self._blocks):
            raise out_of_order()
        call = self._add_block(as_object(event.get("content_block"), "content block"))
        if call is None:
            return False
        if self._stop_reason is not None:
            raise out_of_order()
        call.is_open = True
        self._held.append(call)
        return True

    def _continue_block(self, event: dict[str, Json]) -> bool:
        """Returns whether the block is a call."""
        index = event.get("index")
        if type(index) is not int or not 0 <= index < len(self._blocks):
            raise out_of_order()
        block, is_input = self._blocks[index], nested(event, "delta", "type") == "input_json_delta"
        if event.get("incomplete"):  # the block is left out of the reply, and the next one takes its index
            self._lost_a_block = True
            del self._blocks[index]
        if not isinstance(block, _ToolUse):
            if is_input and block not in _RUN_BY_PROVIDER:
                raise out_of_order()
            return False
        piece = nested(event, "delta", "partial_json")
        if event["type"] == "content_block_stop":
            block.is_open = False
        elif block.is_open and is_input and type(piece) is str:
            self._count_text(piece)
            block.text.add(piece)
        else:
            block.reject(COPIES_DISAGREE)
        return True

    def _corrected(self, stop_reason: Json) -> Json:
        if stop_reason == "tool_use" and all(call.refusal is not None for call in self.calls):
            return "end_turn"
        return stop_reason


def _block_events(index: int, empty: dict[str, Json], delta: dict[str, Json]) -> list[dict[str, Json]]:
    return [
        {"type": "content_block_start", "index": index, "content_block": empty},
        {"type": "content_block_delta", "index": index, "delta": delta},
        {"type": "content_block_stop", "index": index},
    ]


def _text_events(index: int, text: str) -> list[dict[str, Json]]:
    return _block_events(index, {"type": "text", "text": ""}, {"type": "text_delta", "text": text})


def _text_holders(event: dict[str, Json]) -> list[dict[str, Json]]:
    """The objects in an event that may have a piece of a block's `text`."""
    return [event[name] for name in ("content_block", "delta") if type(event.get(name)) is dict]
