"""Tool calls in a reply of the Responses API, whole or streamed. A stream gives each call up to five times."""

from shutgate.llm.apis.responses_tools import call_name, is_hosted_shell, requires_call
from shutgate.llm.findings import names, nested, objects_in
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
    new_refusal_id,
    out_of_order,
    typed_event,
    unknown_item,
)
from shutgate.policy.values import Json

FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")

# The items that ask the caller to run nothing.
_OTHER_ITEMS = names(
    """additional_tools apply_patch_call_output clock_call clock_call_output code_interpreter_call compaction
    computer_call_output configuration_update current_time_reminder custom_tool_call_output file_search_call
    function_call_output image_generation_call local_shell_call_output mcp_approval_response mcp_call mcp_list_tools
    message program program_output reasoning reasoning_deadline shell_call_output tool_search_output
    video_metadata_call_output video_read_call_output web_search_call"""
)
_TEXT_DELTA = "response.output_text.delta"
_RUN_BY_EITHER_SIDE = ("tool_search_call", "video_metadata_call", "video_read_call")
# For a call that has a name: the field with its input, and the start of the names of the events that stream it.
_INPUTS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
_INPUT_EVENTS = {f"{start}.{end}": name for name, start in _INPUTS.values() for end in ("delta", "done")}
# The middle parts of the names of the events that add to other items, as in `response.output_text.delta`.
_OTHER_EVENTS = names(
    """audio code_interpreter_call code_interpreter_call_code compaction content_part file_search_call
    image_generation_call mcp_call mcp_call_arguments mcp_list_tools output_text reasoning reasoning_summary_part
    reasoning_summary_text reasoning_text refusal shell_call_output_content web_search_call"""
)


class _ItemCall(ProposedCall):
    """One call, with every copy of it that the reply has given."""

    def __init__(self, item: dict[str, Json], output_index: Json) -> None:
        super().__init__(item.get("call_id"), call_name(item))
        self.output_index = output_index
        self.refusal_id = new_refusal_id()
        self.item = item  # the latest copy
        self.is_done = False
        self.is_in_output = False  # whether the final response has it
        self.deltas = StreamedText()
        self.inputs: list[Json] = []  # its arguments or its free text, as each `done` event gave them

    def add_copy(self, item: dict[str, Json], is_done: bool) -> None:
        if (item["type"], call_name(item)) != (self.item["type"], self.name) or (self.is_done and not is_done):
            self.reject(COPIES_DISAGREE)
        if is_done:
            self.inputs.append(_input_of(item))
        self.item, self.is_done = item, is_done

    def complete(self) -> None:
        item = self.item
        self.item_id = item["id"] if type(item.get("id")) is str else None
        if not self.is_done or item.get("status") == "incomplete":
            self.reject(UNFINISHED)
        given = _input_of(item)
        if item["type"] == "custom_tool_call":
            self.read_free_text(given)
        else:
            self.read_arguments(given)
        copies = [*self.inputs, self.deltas.whole() or given]
        if not self.problem and not all(self._agrees(copy, given) for copy in copies):
            self.reject(COPIES_DISAGREE)

    def written(self) -> dict[str, Json]:
        if self.refusal is not None:
            return _message(self.refusal_id, self.refusal)
        item = dict(self.item)
        if item["type"] == "function_call":
            item["arguments"] = self.arguments_text()
        if self.item_id is not None:
            item["id"] = self.item_id
        if item["type"] != "mcp_approval_request":  # which is answered by the id of its item
            item["call_id"] = self.id
        return item

    def events(self) -> list[dict[str, Json]]:
        item = self.written()
        if self.refusal is not None:
            return _message_events(item, self.output_index)
        started, between = dict(item), []
        if item["type"] in _INPUTS:
            name, start = _INPUTS[item["type"]]
            started[name] = ""
            between = [
                {"type": f"{start}.delta", "delta": item[name]},
                {"type": f"{start}.done", "name": item["name"], name: item[name]},
            ]
        return _item_events(started, between, item, self.output_index)

    def _agrees(self, copy: Json, given: Json) -> bool:
        """Two texts of a function's arguments may differ in their spacing."""
        if copy == given or self.item["type"] != "function_call":
            return bool(copy == given)
        other = ProposedCall()
        other.read_arguments(copy)
        return other.problem is None and other.args == self.args


def _message(item_id: str | None, text: str) -> dict[str, Json]:
    """A message in the gate's own words."""
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    return {"id": item_id, "type": "message", "role": "assistant", "status": "completed", "content": [part]}


def _message_events(message: dict[str, Json], output_index: Json) -> list[dict[str, Json]]:
    part = message["content"][0]
    between = [
        {"type": "response.content_part.added", "content_index": 0, "part": {**part, "text": ""}},
        {"type": "response.output_text.delta", "content_index": 0, "delta": part["text"], "logprobs": []},
        {"type": "response.output_text.done", "content_index": 0, "text": part["text"], "logprobs": []},
        {"type": "response.content_part.done", "content_index": 0, "part": part},
    ]
    return _item_events({**message, "content": []}, between, message, output_index)


def _item_events(
    started: dict[str, Json], between: list[dict[str, Json]], done: dict[str, Json], output_index: Json
) -> list[dict[str, Json]]:
    if "status" in started:
        started = {**started, "status": "in_progress"}
    place = {"output_index": output_index}
    return [
        {"type": "response.output_item.added", **place, "item": started},
        *({**event, **place, "item_id": done.get("id") or done.get("call_id")} for event in between),
        {"type": "response.output_item.done", **place, "item": done},
    ]


def _input_of(item: dict[str, Json]) -> Json:
    """What is judged of a call. For a predefined tool, the names are those that the OpenAI Agents adapter uses."""
    kind = item["type"]
    if kind in _INPUTS:
        return item.get(_INPUTS[kind][0])
    if kind == "tool_search_call":
        return item.get("arguments")
    if kind == "mcp_approval_request":
        return {name: item.get(name) for name in ("server_label", "name", "arguments")}
    if kind == "computer_call":
        return {name: item[name] for name in ("action", "actions") if item.get(name) is not None}
    if kind == "apply_patch_call":
        return {"diff": None, "move_to": None, **as_object(item.get("operation"), "patch")}
    action = as_object(item.get("action"), "shell action")
    defaults = {"user": None, "working_directory": None} if kind == "local_shell_call" else {}
    return defaults | {k: v for k, v in action.items() if k not in ("type", "timeout_ms", "max_output_length")}


class ResponsesFilter(ReplyFilter):
    """From the first call on, a stream's events are held in their order, since clients count items as they come."""

    def __init__(self, request_body: dict[str, Json]) -> None:
        super().__init__(request_body)
        shells = [tool for tool in objects_in(request_body.get("tools")) if tool.get("type") == "shell"]
        self._shell_is_hosted = bool(shells) and all(map(is_hosted_shell, shells))
        self._by_id: dict[str, _ItemCall] = {}
        self._by_index: dict[int, _ItemCall] = {}
        self._held: list[_ItemCall | dict[str, Json]] = []
        self._output: list[_ItemCall | dict[str, Json]] = []
        self._response: dict[str, Json] | None = None
        self._final_event: dict[str, Json] | None = None
        self._sequence_number = -1  # of the latest event that was passed on
        self.added_text_id = new_refusal_id()
        self.is_call_required = requires_call(request_body)
        self._json_in_text = JsonInText(self.calls, self.is_call_required)

    def read_whole(self, reply: dict[str, Json]) -> None:
        self._read_response(reply)
        self.end_stream()

    def write_whole(self, report: Json) -> dict[str, Json]:
        response = self._written_response(report)
        if self.added_text:
            response["output"].insert(0, _message(self.added_text_id, self.added_text))
        return response

    def _written_response(self, report: Json) -> dict[str, Json]:
        assert self._response is not None
        if not self.calls:
            return self._response
        for item in objects_in(self._response.get("output")):
            for part in _parts_of_message(item):
                self._json_in_text.cut(part)
        output = [each.written() if isinstance(each, _ItemCall) else each for each in self._output]
        return {**self._response, "output": output, REPORT_FIELD: report}

    def end_stream(self) -> None:
        self._json_in_text.end_reply()
        for call in self._held:
            if isinstance(call, _ItemCall):
                # Some servers leave the final output empty, having streamed it all.
                if self._output and not call.is_in_output:
                    call.reject(COPIES_DISAGREE)
                call.complete()
        ending = nested(self._final_event, "type")
        has_ended = self._response is not None and ending in (None, "response.completed", "response.done")
        self.is_finished = has_ended and not self.failed and nested(self._response, "status") in (None, "completed")

    def write_held(self, report: Json) -> bytes:
        if self._final_event is None:
            return b""
        events = []
        for held in self._held:
            if isinstance(held, _ItemCall):
                events += held.events()
            else:
                self._cut_text(held)
                events.append(held)
        response = self._written_response(report)
        if self.added_text:
            message = _message(self.added_text_id, self.added_text)
            indexes = [event["output_index"] for event in events if type(event.get("output_index")) is int]
            events += _message_events(message, max(indexes, default=-1) + 1)
            if response["output"]:  # an empty one tells the client to go by the events
                response["output"].append(message)
        events.append({**self._final_event, "response": response})
        if self.calls:
            for number, event in enumerate(events, self._sequence_number + 1):
                event["sequence_number"] = number
        return b"".join(map(typed_event, events))

    def _read_event(self, event: dict[str, Json]) -> bytes:
        kind = event.get("type")
        if kind == "error" or event.get("error"):
            self.failed = True
            kept = {name: event[name] for name in event.keys() - {"item", "response"}}
            return typed_event({**kept, "type": "error"})
        if type(kind) is not str or not kind.isprintable():
            return b""
        if kind in FINAL_EVENTS:
            self._read_response(as_object(event.get("response"), "response"))
            self._final_event = event
            return b""
        if kind in _INPUT_EVENTS:
            self._add_input(event)
            return b""
        if kind in ("response.created", "response.queued", "response.in_progress"):
            event["response"] = {**as_object(event.get("response"), "response"), "output": []}
        elif kind in ("response.output_item.added", "response.output_item.done"):
            if self._read_item(event):
                return b""
        elif not _adds_to_another_item(kind) or "item" in event or "response" in event:
            return b""  # nobody knows what a client would make of an unknown event
        return self._pass_or_hold(event)

    def _cut_text(self, event: dict[str, Json]) -> None:
        if event["type"] == _TEXT_DELTA:
            part = f"{event.get('output_index')} {event.get('content_index')}"
            self._json_in_text.cut_piece(part, event, "delta")
        for holder in _text_holders(event):
            self._json_in_text.cut(holder)

    def _pass_or_hold(self, event: dict[str, Json]) -> bytes:
        if self.is_call_required:
            self._json_in_text.search(holder.get("text") for holder in _text_holders(event))
            if event["type"] == _TEXT_DELTA:
                self._json_in_text.search([event.get("delta")])
        index = event.get("output_index")
        is_earlier = type(index) is int and bool(self._by_index) and index < min(self._by_index)
        if self._json_in_text.is_found or (self.calls and not is_earlier):
            self._count_held(event)
            self._held.append(event)
            return b""
        if type(event.get("sequence_number")) is int:
            self._sequence_number = event["sequence_number"]
        return typed_event(event)

    def _read_item(self, event: dict[str, Json]) -> bool:
        """Returns whether the item is a call."""
        item, index = as_object(event.get("item"), "item"), event.get("output_index")
        if not self._is_call(item):
            return False
        call = self._call_for(item, index)
        call.add_copy(item, is_done=event["type"] == "response.output_item.done")
        if type(index) is int:
            self._by_index[index] = call
        return True

    def _add_input(self, event: dict[str, Json]) -> None:
        index, item_id = event.get("output_index"), event.get("item_id")
        call = self._by_index.get(index) if type(index) is int else self._by_id.get(str(item_id))
        if call is None:
            raise out_of_order()
        if event["type"].endswith(".done"):
            self._count_held(event)
            call.inputs.append(event.get(_INPUT_EVENTS[event["type"]]))
        elif type(event.get("delta")) is str:
            self._count_text(event["delta"])
            call.deltas.add(event["delta"])

    def _read_response(self, response: dict[str, Json]) -> None:
        if self._response is not None:
            raise out_of_order()
        for position, item in enumerate(as_objects(response.get("output"), "output")):
            if not self._is_call(item):
                self._json_in_text.search(part.get("text") for part in _parts_of_message(item))
                self._output.append(item)
                continue
            call = self._call_for(item, position)
            if call.is_in_output:
                call.reject(COPIES_DISAGREE)
            call.add_copy(item, is_done=True)
            call.is_in_output = True
            if call.output_index is None:
                call.output_index = position
            self._output.append(call)
        self._response = response

    def _is_call(self, item: dict[str, Json]) -> bool:
        """Notes the id of an item that is no call, and raises UnreadableReply if its type is unknown."""
        kind = item.get("type")
        is_run_by_provider = kind in _RUN_BY_EITHER_SIDE and item.get("execution") == "server"
        if not (is_run_by_provider or (kind == "shell_call" and self._shell_is_hosted)):
            if call_name(item) is not None:
                return True
            if type(kind) is not str or kind not in _OTHER_ITEMS:
                raise unknown_item(kind)
        if type(item.get("id")) is str and item["id"] not in self.items:
            self._count_held(item["id"])
            self.items[item["id"]] = kind if kind in ("reasoning", "compaction") else "other"
        return False

    def _call_for(self, item: dict[str, Json], output_index: Json) -> _ItemCall:
        self._count_held(item)
        ids = [item[name] for name in ("call_id", "id") if type(item.get(name)) is str]
        call = self._by_id.get(ids[0]) if ids else None
        if call is None:
            call = _ItemCall(item, output_index if type(output_index) is int else None)
            self._add_call(call)
            self._held.append(call)
        for each in ids:
            self._by_id.setdefault(each, call)
        return call


def _parts_of_message(item: Json) -> list[dict[str, Json]]:
    return list(objects_in(item.get("content"))) if nested(item, "type") == "message" else []


def _text_holders(event: dict[str, Json]) -> list[dict[str, Json]]:
    """The objects in an event that may have the whole `text` of a part of a message."""
    if event["type"] == "response.output_text.done":
        return [event]
    if nested(event, "part", "type") == "output_text":
        return [event["part"]]
    return _parts_of_message(event.get("item"))


def _adds_to_another_item(event_type: str) -> bool:
    parts = event_type.split(".")
    return len(parts) > 2 and parts[0] == "response" and parts[1] in _OTHER_EVENTS
