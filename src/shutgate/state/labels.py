"""The labels that runs have taken on. A label is never removed."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec import Struct

from shutgate.audit.records import RecordHeader, append
from shutgate.store import Transaction

Read = Callable[[str, Sequence[Any]], list[tuple[Any, ...]]]  # runs a query, in a transaction or outside any


class HeldLabel(Struct, frozen=True):
    name: str
    source: str | None  # the tool that brought it; None if the caller added it
    since: float


class RunLabels(Struct, frozen=True):
    """Where a run's labels are kept, and those that its caller adds."""

    keys: Sequence[bytes] = ()  # one for each run that shares these labels; none if the policy has no labels
    claimed: frozenset[str] = frozenset()


def read(query: Read, keys: Sequence[bytes]) -> dict[bytes, list[HeldLabel]]:
    sql = "SELECT label, source, since FROM labels WHERE run_key = ?"
    return {key: [HeldLabel(*row) for row in query(sql, (key,))] for key in keys}


def current(tx: Transaction, run: RunLabels, header: RecordHeader) -> dict[str, HeldLabel]:
    """The run's labels. Those that the caller adds, or that a run which shares its labels has, are stored first."""
    if not run.keys:
        return {}
    tx.lock(*run.keys)
    stored = read(tx.rows, run.keys)
    held = {label.name: label for labels in stored.values() for label in labels}
    for key, labels in stored.items():
        _store(tx, [key], [label for name, label in held.items() if all(name != each.name for each in labels)])
    return held | take(tx, run, header, run.claimed - held.keys(), source=None)


def take(
    tx: Transaction, run: RunLabels, header: RecordHeader, names: Iterable[str], source: str | None
) -> dict[str, HeldLabel]:
    """Adds labels that the run does not have yet, each with a record. Call `current` first."""
    taken = {name: HeldLabel(name, source, tx.now) for name in sorted(names)}
    _store(tx, run.keys, list(taken.values()))
    for name in taken:
        append(tx, header.record("label", tool=source, data={"label": name}))
    return taken


def _store(tx: Transaction, keys: Sequence[bytes], labels: list[HeldLabel]) -> None:
    tx.insert("labels", [(key, label.name, label.source, label.since) for key in keys for label in labels])
