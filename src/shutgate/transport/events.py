"""Server-sent events, read as they arrive (html.spec.whatwg.org/multipage/server-sent-events.html)."""

from msgspec import Struct

MAX_EVENT_BYTES = 16 * 2**20
_CR, _LF = b"\r\n"  # As numbers, which `in` finds several times faster than it does bytes.
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class EventTooLarge(ValueError):
    """The stream cannot be read any further."""


class Event(Struct, gc=False):
    raw: bytes  # to pass it on: its lines, with LF line ends, and the blank line
    data: bytes | None = None  # None for a comment or keep-alive
    name: bytes | None = None
    id: bytes | None = None


class EventParser:
    """An event that the stream ends in the middle of is never given."""

    def __init__(self, most_bytes: int = MAX_EVENT_BYTES) -> None:
        self._most_bytes = most_bytes
        self._unfinished = bytearray()
        self._after_cr = False
        self._first = True

    @property
    def unfinished_bytes(self) -> int:
        return len(self._unfinished)

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this chunk completes. Raises EventTooLarge."""
        if not chunk:
            return []
        if self._after_cr and chunk.startswith(b"\n"):
            chunk = chunk[1:]
        self._after_cr = chunk.endswith(b"\r")
        if _CR in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        unfinished = self._unfinished
        # Only the new bytes are searched, so a long event in small chunks takes linear time.
        if chunk.find(b"\n\n") < 0 and not (chunk.startswith(b"\n") and unfinished.endswith(b"\n")):
            unfinished += chunk
            self._check_size(len(unfinished))
            return []
        if unfinished:
            chunk = b"".join([unfinished, chunk])
        if self._first:
            chunk, self._first = chunk.removeprefix(_BYTE_ORDER_MARK), False
        blocks = chunk.split(b"\n\n")
        if len(chunk) > self._most_bytes:
            self._check_size(max(map(len, blocks)))
        unfinished[:] = blocks.pop()
        return [_event(lines) for block in blocks if (lines := block.lstrip(b"\n"))]

    def _check_size(self, event_bytes: int) -> None:
        if event_bytes > self._most_bytes:
            raise EventTooLarge(f"An event is larger than {self._most_bytes} bytes.")


def _event(lines: bytes) -> Event:
    if lines.startswith(b"data: ") and _LF not in lines:
        return Event(lines + b"\n\n", lines[6:])
    event, data = Event(lines + b"\n\n"), []
    for line in lines.split(b"\n"):
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            event.name = value
        elif field == b"id":
            event.id = value
    event.data = b"\n".join(data) if data else None
    return event
