"""Tool calls in a chat completion, whole or streamed."""

from shutgate.llm.apis.chat_tools import requires_call
from shutgate.llm.findings import nested, objects_in
from shutgate.llm.json_in_text import stand_for_text
from shutgate.llm.reply_filter import (
    COPIES_DISAGREE,
    REPORT_FIELD,
    ProposedCall,
    ReplyFilter,
    StreamedText,
    UnreadableReply,
    as_object,
    as_objects,
    data_event,
    out_of_order,
    unknown_item,
)
from shutgate.llm.tool_format import ToolName
from shutgate.policy.values import Json, encode_json

_CALL_FIELDS = ("tool_calls", "function_call")
_INPUT_FIELDS = {"function": "arguments", "custom": "input"}
_PIECE_FIELDS = frozenset(("index", "id", "type", *_INPUT_FIELDS))
_FINISHED = ("tool_calls", "function_call", "stop", "eos")
_DONE = b"data: [DONE]\n\n"


class _ChatCall(ProposedCall):
    """A call that is put together from one or more pieces."""

    def __init__(self, is_legacy: bool) -> None:
        super().__init__()
        self.is_legacy = is_legacy  # it is the `function_call` of a message, which has no id
        self.kind: str | None = None
        self.other_fields: dict[str, Json] = {}  # such as Gemini's thought signature, which it wants back
        self._text = StreamedText()
        self._has_arguments = False

    def add(self, piece: dict[str, Json]) -> None:
        if piece.get("type") not in (None, "", *_INPUT_FIELDS):
            raise unknown_item(piece["type"])
        if self.id is None and type(piece.get("id")) is str:
            self.id = piece["id"] or None
        self.other_fields |= {k: v for k, v in piece.items() if k not in _PIECE_FIELDS}
        for kind, input_field in _INPUT_FIELDS.items():
            if piece.get(kind) is not None:
                inner = as_object(piece[kind], "tool call")
                if self.kind not in (None, kind) or piece.get("type") not in (None, "", kind):
                    self.reject(COPIES_DISAGREE)
                self.kind = kind
                self._add_name(inner.get("name"))
                self._add_input(inner.get(input_field))

    def complete(self) -> None:
        if self.kind == "custom":
            self.read_free_text(self._text.whole())
        else:
            self.read_arguments(self._text.whole())

    def written(self) -> dict[str, Json]:
        if self.kind == "custom":
            inner = {"custom": {"name": self.name.name, "input": self.args["input"]}}
        else:
            inner = {"function": {"name": self.name.name, "arguments": self.arguments_text()}}
        return {**self.other_fields, "id": self.id, "type": self.kind, **inner}

    def _add_name(self, piece: Json) -> None:
        """Some servers split the name over several chunks, and others repeat it in each."""
        if piece is None or piece in ("", self.name.name):
            return
        if type(piece) is not str or self._has_arguments:
            self.reject(COPIES_DISAGREE)
        elif len(self.name.name) < 1024:  # which is already too long for the gate to accept
            self.name = ToolName(self.name.name + piece)

    def _add_input(self, piece: Json) -> None:
        if piece is not None and piece != "":
            self._has_arguments = True
            self._text.add(piece if type(piece) is str else encode_json(piece).decode())


class _Choice:
    def __init__(self) -> None:
        self.calls: list[_ChatCall] = []
        self.by_index: dict[int | str | None, _ChatCall] = {}
        self.finish_reason: Json = None
        self.has_text = False
        self.held_text: list[str] = []  # from the first `{` on, if a call is required
        self.call_in_text: _ChatCall | None = None  # stands for that text, unless the choice turns out to have calls

    def released_text(self) -> str:
        """Frameworks such as smolagents run JSON that they find in the text of a reply that has no call."""
        return "".join(self.held_text) if self.released() else ""

    def refusals(self) -> str:
        """The sentences for the calls that were refused, to follow the model's own text."""
        sentences = [call.refusal for call in self.calls if call.refusal]
        separator = "\n\n" if sentences and (self.has_text or self.released_text()) else ""
        return separator + "\n\n".join(sentences)

    def released(self) -> dict[str, Json]:
        """The fields of a message that hold the calls which were allowed."""
        fields: dict[str, Json] = {}
        for call in self.calls:
            if call.refusal is None and call.is_legacy:
                fields["function_call"] = call.written()["function"]
            elif call.refusal is None:
                fields.setdefault("tool_calls", []).append(call.written())
        signature = self.calls[0].other_fields.get("extra_content")
        if signature is not None and "tool_calls" in fields:  # Gemini wants it on whichever call comes first
            fields["tool_calls"][0].setdefault("extra_content", signature)
        return fields

    def corrected_finish_reason(self) -> Json:
        if self.finish_reason not in (None, *_FINISHED):
            return self.finish_reason
        return next(iter(self.released()), "stop")


class ChatFilter(ReplyFilter):
    def __init__(self, request_body: dict[str, Json]) -> None:
        super().__init__(request_body)
        self.is_call_required = requires_call(request_body)
        self._choices: dict[int, _Choice] = {}
        self._reply: dict[str, Json] = {}  # the whole reply, or the fields that every chunk has
        self._usage: Json = None  # from a chunk that also held part of a call, or came after one
        self._last_chunks: list[dict[str, Json]] = []
        self._is_done = False

    def read_whole(self, reply: dict[str, Json]) -> None:
        self._reply = reply
        for position, given in enumerate(as_objects(reply.get("choices"), "choices")):
            choice = self._choices[position] = _Choice()
            message = as_object(given.get("message") or {}, "message")
            self._hold_json_in_text(choice, message)
            for piece in as_objects(message.get("tool_calls"), "tool_calls"):
                self._new_call(choice, is_legacy=False).add(piece)
            if message.get("function_call"):
                self._new_call(choice, is_legacy=True).add({"function": message["function_call"]})
            choice.finish_reason, choice.has_text = given.get("finish_reason"), bool(message.get("content"))
        self._is_done = True
        self.end_stream()

    def write_whole(self, report: Json) -> dict[str, Json]:
        for position, choice in self._choices.items():
            if not choice.calls:
                continue
            given = self._reply["choices"][position]
            message = _without_calls(given["message"]) | choice.released()
            before = f"{self.added_text}\n" if self.added_text else ""
            _surround_content(message, before, choice.released_text() + choice.refusals())
            given.pop("delta", None)
            given |= {"message": message, "finish_reason": choice.corrected_finish_reason()}
        return {**self._reply, REPORT_FIELD: report}

    def end_stream(self) -> None:
        with_calls = [choice for choice in self._choices.values() if choice.calls]
        for choice in with_calls:
            if choice.call_in_text is not None and len(choice.calls) > 1:
                choice.calls.remove(choice.call_in_text)
                self.calls.remove(choice.call_in_text)
            for call in choice.calls:
                call.complete()
        # Some servers never give a `finish_reason`.
        endings = (*_FINISHED, None) if self._is_done else _FINISHED
        self.is_finished = not self.failed and all(choice.finish_reason in endings for choice in with_calls)

    def write_held(self, report: Json) -> bytes:
        if self.failed or not self.calls:
            return b""
        chunks = []
        for index, choice in self._choices.items():
            if choice.calls:
                chunks += [self._chunk(index, delta) for delta in _deltas(choice, self.added_text)]
                chunks.append(self._chunk(index, {}, choice.corrected_finish_reason()))
        chunks[-1][REPORT_FIELD] = report
        if self._usage is not None:
            chunks[-1]["usage"] = self._usage
        return b"".join(map(data_event, [*chunks, *self._last_chunks])) + _DONE

    def _read_done(self) -> bytes:
        self._is_done = True
        return b"" if self.calls else _DONE

    def _read_event(self, event: dict[str, Json]) -> bytes:
        if event.get("error") or event.get("type") == "error":
            self.failed = True
        choices = as_objects(event.get("choices"), "choices")
        for given in choices:
            self._take_calls(given)
        if self.failed or not self.calls:
            return data_event(event)
        if not choices:  # it has the usage, and is expected last
            self._count_held(event)
            self._last_chunks.append(event)
            return b""
        self._usage = event.pop("usage", None) or self._usage
        self._reply = {name: value for name, value in event.items() if name != "choices"}
        return data_event(event) if any(each.get("delta") or each.get("finish_reason") for each in choices) else b""

    def _take_calls(self, given: dict[str, Json]) -> None:
        """Takes every part of a call out of one choice of a chunk, and its finish reason too if it has had calls."""
        index = given.get("index") or 0
        if type(index) is not int:
            raise UnreadableReply("The index of a choice is not a whole number.")
        if index not in self._choices:
            self._count_held(given)
            self._choices[index] = _Choice()
        choice, delta = self._choices[index], as_object(given.get("delta") or {}, "delta")
        if type(given.get("message")) is dict:  # a few servers repeat the message so far
            given["message"] = _without_calls(given["message"])
        self._hold_json_in_text(choice, delta)
        choice.has_text = choice.has_text or bool(delta.get("content"))
        if delta.get("tool_calls") or delta.get("function_call"):
            if choice.finish_reason and not choice.calls:
                raise out_of_order()
            self._add_pieces(choice, delta)
            given["delta"] = _without_calls(delta)
        elif delta.get("function_call") is not None:  # an empty object, which some clients would take for a call
            given["delta"] = _without_calls(delta)
        if given.get("finish_reason") and choice.finish_reason in (None, *_FINISHED):
            choice.finish_reason = given["finish_reason"]
        if choice.calls:
            given["finish_reason"] = None

    def _hold_json_in_text(self, choice: _Choice, message: dict[str, Json]) -> None:
        """Where a call is required, takes the text from its first `{` on out of a message or a delta."""
        if not self.is_call_required:
            return
        self._hold_json_in_field(choice, message, "content")
        for part in objects_in(message.get("content")):  # Mistral gives a list of parts
            self._hold_json_in_field(choice, part, "text")

    def _hold_json_in_field(self, choice: _Choice, holder: dict[str, Json], field: str) -> None:
        text = holder.get(field)
        if type(text) is not str or not text:
            return
        start = 0 if choice.held_text else text.find("{")
        if start < 0:
            return
        if choice.call_in_text is None:
            choice.call_in_text = self._new_call(choice, is_legacy=False)
            stand_for_text(choice.call_in_text)
        self._count_held(text[start:])
        choice.held_text.append(text[start:])
        holder[field] = text[:start]

    def _add_pieces(self, choice: _Choice, delta: dict[str, Json]) -> None:
        for piece in as_objects(delta.get("tool_calls"), "tool_calls"):
            self._add_piece(self._call_for(choice, piece), piece)
        if delta.get("function_call"):
            if "legacy" not in choice.by_index:
                choice.by_index["legacy"] = self._new_call(choice, is_legacy=True)
            self._add_piece(choice.by_index["legacy"], {"function": delta["function_call"]})

    def _add_piece(self, call: _ChatCall, piece: dict[str, Json]) -> None:
        """Most pieces add a few characters to the arguments, and nothing else of them is kept."""
        id_and_name = call.id, call.name
        call.add(piece)
        text = nested(piece, "function", "arguments") or nested(piece, "custom", "input")
        adds_only_text = (call.id, call.name) == id_and_name and piece.keys() <= _PIECE_FIELDS
        if adds_only_text and type(text) is str and call.problem is None:
            self._count_text(text)
        else:
            self._count_held(piece)

    def _call_for(self, choice: _Choice, piece: dict[str, Json]) -> _ChatCall:
        """Some servers give every call the same index, or none, so a new id with a name also starts a new call."""
        index = piece.get("index")
        if index is not None and type(index) is not int:
            raise UnreadableReply("The index of a tool call is not a whole number.")
        call = choice.by_index.get(index)
        has_name = any(type(piece.get(kind)) is dict and piece[kind].get("name") for kind in _INPUT_FIELDS)
        if call is None or (has_name and call.id and piece.get("id") and piece["id"] != call.id):
            call = choice.by_index[index] = self._new_call(choice, is_legacy=False)
        return call

    def _new_call(self, choice: _Choice, is_legacy: bool) -> _ChatCall:
        call = _ChatCall(is_legacy)
        self._add_call(call)
        choice.calls.append(call)
        return call

    def _chunk(self, index: int, delta: dict[str, Json], finish_reason: Json = None) -> dict[str, Json]:
        return {**self._reply, "choices": [{"index": index, "delta": delta, "finish_reason": finish_reason}]}


def _surround_content(message: dict[str, Json], before: str, after: str) -> None:
    content = message.get("content")
    if type(content) is list:
        first, last = ([{"type": "text", "text": text}] if text else [] for text in (before, after))
        message["content"] = [*first, *content, *last]
    elif before or after:
        message["content"] = f"{before}{content or ''}{after}"


def _deltas(choice: _Choice, added_text: str) -> list[dict[str, Json]]:
    """The held text and the sentences, and then one whole delta for each call. Clients fail on a gap in the indexes."""
    text, released = choice.released_text() + choice.refusals(), choice.released()
    if added_text:
        text += f"\n{added_text}"
    deltas: list[dict[str, Json]] = [{"content": text}] if text else []
    for index, call in enumerate(released.get("tool_calls", ())):
        deltas.append({"tool_calls": [{"index": index, **call}]})
    if "function_call" in released:
        deltas.append({"function_call": released["function_call"]})
    return deltas


def _without_calls(message: dict[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in message.items() if name not in _CALL_FIELDS}
