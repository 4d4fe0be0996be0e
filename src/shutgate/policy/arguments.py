"""Copies a call's arguments once, and gives the JSON form of that copy for the policy to judge."""

from collections.abc import Mapping
from copy import deepcopy
from decimal import Decimal
from typing import Any

from shutgate.policy.python_types import UnsupportedValue, unwrap
from shutgate.policy.values import LARGEST_EXPONENT, Arguments, Json, exact, in_range
from shutgate.text import mention

MAX_DEPTH = 64
MAX_BYTES = 32 * 2**20
_BYTES_PER_VALUE = 16
_MAX_INTEGER_BITS = 1024


class BadArguments(ValueError):
    """The arguments cannot be judged. The message names the cause and holds no value."""


def copy_arguments(args: object) -> tuple[dict[str, Any], Arguments]:
    """Returns a private copy in the caller's own types, and that same copy as JSON values."""
    if args is None:
        return {}, {}
    if type(args) is not dict and not isinstance(args, Mapping):
        raise BadArguments("The arguments must be an object of names and values.")
    copier = _Copier()
    copied: dict[str, Any] = {}
    as_json: Arguments = {}
    name = None
    try:
        for name, value in list(args.items()):
            copier.check_key(name)
            copied[name], as_json[name] = copier.copy(value)
    except Exception as error:  # The caller's own classes run here, and may raise anything.
        cause = error if isinstance(error, UnsupportedValue) else f"could not be copied ({type(error).__name__})"
        raise BadArguments(f"The argument {mention(name, 'given')} {cause}.") from None
    return copied, as_json


class _NotPlainJson(Exception):
    """The value holds a Python object, so its JSON form cannot serve as its copy."""


class _Copier:
    """Copies the values of one call, within one limit on their size."""

    def __init__(self) -> None:
        self._bytes_left = MAX_BYTES
        self._in_private_copy = False

    def copy(self, value: object) -> tuple[Any, Json]:
        bytes_left = self._bytes_left
        self._in_private_copy = False
        try:
            as_json = self._to_json(value, 1)
        except _NotPlainJson:
            # The JSON form is made from the copy, so that later changes to the caller's object affect neither.
            self._bytes_left = bytes_left
            self._in_private_copy = True
            copied = deepcopy(value)
            return copied, self._to_json(copied, 1)
        return as_json, as_json

    def check_key(self, key: object) -> str:
        if type(key) is not str:
            raise UnsupportedValue("has a key that is not a string")
        self._bytes_left -= _BYTES_PER_VALUE + len(key)  # its value is counted next, and checks the limit
        if not key.isascii():
            _check_text(key)
        return key

    def _to_json(self, value: Any, depth: int) -> Json:
        kind = type(value)
        self._bytes_left -= _BYTES_PER_VALUE + (len(value) if kind is str else 0)
        if self._bytes_left < 0:
            raise UnsupportedValue(f"takes the call past the limit of {MAX_BYTES >> 20} MiB")
        if kind is str:
            if not value.isascii():
                _check_text(value)
            return value
        if kind is int or kind is float or kind is Decimal:
            _check_number(value)
            return value
        if kind is bool or value is None:
            return value
        if depth > MAX_DEPTH:
            raise UnsupportedValue(f"is nested more than {MAX_DEPTH} levels deep")
        if kind is list:
            return [self._to_json(item, depth + 1) for item in value]
        if kind is dict:
            return {self.check_key(key): self._to_json(item, depth + 1) for key, item in list(value.items())}
        unwrapped = unwrap(value)  # This refuses an unsupported type before anything is spent on copying it.
        if not self._in_private_copy:
            raise _NotPlainJson
        return self._to_json(unwrapped, depth + 1)


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UnsupportedValue("holds text that is not valid Unicode") from None


def _check_number(number: int | float | Decimal) -> None:
    if type(number) is not Decimal and -1e18 < number < 1e18:
        return
    too_long = type(number) is int and number.bit_length() > _MAX_INTEGER_BITS
    if too_long or not in_range(exact(number)):
        raise UnsupportedValue(f"holds a number that is not finite, or is beyond 1e±{LARGEST_EXPONENT}")
