"""What a contender offers to be timed."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bench.peers.workload import Arguments, Tool

# decide: a decision alone. record: a decision and its audit record. call: the tool runs too, with all its records.
Kind = Literal["decide", "record", "call"]


@dataclass(frozen=True)
class Operation:
    """`attempt(tool, arguments)` says whether the call was allowed, and builds any request object its library needs."""

    attempt: Callable[[str, Arguments], bool | Awaitable[bool]]
    count_records: Callable[[], int] | None = None
    records_per_call: int = 1
    tool: Tool | None = None


def count_lines(path: Path) -> int:
    with path.open("rb") as lines:
        return sum(1 for _ in lines)
