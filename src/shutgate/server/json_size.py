"""Measures what a JSON body costs in time and memory.

Parsing holds the interpreter lock from start to end, and its cost follows the number of values more than the number of
bytes. So a body is parsed only once it is known not to hold too many. For most, `upper_bound` shows that at once. The
rest go through `JsonScanner`, a block at a time, so that other work can go on between blocks.
"""

from decimal import Decimal
from itertools import filterfalse

from msgspec import Struct

from shutgate.policy.values import Json

_MAX_UNSCANNED_BYTES = 2 * 2**20
_BLOCK_BYTES = 64 * 2**10
_WHOLE_NUMBERS_PER_VALUE = 3
_ESCAPES_PER_VALUE = 64
_LONG_NUMBER = b"0" * 19  # This many digits no longer fit a machine word.
_HUGE_NUMBER = b"0" * 40  # The time to convert a number grows with the square of its length.
_VALUES_PER_HUGE_NUMBER = 20
_SAME_DIGITS = bytes.maketrans(b"123456789E{", b"000000000e[")
_NOT_ASCII = b"\x80"
_NOT_PUNCTUATION_OR_DIGITS = bytes(set(range(256)) - set(b",:[{0123456789"))


class JsonSize(Struct, frozen=True):
    body_bytes: int
    values: int
    """A key, string, list, object or fraction counts as one, and a whole number, boolean or null as a third."""
    wide_bytes: int
    """The length of the strings that are not pure ASCII. Python may keep four bytes for each of their characters."""

    @property
    def memory_bytes(self) -> int:
        """An estimate of what the parsed body and its copy for the upstream take together."""
        return 2 * self.body_bytes + 4 * self.wide_bytes + 160 * self.values

    @property
    def parsing_seconds(self) -> float:
        """An estimate of the processor time to parse the body."""
        return 1e-9 * (self.body_bytes + self.wide_bytes) + 2e-7 * self.values

    @property
    def checking_seconds(self) -> float:
        """An estimate of the processor time to check the parsed body, and to encode it."""
        return 1e-9 * (self.body_bytes + self.wide_bytes) + 8e-7 * self.values


def upper_bound(body: bytes) -> JsonSize | None:
    """Counts what stands inside strings too, which is quick. Returns None for a body that is too long for one step."""
    if len(body) > _MAX_UNSCANNED_BYTES:
        return None
    marks = body.translate(_SAME_DIGITS, _NOT_PUNCTUATION_OR_DIGITS)
    punctuation = len(marks) - marks.count(b"0")  # Every value but the first follows one of these marks.
    values = 1 + punctuation + _extra_for_long_numbers(marks) + len(body) // _ESCAPES_PER_VALUE
    return JsonSize(len(body), values, len(body))


def size_of_parsed(value: Json, body_bytes: int) -> JsonSize:
    found, cheap_values, wide_bytes = [value], 0, 0
    for each in found:  # The members of each list and object are added as it is reached.
        kind = type(each)
        if kind is str:
            if not each.isascii():
                wide_bytes += len(each)
        elif kind is dict:
            found += each
            found += each.values()
        elif kind is list:
            found += each
        elif kind is not Decimal:
            cheap_values += 1
    return JsonSize(body_bytes, len(found) - cheap_values + cheap_values // _WHOLE_NUMBERS_PER_VALUE, wide_bytes)


def _extra_for_long_numbers(syntax: bytes) -> int:
    """Every digit of `syntax` has been made a zero."""
    return syntax.count(_LONG_NUMBER) + _VALUES_PER_HUGE_NUMBER * syntax.count(_HUGE_NUMBER)


class JsonScanner:
    """Stops counting once `max_values` is exceeded. Malformed JSON is measured correctly as far as a parser reads."""

    def __init__(self, body: bytes, max_values: int) -> None:
        self._body = body
        self._max_values = max_values
        self._position = 0
        self._values = 0.0
        self._wide_bytes = 0
        self._in_string = False
        self._carried = b""  # What the next block needs to know of the last: a cut escape, or that its string is wide.
        self._ascii_bytes = 0  # The length so far of an open string that has been pure ASCII.

    @property
    def is_done(self) -> bool:
        return self._position >= len(self._body) or self._values > self._max_values + 1

    def size(self) -> JsonSize:
        return JsonSize(len(self._body), int(self._values), self._wide_bytes)

    def scan_block(self) -> None:
        block = self._body[self._position : self._position + _BLOCK_BYTES]
        self._position += len(block)
        block = self._without_escaped_quotes(self._carried + block)
        parts = block.split(b'"') if b'"' in block else [block]  # `in` is much faster, on an image or a long text.
        if self._in_string:
            strings, syntax = parts[0::2], parts[1::2]
            opened = len(strings) - 1
        else:
            strings, syntax = parts[1::2], parts[0::2]
            opened = len(strings)
        self._count_values(b" ".join(syntax), opened)
        self._count_wide_bytes(parts, strings)

    def _without_escaped_quotes(self, block: bytes) -> bytes:
        """Rewrites the block so that each quote starts or ends a string, and each Unicode escape is not ASCII."""
        self._carried = b""
        if b"\\" not in block:
            return block
        self._values += block.count(b"\\") / _ESCAPES_PER_VALUE
        block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__").replace(b"\\u", _NOT_ASCII * 2)
        if block.endswith(b"\\"):
            self._carried = b"\\"
        return block

    def _count_values(self, syntax: bytes, strings: int) -> None:
        """`syntax` is all that stands outside strings, and `strings` counts keys too."""
        syntax = syntax.translate(_SAME_DIGITS)
        containers = syntax.count(b"[")
        fractions = syntax.count(b".") + syntax.count(b"0e")
        costly = strings + containers + fractions
        everything = containers + syntax.count(b",") + syntax.count(b":")
        self._values += costly + max(0, everything - costly) / _WHOLE_NUMBERS_PER_VALUE
        self._values += _extra_for_long_numbers(syntax)

    def _count_wide_bytes(self, parts: list[bytes], strings: list[bytes]) -> None:
        self._wide_bytes += sum(map(len, filterfalse(bytes.isascii, strings)))
        if self._in_string and not parts[0].isascii():
            self._wide_bytes += self._ascii_bytes
            self._ascii_bytes = 0
        quotes = len(parts) - 1
        if quotes:
            self._ascii_bytes = 0
        if quotes % 2:
            self._in_string = not self._in_string
        if self._in_string and parts[-1].isascii():
            self._ascii_bytes += len(parts[-1])
        elif self._in_string:
            self._carried = _NOT_ASCII + self._carried
