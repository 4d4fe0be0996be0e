"""Reads a trace: JSON Lines of `run_id`, `tool` and `args`, and optionally `agent`, `tenant`, `user` and `ok`."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from typing import IO, Any

import msgspec
from msgspec import Struct

from shutgate.policy.arguments import MAX_BYTES
from shutgate.policy.errors import PolicyError, Problem
from shutgate.policy.lock import bad_json
from shutgate.policy.values import parse_json
from shutgate.text import did_you_mean

_FORM = 'Write UTF-8 with one call on each line, as {"run_id": "r1", "tool": "kb.read", "args": {}}.'
_OTHER_NAMES_FOR_ARGS = frozenset({"arguments", "input", "params", "parameters", "kwargs", "tool_input"})
_REPORT_EVERY = 4096


class Traced(Struct, gc=False):
    tool: str
    run_id: str | int | None = None
    args: dict[str, Any] | None = None
    agent: str | None = None
    tenant: str | int | None = None
    user: str | int | None = None
    ok: bool | None = None


def read_trace(
    file: IO[bytes], name: str, progress: Callable[[int], None] = lambda position: None
) -> Iterator[tuple[int, Traced]]:
    """Each call with its line. Raises PolicyError at the first line that is not one."""
    number = position = calls = 0
    while line := file.readline(MAX_BYTES + 1):
        number, position = number + 1, position + len(line)
        if number % _REPORT_EVERY == 0:
            progress(position)
        if len(line) > MAX_BYTES:
            raise PolicyError([Problem(name, number, 1, f"This line is over {MAX_BYTES >> 20} MiB.", _FORM)])
        if line := line.removeprefix(BOM_UTF8).rstrip():
            calls += 1
            yield number, _call(line, name, number)
    if not calls:  # as a failed export leaves it, which must not pass for a trace with no denials
        raise PolicyError([Problem(name, 1, 1, "The trace is empty.", _FORM)])


def _call(line: bytes, name: str, number: int) -> Traced:
    try:
        data = parse_json(line)
    except ValueError as error:
        raise bad_json(error, name, _FORM, number) from None
    try:
        call = msgspec.convert(data, Traced)
    except msgspec.ValidationError as error:
        raise PolicyError([Problem(name, number, 1, f"This is not a call: {error}.", _FORM)]) from None
    if call.args is None and "args" not in data:
        # Judging the call as if it had no arguments would give a wrong answer without a word.
        for key in data:
            if key in _OTHER_NAMES_FOR_ARGS or (type(data[key]) is dict and did_you_mean(key, ["args"])):
                raise PolicyError([Problem(name, number, 1, f"The arguments belong in `args`, not `{key}`.", _FORM)])
    return call
