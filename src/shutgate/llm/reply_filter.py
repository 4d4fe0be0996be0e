"""Takes the tool calls out of a reply, and writes back those that were allowed. There is no I/O here."""

import io
import os
from abc import ABC, abstractmethod

from shutgate.known_items import ItemKind
from shutgate.llm.findings import are_objects
from shutgate.llm.tool_format import ToolName
from shutgate.policy.values import Arguments, Json, encode_json, json_fault, parse_json
from shutgate.text import mention
from shutgate.transport.events import Event

MAX_CALLS = 128  # in one reply
MAX_ARGUMENT_CHARACTERS = 4 * 2**20  # of one call
MAX_HELD_BYTES = 32 * 2**20  # of one stream
REPORT_FIELD = "shutgate"
REFUSAL_ID_PREFIX = "msg_shutgate_"
_TEXT_COPIES, _WIDE_TEXT_COPIES, _VALUE_BYTES = 5, 14, 160  # for estimates of memory
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b",:[{"))
# JSON may hold these as they are, but clients that read a stream with httpx's `iter_lines` end a line at them.
_UNICODE_LINE_ENDS = [(each.encode(), b"\\u%04x" % ord(each)) for each in "\x85\u2028\u2029"]

COPIES_DISAGREE = "The provider gave this call more than once, and the copies disagree."
UNFINISHED = "The reply was not finished, so none of its calls is released."
_TOO_LARGE = f"The call's arguments are over {MAX_ARGUMENT_CHARACTERS >> 20} MiB."


class UnreadableReply(Exception):
    """The reply cannot be judged at all. The message holds none of its values."""


class ProposedCall:
    """A tool call in a reply. It is written back only once `refusal` has been set to None."""

    def __init__(self, call_id: Json = None, name: ToolName | None = None) -> None:
        self.id: str | None = call_id if type(call_id) is str and call_id else None
        self.item_id: str | None = None  # where an API gives the item an id besides that of the call
        self.name = name or ToolName("")
        self.args: Arguments = {}
        self.problem: str | None = None  # why it cannot be judged
        self.refusal: str | None = "The call was not decided."  # the sentence that takes its place
        self.refusal_id: str | None = None  # set where an API needs an id for that sentence

    def reject(self, problem: str) -> None:
        self.problem = self.problem or problem

    def read_arguments(self, arguments: Json) -> None:
        """Takes a JSON object, or the text of one. Servers give empty text for a tool that has no arguments."""
        if type(arguments) is str:
            if len(arguments) > MAX_ARGUMENT_CHARACTERS:
                return self.reject(_TOO_LARGE)
            try:
                arguments = parse_json(arguments.encode()) if arguments else {}
            except ValueError as error:
                return self.reject(f"The call's arguments are not strict JSON: {json_fault(error)}.")
        elif len(encode_json(arguments)) > MAX_ARGUMENT_CHARACTERS:
            return self.reject(_TOO_LARGE)
        if type(arguments) is not dict:
            return self.reject("The call's arguments must be a JSON object.")
        self.args = arguments
        return None

    def read_free_text(self, text: Json) -> None:
        """The input of a tool that takes free text is judged as the argument `input`."""
        if type(text) is str:
            self.read_arguments({"input": text})
        else:
            self.reject("The call's input must be text.")

    def arguments_text(self) -> str:
        return encode_json(self.args).decode()


class StreamedText:
    """Arguments that come in pieces. What comes after the limit has been passed is not kept."""

    def __init__(self) -> None:
        self._text = io.StringIO(newline="")

    def add(self, piece: str) -> None:
        if self._text.tell() <= MAX_ARGUMENT_CHARACTERS:
            self._text.write(piece)

    def whole(self) -> str:
        return self._text.getvalue()


class ReplyFilter(ABC):
    """Reads one reply, either with `read_whole` or with `pass_event` and `end_stream`, which raise UnreadableReply.

    Once each of `calls` has been decided, `write_whole` or `write_held` gives what the caller has not had yet.
    """

    def __init__(self, request_body: dict[str, Json]) -> None:
        """Nothing may keep `request_body`, which is cleared when a stream starts."""
        self.calls: list[ProposedCall] = []
        self.items: dict[str, ItemKind] = {}  # the ids of the reply's other parts, which a request may refer to
        self.is_call_required = False  # the request has the model call one of the caller's tools
        # The gate's own words, to go beside the allowed calls. In a whole reply they come before the model's, since a
        # client may cut the text at a stop sequence that the model wrote.
        self.added_text = ""
        self.added_text_id: str | None = None  # set where an API needs an id for them
        self.is_finished = False  # the model ended its turn, and was not cut off
        self.failed = False  # the caller has been given an error event
        self.memory_bytes = 0  # an estimate of what the held part of a stream takes, until it has been written
        self._held_bytes = 0

    def pass_event(self, event: Event) -> bytes:
        """What the caller gets of this event now. It is framed anew, so that a client reads what was read here."""
        if not event.data:
            return b": \n\n"
        if event.data.startswith(b"[DONE]"):
            return self._read_done()
        data = read_object(event.data)
        if event.name and data.get("type") is None and event.name != b"message":
            data["type"] = event.name.decode(errors="replace")
        return self._read_event(data)

    @abstractmethod
    def read_whole(self, reply: dict[str, Json]) -> None:
        """Finds the calls in a reply that was not streamed."""

    @abstractmethod
    def write_whole(self, report: Json) -> dict[str, Json]:
        """That reply with the calls that were allowed, a sentence for each of the others, and the decisions."""

    @abstractmethod
    def end_stream(self) -> None:
        """Completes `calls` and `is_finished`, once no more events will come."""

    @abstractmethod
    def write_held(self, report: Json) -> bytes:
        """The rest of the stream, as `write_whole` would have it. `report` is None if there were no calls."""

    @abstractmethod
    def _read_event(self, event: dict[str, Json]) -> bytes:
        """Returns the events to pass on now, which hold no part of any call."""

    def _read_done(self) -> bytes:
        """The same for `[DONE]`. It is dropped, unless the API ends its streams with it."""
        return b""

    def _add_call(self, call: ProposedCall) -> ProposedCall:
        if len(self.calls) >= MAX_CALLS:
            raise UnreadableReply(f"The reply holds more than {MAX_CALLS} tool calls.")
        self.calls.append(call)
        return call

    def _count_held(self, value: Json) -> None:
        """For a value that is kept as an object of its own."""
        self.memory_bytes += _VALUE_BYTES
        self._count_text(value if type(value) is str else encode_json(value))

    def _count_text(self, piece: str | bytes) -> None:
        """For a piece that is joined to a longer text, where it takes no more than its own length."""
        text = piece.encode(errors="replace") if isinstance(piece, str) else piece
        self._held_bytes += len(text)
        self.memory_bytes += estimate_memory(text)
        if self._held_bytes > MAX_HELD_BYTES:
            raise UnreadableReply(
                f"The reply's tool calls, and what follows them, are over {MAX_HELD_BYTES >> 20} MiB."
            )


def estimate_memory(text: bytes) -> int:
    """What it takes to parse, judge and write this JSON, or a piece of it.

    Punctuation counts inside strings too, since a call's arguments are JSON inside a string.
    """
    is_wide = not text.isascii() or b"\\u" in text  # Python may then keep four bytes for each character
    values = len(text.translate(None, _NOT_PUNCTUATION))
    return len(text) * (_WIDE_TEXT_COPIES if is_wide else _TEXT_COPIES) + values * _VALUE_BYTES


def read_object(data: bytes) -> dict[str, Json]:
    try:
        value = parse_json(data)
    except ValueError as error:
        raise UnreadableReply(f"The reply is not strict JSON: {json_fault(error)}.") from None
    return as_object(value, "reply")


def as_object(value: Json, what: str) -> dict[str, Json]:
    if type(value) is not dict:
        raise UnreadableReply(f"The provider's {what} is not a JSON object.")
    return value


def as_objects(value: Json, what: str) -> list[dict[str, Json]]:
    """A list of objects, which may be absent."""
    if value is None:
        return []
    if type(value) is not list or not are_objects(value):
        raise UnreadableReply(f"The reply's `{what}` is not a list of objects.")
    return value


def unknown_item(kind: Json) -> UnreadableReply:
    return UnreadableReply(f"The reply holds an item whose type, {mention(kind, 'as given')}, the gate cannot judge.")


def out_of_order() -> UnreadableReply:
    return UnreadableReply("The provider's events are repeated or out of order.")


def typed_event(event: dict[str, Json]) -> bytes:
    """An event whose name is its `type`, which must be one that the filter knows."""
    return b"event: %b\n%b" % (event["type"].encode(), data_event(event))


def data_event(event: dict[str, Json]) -> bytes:
    """An event with no name."""
    data = encode_json(event)
    if not data.isascii():
        for line_end, escaped in _UNICODE_LINE_ENDS:
            data = data.replace(line_end, escaped)
    return b"data: %b\n\n" % data


def new_refusal_id() -> str:
    return REFUSAL_ID_PREFIX + os.urandom(12).hex()
