"""JSON values as the gate sees them: strict parsing, exact numbers and one spelling for equal values."""

from decimal import Decimal
from typing import Any, TypeAlias

import jiter
import msgspec

# None, bool, int, float, Decimal, str, and lists and string-keyed dicts of those. Numbers are finite.
Json: TypeAlias = Any
Arguments: TypeAlias = dict[str, Json]

NUMBERS = (int, float, Decimal)
LARGEST_EXPONENT = 307  # beyond this, a peer that reads numbers as doubles sees infinity or zero

encode_json = msgspec.json.Encoder(decimal_format="number").encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def parse_json(data: bytes) -> Json:
    """Parse JSON from outside, with exact fractions. Raises ValueError on duplicate keys, NaN or deep nesting."""
    try:
        return jiter.from_json(data, allow_inf_nan=False, catch_duplicate_keys=True, float_mode="decimal")
    except ArithmeticError:
        raise ValueError("number out of range") from None


def exact(number: int | float | Decimal) -> Decimal:
    """A float counts as the decimal that it prints as, so 0.1 is a tenth."""
    return Decimal(repr(number)) if type(number) is float else Decimal(number)


def in_range(number: Decimal) -> bool:
    return number.is_finite() and abs(number.adjusted()) <= LARGEST_EXPONENT and len(str(number)) < 400


def format_number(number: int | float | Decimal) -> str:
    """Plain digits with no trailing zeros: 1, 1.0 and 1.00 are spelt alike."""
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
    return _encode_sorted(value if type(value) is str else _respell(value))


def _respell(value: Json) -> Json:
    kind = type(value)
    if kind is dict:
        return {key: item if type(item) is str else _respell(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return [item if type(item) is str else _respell(item) for item in value]
    if kind is float or kind is Decimal:
        return msgspec.Raw(format_number(value))
    return value
