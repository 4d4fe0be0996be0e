"""One transaction, as a piece of work sees it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from shutgate.store.database import DatabaseConnection, Receipt, Row
from shutgate.store.errors import WriteConflict


class PendingChanges(Protocol):
    """Changes that are collected in memory during a transaction, and written at its end."""

    def save(self) -> None: ...


T = TypeVar("T")
D = TypeVar("D", bound=PendingChanges)


class Transaction:
    """The work that is given a transaction may run more than once, so it must change nothing but the store."""

    def __init__(
        self, connection: DatabaseConnection, now: float, epoch: int, cache: dict[object, Any], retrying: bool
    ) -> None:
        self.now = now
        self.retrying = retrying  # whether an earlier attempt at this work failed
        self.afterwards: list[Callable[[], None]] = []  # run once the commit is done and the connection is free
        self._connection = connection
        self._epoch = epoch
        self._moved_epoch = False
        self._cache = cache
        self._drafts: dict[object, Any] = {}
        self._records: list[Receipt] = []

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        return self._connection.rows(sql, params)

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        """Returns the number of rows changed."""
        return self._connection.execute(sql, params)

    def execute_many(self, sql: str, params: Sequence[Sequence[Any]]) -> None:
        """Runs the statement for each set of parameters. On PostgreSQL it costs no round trip of its own."""
        self._connection.execute_many(sql, params)

    def insert(self, table: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """`on_conflict` is the statement's last clause, such as `ON CONFLICT DO NOTHING`."""
        self._connection.insert(table, rows, on_conflict)

    def insert_at_commit(self, table: str, row: Row, on_conflict: str = "") -> None:
        """As `insert`, in one statement with the rows of other work. No query of this transaction sees the row."""
        self.draft(_NewRows).by_statement[table, on_conflict].append(row)

    def lock(self, *keys: bytes) -> None:
        """Take a lock before reading anything that is then written back."""
        self._connection.lock(keys)

    def append(self, body: bytes) -> Receipt:
        """Adds a record to the log when the transaction commits."""
        receipt = Receipt(body)
        self._records.append(receipt)
        return receipt

    def cached(self, load: Callable[["Transaction"], T]) -> T:
        """Returns the result of `load`, which the connection keeps until some writer calls `move_epoch`.

        Use it only in work that appends a record: on PostgreSQL it is the append that checks the epoch.
        """
        if load not in self._cache:
            self._cache[load] = load(self)
        return self._cache[load]  # type: ignore[no-any-return]

    def move_epoch(self) -> None:
        """Makes every connection, in every process, drop what it has cached before its next record."""
        self.lock(b"epoch")
        # This transaction may already have used its cache, so it must not skip over another writer's move.
        if not self.execute("UPDATE state SET epoch = epoch + 1 WHERE epoch = ?", (self._epoch,)):
            raise WriteConflict
        self._epoch += 1
        self._moved_epoch = True
        self._cache = {}  # what is loaded from here on is uncommitted, so the connection must not keep it

    def draft(self, make: Callable[["Transaction"], D]) -> D:
        """Returns one object for the whole transaction, however many pieces of work share it."""
        if make not in self._drafts:
            self._drafts[make] = make(self)
        return self._drafts[make]  # type: ignore[no-any-return]

    def save_drafts(self) -> None:
        for draft in list(self._drafts.values()):
            draft.save()
        self._drafts.clear()

    def commit(self) -> None:
        """The store calls this when the work has returned."""
        if self._drafts:
            self.save_drafts()
        self._connection.commit(self._records, self._epoch, self._moved_epoch)


class _NewRows:
    def __init__(self, tx: Transaction) -> None:
        self.by_statement: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
        self._tx = tx

    def save(self) -> None:
        for (table, on_conflict), rows in self.by_statement.items():
            self._tx.insert(table, rows, on_conflict)
