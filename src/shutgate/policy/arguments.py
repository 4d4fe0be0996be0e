"""Copies a call's arguments once, and gives the JSON view of that copy for the policy to judge."""

import sys
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any

from shutgate.policy.values import LARGEST_EXPONENT, Arguments, Json, encode_json, exact, in_range
from shutgate.text import mention

MAX_DEPTH = 64
MAX_BYTES = 32 * 2**20
_BYTES_PER_VALUE = 16


class BadArguments(ValueError):
    """The arguments cannot be judged. The message names the cause and holds no value."""


def copy_arguments(args: object) -> tuple[dict[str, Any], Arguments]:
    """A private copy in the caller's own types, and that same copy as JSON values."""
    if args is None:
        args = {}
    if type(args) is dict:
        own = args.copy()
        if is_simple(own):
            return own, own
    return _copy_deeply(args)


def is_simple(args: dict[Any, Any]) -> bool:
    """Whether these are the usual few short scalars, which need neither a deep copy nor a closer look."""
    for name, value in args.items():
        kind = type(value)
        if kind is str:
            if not value.isascii() or len(value) > 4096:
                return False
        elif kind is int:
            if value.bit_length() > 64:
                return False
        elif kind is float:
            if not -1e18 < value < 1e18:
                return False
        elif kind is not bool and value is not None:
            return False
        if type(name) is not str or not name.isascii() or len(name) > 4096:
            return False
    return len(args) < 1000


def _copy_deeply(args: object) -> tuple[dict[str, Any], Arguments]:
    from collections.abc import Mapping

    if not isinstance(args, Mapping):
        raise BadArguments("The arguments must be an object of names and values.")
    walk, own, plain, name = _Walk(), {}, {}, None
    try:
        for name, value in list(args.items()):
            own[walk.key(name)], plain[name] = walk.copy(value)
    except Exception as error:  # the caller's own classes run here, and may raise anything
        cause = error if isinstance(error, BadArguments) else f"could not be copied ({type(error).__name__})"
        raise BadArguments(f"The argument {mention(name, 'given')} {cause}.") from None
    return own, plain


class _Foreign(Exception):
    """The value holds something that is not already JSON."""


class _Walk:
    """Builds JSON views within one budget of size."""

    def __init__(self) -> None:
        self._room = MAX_BYTES
        self._owned = False

    def copy(self, value: object) -> tuple[Any, Json]:
        room, self._owned = self._room, False
        try:
            plain = self._view(value, 1)
        except _Foreign:
            from copy import deepcopy

            self._room, self._owned = room, True
            own = deepcopy(value)
            return own, self._view(own, 1)
        return plain, plain

    def key(self, key: object) -> str:
        if type(key) is not str:
            raise BadArguments("has a key that is not a string")
        self._view(key, 0)
        return key

    def _view(self, value: Any, depth: int) -> Json:
        kind = type(value)
        self._room -= len(value) + _BYTES_PER_VALUE if kind is str else _BYTES_PER_VALUE
        if self._room < 0:
            raise BadArguments(f"takes the call past the limit of {MAX_BYTES >> 20} MiB")
        if kind is str:
            if not value.isascii():
                try:
                    value.encode()
                except UnicodeEncodeError:
                    raise BadArguments("holds text that is not valid Unicode") from None
            return value
        if kind is bool or value is None or ((kind is int or kind is float) and -1e18 < value < 1e18):
            return value
        if kind is int or kind is float or kind is Decimal:
            if (kind is int and value.bit_length() > 1024) or not in_range(exact(value)):
                raise BadArguments(f"holds a number that is not finite, or is beyond 1e±{LARGEST_EXPONENT}")
            return value
        if depth > MAX_DEPTH:
            raise BadArguments(f"is nested more than {MAX_DEPTH} levels deep")
        if kind is list:
            return [self._view(item, depth + 1) for item in value]
        if kind is dict:
            if is_simple(copied := value.copy()):
                self._room -= len(encode_json(copied)) + 2 * _BYTES_PER_VALUE * len(copied)
                if self._room >= 0:
                    return copied
            return {self.key(key): self._view(item, depth + 1) for key, item in copied.items()}
        unwrapped = _unwrap(value)
        if not self._owned:
            raise _Foreign
        return self._view(unwrapped, depth + 1)


def _unwrap(value: Any) -> object:
    """One step from a Python type towards JSON."""
    import dataclasses
    from pathlib import PurePath
    from uuid import UUID

    if isinstance(value, Enum):
        return value.value
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, PurePath | UUID):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    pydantic = sys.modules.get("pydantic")
    if pydantic and isinstance(value, pydantic.BaseModel):
        # The fields as the function will read them: a model's serialisers may hide or rewrite some.
        fields = {name: getattr(value, name) for name in type(value).model_fields}
        return fields["root"] if isinstance(value, pydantic.RootModel) else {**(value.model_extra or {}), **fields}
    raise BadArguments(f"holds a value of type {type(value).__name__}, which the policy cannot judge")
