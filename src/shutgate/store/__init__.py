"""The store: transactions with bounded waits, from threads, event loops and forked processes."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from shutgate.store.database import Database, Pace, Row
from shutgate.store.errors import Busy, Stale, StoreError
from shutgate.store.migrations import Identity, identify
from shutgate.store.sqlite import SQLite
from shutgate.store.transaction import Receipt, Transaction

if TYPE_CHECKING:
    from shutgate.store.committer import Committer

__all__ = ["Receipt", "Store", "StoreError", "Transaction"]

T = TypeVar("T")
PATIENCE_SECONDS = 4.0
_PATIENCE_IN_OUTAGE_SECONDS = 0.25
_UPKEEP_EVERY = 256  # inline commits between those sent to the thread, where the database may tidy its journal


class _Slot:
    """A connection, opened when first needed, for one thread at a time."""

    __slots__ = ("lock", "tx", "writing")

    def __init__(self, writing: bool) -> None:
        self.lock = threading.Lock()
        self.tx: Transaction | None = None
        self.writing = writing

    def disconnect(self) -> None:
        tx, self.tx = self.tx, None
        if tx:
            tx.db.close()


class Store:
    def __init__(self, location: str | os.PathLike[str], *, create: bool = True) -> None:
        """`location` is a folder. Raises StoreError if the store cannot be opened, or is absent and not to be made."""
        self.database = _database(os.fspath(location), create)
        self.location = self.database.location
        self.now = self.database.now
        self._create = create
        self._identity: Identity | None = None
        self._writer, self._reader = _Slot(writing=True), _Slot(writing=False)
        self._patience = PATIENCE_SECONDS
        self._committer: Committer | None = None
        self._inline = 0
        self._closed = False
        _open_stores.add(self)
        identity = self._use(self._writer, lambda _: self._identity, None)
        assert identity is not None
        self.id, self.digest_key = identity.id, identity.digest_key

    def write(self, work: Callable[[Transaction], T], durable: bool = False) -> T:
        """Runs `work` in one transaction. `durable` waits for the disk."""
        return self._use(self._writer, work, Pace.DURABLE if durable else Pace.QUICK)

    async def awrite(self, work: Callable[[Transaction], T], durable: bool = False, keep: bool = False) -> T:
        """As `write`, without holding up the event loop: whatever might wait goes to a thread.

        Work that has not started when its task is cancelled is dropped, unless `keep` is set.
        """
        self._inline += 1
        if not durable and self._writer.tx and self.database.folder and self._inline % _UPKEEP_EVERY > 1:
            try:
                return self._use(self._writer, work, Pace.INLINE)
            except Busy:
                pass
        if self._committer is None:
            from shutgate.store.committer import Committer

            self._committer = Committer(self)
        return await self._committer.submit(work, durable, keep)  # type: ignore[no-any-return]

    def read(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        """One query, which holds up no writer."""

        def query(tx: Transaction) -> list[Row]:
            tx.db.prepare(Pace.QUICK)
            return tx.db.rows(sql, params)

        return self._use(self._reader, query, None)

    def scrub(self) -> None:
        """Removes erased values from the journal too. If the store is too busy, ordinary use soon overwrites them."""
        try:
            self._use(self._reader, lambda tx: tx.db.scrub(), None, _PATIENCE_IN_OUTAGE_SECONDS)
        except Busy:
            return

    def close(self) -> None:
        self._closed = True
        for slot in (self._reader, self._writer):
            with slot.lock:
                slot.disconnect()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _use(self, slot: _Slot, work: Callable[[Transaction], T], pace: Pace | None, patience: float = 0.0) -> T:
        """With no `pace`, the work gets the connection as it is, outside any transaction."""
        if not slot.lock.acquire(False) and (pace is Pace.INLINE or not slot.lock.acquire(True, PATIENCE_SECONDS)):
            raise Busy(f"The store at {self.location} did not answer in time.")
        try:
            deadline, pause = 0.0, 0.00005
            while True:
                try:
                    tx = slot.tx or self._connect(slot)
                    result = work(tx) if pace is None else tx.perform(work, pace, self.now())
                    break
                except (Busy, Stale) as error:
                    deadline = deadline or time.monotonic() + (patience or self._patience)
                    if time.monotonic() > deadline:
                        self._patience = self._patience if patience else _PATIENCE_IN_OUTAGE_SECONDS
                        raise Busy(str(error) or f"The store at {self.location} keeps refusing records.") from None
                    if isinstance(error, Busy):
                        if pace is Pace.INLINE:
                            raise
                        time.sleep(pause)
                        pause = min(pause * 1.5, 0.002)
                except StoreError:
                    slot.disconnect()
                    raise
            if pace is None:
                return result
            self._patience = PATIENCE_SECONDS
            if not tx.afterwards:
                return result
            afterwards, tx.afterwards = tx.afterwards, []
        finally:
            slot.lock.release()
        for action in afterwards:
            action()
        return result

    def _connect(self, slot: _Slot) -> Transaction:
        if self._closed:
            raise StoreError("The gate has been closed. Open a new one.")
        connection = self.database.connect(slot.writing)
        try:
            identity = identify(self.database, connection, self._create and self._identity is None)
            # A new store in the same place has none of the old one's blocks, counters or balances.
            if self._identity not in (None, identity):
                raise StoreError(f"The store at {self.location} has been replaced. Put it back, or restart.")
        except BaseException:
            connection.close()
            raise
        self._identity, slot.tx = identity, Transaction(connection)
        return slot.tx

    def _before_fork(self) -> None:
        for slot in (self._reader, self._writer):
            slot.lock.acquire()
            slot.disconnect()

    def _after_fork(self, child: bool) -> None:
        self._reader.lock.release()
        self._writer.lock.release()
        if child:
            self._committer = None


def _database(location: str, create: bool) -> Database:
    if "://" in location:
        raise StoreError("A store is a folder; this release does not take a URL.")
    return SQLite(location, create)


# A connection that crosses a fork loses records: the child believes that it holds the parent's locks.
_open_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()
_forking: list[Store] = []
_fork_lock = threading.Lock()


def _before_fork() -> None:
    _fork_lock.acquire()
    for store in list(_open_stores):
        store._before_fork()
        _forking.append(store)


def _after_fork(child: bool) -> None:
    while _forking:
        _forking.pop()._after_fork(child)
    _fork_lock.release()


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)
