"""What SQLite and PostgreSQL must each provide. The rest of the store is written once, on top of this."""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache
from typing import Any, Protocol

from msgspec import Struct

from shutgate.store.clock import Clock

Row = tuple[Any, ...]


class Receipt(Struct, gc=False):
    """A record that a transaction appends to the log."""

    body: bytes
    seq: int = 0  # set by the commit


class StoreState(Struct, gc=False):
    """The one row of the table `state`."""

    format: int
    id: str
    epoch: int  # increases whenever something changes that a connection may have cached
    closed: str | None  # why the store takes no records, if it does not


class Durability(Enum):
    INLINE = 0  # as QUICK, but on an event loop, so it waits for no lock and does no checkpoint
    QUICK = 1  # survives `kill -9`
    DURABLE = 2  # survives a power cut


@lru_cache(maxsize=512)
def insert_statement(table: str, columns: int, rows: int, on_conflict: str) -> str:
    row = f"({', '.join('?' * columns)})"
    return f"INSERT INTO {table} VALUES {', '.join([row] * rows)} {on_conflict}"


class DatabaseConnection(Protocol):
    """Statements take `?` parameters. Failures are raised as StoreError or WriteConflict."""

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]: ...

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        """Returns the number of rows changed."""

    def execute_many(self, sql: str, params: Sequence[Sequence[Any]]) -> None: ...

    def insert(self, table: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """`on_conflict` is the statement's last clause, such as `ON CONFLICT DO NOTHING`."""

    def prepare(self, durability: Durability) -> None:
        """Is called before each transaction or query. Raises StoreError if a commit might be lost."""

    def begin(self) -> None: ...

    def state(self, fresh: bool) -> StoreState:
        """Is called after `begin`. Unless `fresh` is set, it may return what it read last, which `commit` checks."""

    def lock(self, keys: Sequence[bytes]) -> None:
        """Keeps other transactions that name any of these keys waiting until this one ends."""

    def commit(self, records: Sequence[Receipt], epoch: int, moved_epoch: bool) -> None:
        """Appends the records and commits. Raises WriteConflict if there are records and `epoch` is out of date."""

    def rollback(self) -> None: ...

    def settled_seq(self) -> int:
        """Returns the last record's seq, once no record can still appear before it."""

    def scrub(self) -> None:
        """Removes erased values from the database's own journals, where that is possible."""

    def close(self) -> None: ...


class Database(Protocol):
    location: str  # safe to show
    folder: str | None  # where its files are, if they are on this machine
    types: dict[str, str]  # fills in the words in braces in the schema
    writers: int  # how many connections can usefully write at once
    max_group_size: int  # how many pieces of work may share a transaction

    @property
    def clock(self) -> Clock: ...

    def connect(self, writing: bool) -> DatabaseConnection: ...

    def has_tables(self, connection: DatabaseConnection) -> bool: ...

    def create_namespace(self, connection: DatabaseConnection) -> None:
        """Makes the place for a new store's tables, if the database needs one."""

    @property
    def now(self) -> Callable[[], float]:
        """Reads the clock that expiry and limits' windows go by."""
