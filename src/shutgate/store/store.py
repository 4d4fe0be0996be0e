"""Opens a store, and runs transactions and queries on it."""

import os
import re
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from shutgate.store.database import Database, DatabaseConnection, Durability, Row
from shutgate.store.errors import ConnectionDropped, StoreBusy, StoreError, WriteConflict
from shutgate.store.forks import watch_forks
from shutgate.store.group_commit import GroupCommitter
from shutgate.store.migrations import FORMAT, StoreIdentity, identify
from shutgate.store.pool import ConnectionPool, PooledConnection
from shutgate.store.sqlite import SQLite
from shutgate.store.transaction import Transaction

T = TypeVar("T")
Attempt = Callable[[PooledConnection, DatabaseConnection, bool], T]  # the last argument says whether it is a retry

POSTGRES_SCHEMES = ("postgresql://", "postgres://")
TIMEOUT_SECONDS = 4.0
_TIMEOUT_IN_OUTAGE_SECONDS = 0.25
_FIRST_PAUSE_SECONDS = 0.00005
_MAX_PAUSE_SECONDS = 0.002
_MAX_INLINE_COMMITS = 256  # after so many, one goes to a thread, where SQLite may checkpoint its journal


class Store:
    def __init__(self, location: str | os.PathLike[str], *, create: bool = True, moving: bool = False) -> None:
        """`location` is a folder or a URL. Raises StoreError if it cannot be opened, or is absent and not to be made.

        Only `migrate` is `moving`, which may write to a store that is closed to everyone else.
        """
        self.database = _database(os.fspath(location), create)
        self.location = self.database.location
        self.address = self.database.folder or os.fspath(location)  # opens it again, and may hold a password
        self.is_remote = self.database.folder is None  # every query and commit then waits for the network
        self.now = self.database.now
        self._create = create
        self._moving = moving
        self._identity: StoreIdentity | None = None
        self._writers = ConnectionPool(self.database.writers, True, self.location)
        self._readers = ConnectionPool(1, False, self.location)
        self._write_timeout_seconds = TIMEOUT_SECONDS
        self._committer: GroupCommitter | None = None
        self._inline_commits_left = 0
        watch_forks(self)
        identity = self._run(self._writers, lambda *_: self._identity, TIMEOUT_SECONDS)
        assert identity is not None
        self.id, self.digest_key = identity.id, identity.digest_key

    def write(self, work: Callable[[Transaction], T], durable: bool = False) -> T:
        """Runs `work` in one transaction, and returns its result. A `durable` commit waits for the disk."""
        if self._should_share_commit():
            return self._group_committer().write(work, durable)  # type: ignore[no-any-return]
        return self._commit(work, Durability.DURABLE if durable else Durability.QUICK)

    def awrite(self, work: Callable[[Transaction], T], durable: bool = False, keep: bool = False) -> Awaitable[T]:
        """As `write`, without holding up the event loop: whatever might wait goes to a thread.

        Work that has not started when its task is cancelled is dropped, unless `keep` is set.
        """
        return self._group_committer().awrite(work, durable, keep)

    def rehearse(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` in a transaction that is always rolled back, and returns its result.

        Nothing is recorded or changed, and nothing in `afterwards` runs.
        """

        def attempt(member: PooledConnection, connection: DatabaseConnection, retrying: bool) -> T:
            # As on a retry, nothing is assumed, since there will be no commit to check it.
            result = work(self._begin(member, connection, Durability.QUICK, retrying=True))
            connection.rollback()
            return result

        return self._run(self._writers, attempt, self._write_timeout_seconds)

    def read(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        """Runs one query, which holds up no writer."""
        return self._query(lambda connection: connection.rows(sql, params), TIMEOUT_SECONDS)

    def settled_seq(self, timeout_seconds: float = TIMEOUT_SECONDS) -> int:
        """Returns the log's end, before which no record can still appear. Commits may finish out of seq order."""
        return self._query(lambda connection: connection.settled_seq(), timeout_seconds)

    def scrub(self) -> None:
        """Removes erased values from the journal too. If the store is too busy, ordinary use soon overwrites them."""
        try:
            self._query(lambda connection: connection.scrub(), _TIMEOUT_IN_OUTAGE_SECONDS)
        except StoreBusy:
            return

    def close(self) -> None:
        """Any thread may call this, at any moment, and more than once."""
        self._writers.close()
        self._readers.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def before_fork(self) -> None:
        self._readers.before_fork()
        self._writers.before_fork()

    def after_fork(self, child: bool) -> None:
        self._readers.after_fork()
        self._writers.after_fork()
        if child:
            self._committer = None

    def _should_share_commit(self) -> bool:
        """Threads that would take turns with SQLite's one connection share a commit instead."""
        if self.database.writers > 1:
            return False
        user = self._writers.members[0].user
        if user is not None:
            return user != threading.get_ident()  # A signal handler cannot wait for the code that it has interrupted.
        return self._committer is not None and self._committer.busy

    def _group_committer(self) -> GroupCommitter:
        if self._committer is None:
            # Half of the connections are left for callers' own threads.
            threads = max(1, self.database.writers // 2)
            self._committer = GroupCommitter(self._commit, threads, self.database.max_group_size)
        return self._committer

    def _commit(self, work: Callable[[Transaction], T], durability: Durability) -> T:
        """Runs and commits the work on this thread. An INLINE commit raises StoreBusy where another would wait."""

        def attempt(member: PooledConnection, connection: DatabaseConnection, retrying: bool) -> tuple[Transaction, T]:
            tx = self._begin(member, connection, durability, retrying)
            result = work(tx)
            tx.commit()
            return tx, result

        if durability is Durability.INLINE:
            if self._inline_commits_left <= 0 or self._writers.members[0].connection is None:
                raise StoreBusy("This commit may have to wait for the disk.")
            self._inline_commits_left -= 1
            tx, result = self._run(self._writers, attempt, 0.0)
        else:
            try:
                tx, result = self._run(self._writers, attempt, self._write_timeout_seconds)
            except StoreBusy:
                self._write_timeout_seconds = _TIMEOUT_IN_OUTAGE_SECONDS  # so that callers do not pile up
                raise
            if not self.is_remote:  # every commit to a server waits for it, so none is inline
                self._inline_commits_left = _MAX_INLINE_COMMITS
        self._write_timeout_seconds = TIMEOUT_SECONDS
        for action in tx.afterwards:
            _run_after_commit(action)
        return result

    def _begin(
        self, member: PooledConnection, connection: DatabaseConnection, durability: Durability, retrying: bool
    ) -> Transaction:
        connection.prepare(durability)
        connection.begin()
        state = connection.state(retrying)
        if state.format != FORMAT or state.id != self.id:
            # Connecting again finds out which of the two it is.
            raise ConnectionDropped("The store has been replaced, or migrated by a newer release.")
        if state.closed and not self._moving:
            raise StoreError(state.closed)
        if state.epoch != member.cache_epoch:
            member.cache = {}
            member.cache_epoch = state.epoch
        return Transaction(connection, self.now(), state.epoch, member.cache, retrying)

    def _query(self, query: Callable[[DatabaseConnection], T], timeout_seconds: float) -> T:
        def attempt(member: PooledConnection, connection: DatabaseConnection, retrying: bool) -> T:
            connection.prepare(Durability.QUICK)
            return query(connection)

        return self._run(self._readers, attempt, timeout_seconds)

    def _run(self, pool: ConnectionPool, attempt: Attempt[T], timeout_seconds: float) -> T:
        """Repeats the attempt on one connection until it succeeds, or raises StoreBusy when the time is up.

        After any other exception the pool closes the connection, which rolls its transaction back.
        """

        def keep_trying(member: PooledConnection) -> T:
            deadline = time.monotonic() + timeout_seconds
            pause_seconds = _FIRST_PAUSE_SECONDS
            retrying = False
            while True:
                try:
                    return attempt(member, member.connection or self._connect(member), retrying)
                except (StoreBusy, WriteConflict, ConnectionDropped) as error:
                    if isinstance(error, ConnectionDropped):
                        member.disconnect()
                    elif member.connection is not None:
                        member.connection.rollback()
                    if time.monotonic() >= deadline:
                        member.unfinished = False
                        raise StoreBusy(str(error) or f"The store at {self.location} keeps refusing records.") from None
                    if isinstance(error, StoreBusy):
                        time.sleep(pause_seconds)
                        pause_seconds = min(pause_seconds * 1.5, _MAX_PAUSE_SECONDS)
                    retrying = True

        return pool.use(keep_trying, timeout_seconds if pool is self._writers else TIMEOUT_SECONDS)

    def _connect(self, member: PooledConnection) -> DatabaseConnection:
        member.connection = self.database.connect(member.writing)
        try:
            identity = identify(self.database, member.connection, self._create and self._identity is None)
        except (StoreBusy, WriteConflict):
            member.disconnect()  # so that the next attempt does not take it for a checked connection
            raise
        # A new store in the same place has none of the old one's blocks, counters or balances.
        if self._identity not in (None, identity):
            raise StoreError(f"The store at {self.location} has been replaced. Put it back, or restart.")
        self._identity = identity
        return member.connection


def _run_after_commit(action: Callable[[], None]) -> None:
    try:
        action()
    except Exception as error:  # the commit stands, and a caller who saw it fail would do the work twice
        import logging

        logging.getLogger("shutgate").warning("Work after a commit failed (%s).", type(error).__name__)


def _database(location: str, create: bool) -> Database:
    if location.startswith(POSTGRES_SCHEMES):
        try:
            from shutgate.store.postgres.database import Postgres
        except ImportError:
            raise StoreError("A PostgreSQL store needs psycopg. Install Shutgate with its `postgres` extra.") from None
        return Postgres(location)
    # A mistyped URL must not become a folder that is named after its password.
    if re.search(r":/|\b(?:host|dbname|password) ?=", location):
        raise StoreError("A store is a folder, or a URL that starts with postgresql://.")
    return SQLite(location, create)
