"""Proves the log whole: every hash follows from the one before, and a checkpoint's records are still there."""

from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct

from shutgate.audit import snapshots
from shutgate.policy.source import digest_of
from shutgate.store import Store
from shutgate.store.chain import GENESIS, link
from shutgate.text import format_time

_PAGE = 2000
_MOST_FAULTS = 20


class Head(Struct, frozen=True):
    chain: int
    seq: int
    hash: str


class Checkpoint(Struct, frozen=True):
    """The end of each chain at one moment. Kept elsewhere, it shows a cut tail or a rewritten log."""

    format: int
    store: str
    time: str
    heads: list[Head]


class Verification(Struct):
    records: int = 0
    faults: list[str] = []
    heads: dict[int, tuple[int, bytes]] = {}

    def fault(self, text: str) -> None:
        if len(self.faults) < _MOST_FAULTS:
            self.faults.append(text)

    def checkpoint(self, store: Store) -> Checkpoint:
        heads = [Head(chain, seq, digest.hex()) for chain, (seq, digest) in sorted(self.heads.items())]
        return Checkpoint(1, store.id, format_time(store.now()), heads)


def parse_checkpoint(data: bytes) -> Checkpoint:
    """Raises ValueError with the cause."""
    try:
        checkpoint = msgspec.json.decode(data.decode("utf-8-sig"), type=Checkpoint)
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from None
    if checkpoint.format != 1:
        raise ValueError(f"it has format {checkpoint.format}, which needs a newer Shutgate")
    return checkpoint


def verify(
    store: Store, checkpoint: Checkpoint | None = None, progress: Callable[[int], None] = lambda seq: None
) -> Verification:
    found = Verification()
    pinned = {head.seq: head for head in checkpoint.heads} if checkpoint else {}
    if checkpoint and checkpoint.store != store.id:
        found.fault("The checkpoint is of another store: this one has been replaced, or the wrong one is named.")
        pinned = {}
    for seq, chain, body, digest in _records(store, progress):
        before, before_hash = found.heads.get(chain, GENESIS)
        if chain == 0 and seq != before + 1:
            found.fault(f"Records between {before} and {seq} have been removed.")
        elif type(body) is not str or link(before, before_hash, body.encode()) != digest:
            found.fault(f"Record {seq} has been changed, or one before it has been removed.")
        found.heads[chain] = seq, digest if type(digest) is bytes else b""
        found.records += 1
        if seq in pinned and pinned.pop(seq) != Head(chain, seq, found.heads[chain][1].hex()):
            found.fault(f"Record {seq} is not the one in the checkpoint: the log has been rewritten.")
    for seq in pinned:
        found.fault(f"Record {seq} is in the checkpoint but not in the log: the log has been cut.")
    for (digest,) in store.read("SELECT digest FROM policies"):
        (snapshot,) = snapshots.find(store, digest)
        if digest_of(snapshot.source, snapshot.variables) != digest:
            found.fault(f"The stored policy {digest} has been changed.")
    return found


def _records(store: Store, progress: Callable[[int], None]) -> Iterator[tuple[int, int, str, bytes]]:
    after = -(2**63)
    sql = f"SELECT seq, chain, body, hash FROM records WHERE seq > ? ORDER BY seq LIMIT {_PAGE}"
    while rows := store.read(sql, (after,)):
        yield from rows
        after = rows[-1][0]
        progress(after)
        if len(rows) < _PAGE:
            return
