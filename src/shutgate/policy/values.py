"""JSON values as the gate sees them: strict parsing, exact numbers and one canonical form for equal values."""

import json
from decimal import Decimal
from typing import Any, TypeAlias

import jiter
import msgspec

from shutgate.text import visible

# None, bool, int, float, Decimal, str, and lists and string-keyed dicts of those. Numbers are finite.
Json: TypeAlias = Any
Arguments: TypeAlias = dict[str, Json]

NUMBERS = (int, float, Decimal)
LARGEST_EXPONENT = 307  # Beyond this, a peer that reads numbers as doubles sees infinity or zero.

encode_json = msgspec.json.Encoder(decimal_format="number").encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def json_line(value: Any) -> str:
    """JSON with everything unprintable escaped, so that it is as safe in a terminal as in a script."""
    text = encode_json(value).decode()
    if visible(text) == text:
        return text
    return "".join(map(_escape_if_unprintable, text))


def _escape_if_unprintable(character: str) -> str:
    if visible(character) == character:
        return character
    return json.dumps(character)[1:-1].replace("\x7f", "\\u007f")


def argument_lines(args: Arguments) -> list[str]:
    """Every argument, whole, as JSON: so "5" is not taken for 5, and no value can pose as another line."""
    lines = []
    for name, value in args.items():
        label = name if name.isascii() and name.isidentifier() else json_line(name)
        lines.append(f"{label}: {json_line(value)}")
    return lines


def parse_json(data: bytes) -> Json:
    """Parse JSON from outside, with exact fractions. Raises ValueError on duplicate keys, NaN or deep nesting."""
    try:
        return jiter.from_json(data, allow_inf_nan=False, catch_duplicate_keys=True, float_mode="decimal")
    except ArithmeticError:
        raise ValueError("number out of range") from None


def json_fault(error: ValueError) -> str:
    """Why `parse_json` failed, for a reply or a record. The parser's own words for a repeated key would quote it."""
    cause, at, place = str(error).rpartition(" at line ")
    return f"a key is given twice{at}{place}" if "duplicate key" in cause else str(error)


def exact(number: int | float | Decimal) -> Decimal:
    """A float counts as the decimal that it prints as, so 0.1 is a tenth."""
    return Decimal(repr(number)) if type(number) is float else Decimal(number)


def in_range(number: Decimal) -> bool:
    return number.is_finite() and abs(number.adjusted()) <= LARGEST_EXPONENT and len(str(number)) < 400


def format_number(number: int | float | Decimal) -> str:
    """Plain digits with no trailing zeros: 1, 1.0 and 1.00 are written alike."""
    if type(number) is int:
        return str(number)
    digits = str(number)
    if "e" in digits or "E" in digits:
        digits = format(exact(number), "f")
    if "." in digits:
        digits = digits.rstrip("0").rstrip(".")
    return "0" if digits == "-0" else digits


def canonical(value: Json) -> bytes:
    """JSON that is the same exactly for equal values of the same JSON type."""
    return _encode_sorted(value if type(value) is str else _with_canonical_numbers(value))


def _with_canonical_numbers(value: Json) -> Json:
    kind = type(value)
    if kind is dict:
        return {key: _with_canonical_numbers(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return [_with_canonical_numbers(item) for item in value]
    if kind is float or kind is Decimal:
        return msgspec.Raw(format_number(value))
    return value
