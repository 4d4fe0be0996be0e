"""One connection's transactions.

Most calls change nothing but the log. For those the whole transaction is a single INSERT, which fails if another
writer has appended to the chain or moved the epoch since this connection last looked. So what `cached` returned is
known to have been true at the commit, and otherwise the work is simply done again.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from shutgate.store.chain import GENESIS, link
from shutgate.store.database import Connection, Pace, Row
from shutgate.store.errors import StoreError
from shutgate.store.migrations import FORMAT

T = TypeVar("T")


class Receipt(Struct, gc=False):
    body: bytes
    seq: int = 0  # set by the commit


class Transaction:
    """What a piece of work is given. The work may run more than once, so it must change nothing but the store."""

    __slots__ = ("_begun", "_cache", "_contended", "_epoch", "_head", "_records", "afterwards", "db", "now")

    def __init__(self, connection: Connection) -> None:
        self.db = connection
        self.now = 0.0
        self.afterwards: list[Callable[[], None]] = []  # run once the commit is done and the connection is free
        self._records: list[Receipt] = []
        self._cache: dict[object, Any] = {}
        self._head = GENESIS
        self._epoch = -1
        self._begun = False
        self._contended = True

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        if not self._begun:
            self._begin()
        return self.db.rows(sql, params)

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        """The number of rows changed."""
        if not self._begun:
            self._begin()
        return self.db.execute(sql, params)

    def execute_many(self, sql: str, params: Sequence[Sequence[Any]]) -> None:
        if not self._begun:
            self._begin()
        self.db.execute_many(sql, params)

    def lock(self, *keys: bytes) -> None:
        """Take this before reading anything that is then written back."""
        if not self._begun:
            self._begin()
        self.db.lock(keys)

    def append(self, body: bytes) -> Receipt:
        receipt = Receipt(body)
        self._records.append(receipt)
        return receipt

    def cached(self, load: Callable[["Transaction"], T]) -> T:
        """The result of `load`, kept until some writer calls `move_epoch`. Only for work that appends a record."""
        try:
            return self._cache[load]  # type: ignore[no-any-return]
        except KeyError:
            value = self._cache[load] = load(self)
            return value

    def move_epoch(self) -> None:
        """Makes every connection, in every process, drop what it has cached before its next record."""
        self.execute("UPDATE state SET epoch = epoch + 1")
        self._catch_up()

    def perform(self, work: Callable[["Transaction"], T], pace: Pace, now: float) -> T:
        db = self.db
        db.prepare(pace)
        self.now = now
        try:
            if self._contended:
                self._begin()
                self._catch_up()
            result = work(self)
            if len(self._records) > 1 and not self._begun:
                self._begin()
            seq, digest = self._head
            for record in self._records:
                digest = link(seq, digest, record.body)
                seq = record.seq = db.append(seq, self._epoch, record.body.decode(), digest)
            if self._begun:
                db.commit()
            self._head = seq, digest
            return result
        except BaseException:
            self._contended = True
            self._cache.clear()
            self.afterwards.clear()
            db.rollback()
            raise
        finally:
            self._begun = False
            self._records.clear()

    def _begin(self) -> None:
        self.db.begin()
        self._begun = True

    def _catch_up(self) -> None:
        ((version, epoch),) = self.db.rows("SELECT format, epoch FROM state")
        if version != FORMAT:
            raise StoreError(f"The store has been migrated to format {version}. Upgrade Shutgate.")
        if epoch != self._epoch:
            self._cache.clear()
        head = self.db.head()
        # While others keep writing, looking first is cheaper than trying and failing.
        self._contended = head != self._head
        self._head, self._epoch = head, epoch
