"""Moves the oldest records to an archive. Nothing but the log and its index is touched."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from msgspec import Struct

from shutgate.audit import archive, chains, index, reading, records, snapshots
from shutgate.audit.chains import ChainHead, ChainVerifier, StoredRecord
from shutgate.audit.verification import Progress
from shutgate.store import Store, StoreError, Transaction
from shutgate.store.confirmed_time import NEAR_SECONDS
from shutgate.text import format_time

_AT_ONCE = 2000


class Pruned(Struct, frozen=True):
    records: int
    through_seq: int


def prune(
    store: Store, before: float, path: str, by: str, progress: Progress = lambda seq: None, last_seq: int | None = None
) -> Pruned:
    """Archives the records that are older than `before`, and none after `last_seq`. With none, it makes no file.

    The archive is on disk before the log's start is moved, and rows are deleted only after that, a few at a time.
    Raises OSError, with the store unchanged, if the file exists or cannot be written.
    """
    anchors = chains.anchors(store)
    rows = _older(store, chains.end_of(anchors), store.settled_seq() if last_seq is None else last_seq, before)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            verifier = _write(store, anchors, rows, file, progress)
            _sync(file, path)
        except BaseException:
            os.unlink(path)
            raise
    heads = verifier.heads()
    pruned = Pruned(verifier.records, chains.end_of(heads))
    if pruned.records:
        _move_start(store, anchors, heads, pruned, path, by)
    else:
        os.unlink(path)
    _delete(store, pruned.through_seq, progress)
    return pruned


def _older(store: Store, after_seq: int, last_seq: int, before: float) -> Iterator[tuple[StoredRecord, str | None]]:
    """Yields the records up to the first that is not older than `before`, each with the policy that it names.

    Records that a wrong clock dated in the future are as old as the next one that is not.
    """
    future = max(before, store.now() + NEAR_SECONDS)
    next_seq, next_dated = 0, 0.0
    for seq, chain, body, digest in chains.stored(store, after_seq, last_seq):
        logged = reading.read(seq, body, digest)
        dated = records.seconds(logged)
        if dated > future:
            if seq > next_seq:
                next_seq, next_dated = _next_not_after(store, seq, last_seq, future)
            dated = next_dated
        if dated >= before:
            return
        yield (seq, chain, body, digest), logged["policy"]


def _next_not_after(store: Store, after_seq: int, last_seq: int, future: float) -> tuple[int, float]:
    """Returns the seq and time of the next record that is not dated in the future, if there is one."""
    for seq, _, body, digest in chains.stored(store, after_seq, last_seq):
        dated = records.seconds(reading.read(seq, body, digest))
        if dated <= future:
            return seq, dated
    return last_seq, future


def _write(
    store: Store,
    anchors: list[ChainHead],
    rows: Iterable[tuple[StoredRecord, str | None]],
    file: BinaryIO,
    progress: Progress,
) -> ChainVerifier:
    verifier, named = ChainVerifier(), set[str | None]()
    verifier.resume(anchors)
    archive.write(file, archive.ArchiveStart(archive.FORMAT, store.id, format_time(store.now()), anchors))
    for row, policy in rows:
        verifier.check_record(*row)
        archive.write(file, archive.ArchivedRecord.of(row))
        named.add(policy)
        if verifier.records % _AT_ONCE == 0:
            progress(row[0])
    if verifier.faults:
        raise StoreError(f"{verifier.faults[0]} A damaged log is not pruned; see `shutgate verify`.")
    for digest in sorted(filter(None, named)):
        for snapshot in snapshots.find(store, digest):
            archive.write(file, archive.ArchivedPolicy.of(snapshot))
    archive.write(file, archive.ArchiveEnd(verifier.records, verifier.heads()))
    return verifier


def _sync(file: BinaryIO, path: str) -> None:
    file.flush()
    os.fsync(file.fileno())
    folder = os.open(os.path.dirname(os.path.abspath(path)), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _move_start(
    store: Store, anchors: list[ChainHead], heads: list[ChainHead], pruned: Pruned, path: str, by: str
) -> None:
    policy_version, name = snapshots.latest(store), os.path.basename(path)
    detail = f"{by} archived {pruned.records:,} records, up to record {pruned.through_seq}, in {name}."
    fields = {"archive": name, "through": pruned.through_seq, "anchors": chains.anchors_digest(heads)}
    rows = [(head.chain, head.seq, bytes.fromhex(head.hash)) for head in heads]

    def move(tx: Transaction) -> None:
        tx.lock(b"prune")
        if tx.rows("SELECT coalesce(max(seq), 0) FROM anchors") != [(chains.end_of(anchors),)]:
            raise StoreError(f"Another `prune` has just run, so this one removed nothing. Delete {path}.")
        tx.execute("DELETE FROM anchors")
        tx.insert("anchors", rows)
        records.note(tx, policy_version, "prune", detail=detail, by=by, **fields)

    store.write(move, durable=True)


def _delete(store: Store, through: int, progress: Progress) -> None:
    """Deletes the archived rows, including any that an interrupted run left behind."""
    while True:
        ((first,),) = store.read("SELECT min(seq) FROM records")
        if first is None or first > through:
            break
        _write_and_pause(store, "DELETE FROM records WHERE seq <= ?", [(min(first + _AT_ONCE, through),)])
        progress(first)
    # The index holds names of runs and users, which should not outlive their records.
    sql = f"SELECT term, span FROM span_terms WHERE (term, span) > (?, ?) AND span < ? ORDER BY 1, 2 LIMIT {_AT_ONCE}"
    terms: Sequence[Sequence[Any]] = [("", 0)]
    while terms := store.read(sql, (*terms[-1], (through + 1) // index.SPAN)):
        _write_and_pause(store, "DELETE FROM span_terms WHERE term = ? AND span = ?", terms)
    store.scrub()


def _write_and_pause(store: Store, sql: str, params: Sequence[Sequence[Any]]) -> None:
    store.write(lambda tx: tx.execute_many(sql, params))
    time.sleep(0.005)  # SQLite has no queue, so calls get in only between transactions
