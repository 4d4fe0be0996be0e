"""What a database must provide. Everything else about the store is written once, above this."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, Protocol

Row = tuple[Any, ...]


class Pace(Enum):
    INLINE = 0  # on an event loop: no waiting, and no disk upkeep
    QUICK = 1  # survives `kill -9`
    DURABLE = 2  # survives a power cut


class Connection(Protocol):
    """Statements take `?` parameters. Failures are raised as StoreError, Busy or Stale."""

    chain: int  # the chain that this connection appends to

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]: ...

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        """The number of rows changed."""

    def execute_many(self, sql: str, params: Sequence[Sequence[Any]]) -> None: ...

    def prepare(self, pace: Pace) -> None:
        """Called before each transaction. Raises StoreError if what it commits might be lost."""

    def begin(self) -> None: ...

    def lock(self, keys: Sequence[bytes]) -> None:
        """Keeps other transactions that name any of these keys waiting until this one ends."""

    def head(self) -> tuple[int, bytes]:
        """The seq and hash of this chain's last record."""

    def append(self, after_seq: int, epoch: int, body: str, digest: bytes) -> int:
        """Inserts a record and returns its seq. Raises Stale if the chain or the epoch has moved."""

    def commit(self) -> None: ...

    def rollback(self) -> None: ...

    def scrub(self) -> None:
        """Removes erased values from the database's own journals, where that is possible."""

    def close(self) -> None: ...


class Database(Protocol):
    location: str  # safe to show
    folder: str | None  # where its files are, if they are on this machine
    types: dict[str, str]  # fills in the schema
    writers: int  # how many connections can usefully write at once
    settle_seconds: float  # how long a record may take to appear after one with a higher seq

    def connect(self, writing: bool) -> Connection: ...

    def has_schema(self, connection: Connection) -> bool: ...

    def now(self) -> float:
        """The clock that expiry and windows go by."""
