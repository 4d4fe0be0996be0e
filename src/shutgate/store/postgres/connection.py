"""Transactions on PostgreSQL, at READ COMMITTED.

Each connection appends to a hash chain of its own, so calls that share no counter wait for nothing but the disk. Every
commit is synced: one that was not would be lost when the server is killed, after its call had run.

A plain call takes one round trip, because the connection remembers the store's epoch and the INSERT of a record fails
if the epoch has moved. The fence makes that check exact. It is a lock that appends share, and that a transaction which
moves the epoch takes alone for its last moment, so every later record was decided in the knowledge of the change.

A pooler may lend each transaction a different session. Behind one, nothing outlives a transaction: settings are local,
no statement is prepared, and a chain is taken for one commit at a time.
"""

import time
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from msgspec import Struct
from psycopg.pq.abc import PGresult

from shutgate.store.chain import GENESIS, ChainEnd, link
from shutgate.store.clock import uptime
from shutgate.store.database import Durability, Receipt, Row, StoreState, insert_statement
from shutgate.store.errors import ConnectionDropped, StoreBusy, StoreError, ValueRejected, WriteConflict
from shutgate.store.postgres.server import ServerState
from shutgate.store.postgres.session import PipelineSession, SessionLost, StatementFailed

_SETTINGS = {
    "search_path": "shutgate",
    "default_transaction_isolation": "read committed",
    "extra_float_digits": "3",
    "lock_timeout": "1s",
    "statement_timeout": "10s",
    # A replica that freezes or is cut off gives up its locks.
    "idle_in_transaction_session_timeout": "3s",
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "2",
    "tcp_keepalives_count": "3",
    # A plan made while a table was small stays in use when it is large.
    "enable_seqscan": "off",
    "jit": "off",
}
# `synchronous_commit` is set even where it is right, or it would follow the server's file when that is reloaded.
_SYNCED = "coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on')"
_VALUES = {name: f"'{value}'" for name, value in _SETTINGS.items()} | {"synchronous_commit": _SYNCED}
_SET = "SELECT " + ", ".join(f"set_config('{name}', {value}, {{local}})" for name, value in _VALUES.items())
_SET_FOR_SESSION = _SET.format(local="false")
_SET_FOR_TRANSACTION = _SET.format(local="true")
_CLOCK = "SELECT extract(epoch FROM clock_timestamp())::float8"

# Advisory locks in this class: 0 is the fence, and each other number is a chain.
_CLASS = int.from_bytes(b"shut")
_TAKE_CHAIN = "SELECT n, pg_backend_pid() FROM generate_series(1, 10000) n WHERE {is_taken} LIMIT 1"
_TAKE_CHAIN_FOR_TRANSACTION = _TAKE_CHAIN.format(is_taken=f"pg_try_advisory_xact_lock({_CLASS}, n)")
# A pooler that went unnoticed may have lent this session, and a chain that it holds, to another client too.
_HELD = f"SELECT objid::int FROM pg_locks WHERE classid = {_CLASS} AND pid = pg_backend_pid()"
_TAKE_CHAIN_FOR_SESSION = _TAKE_CHAIN.format(
    is_taken=f"CASE WHEN n IN ({_HELD}) THEN false ELSE pg_try_advisory_lock({_CLASS}, n) END"
)
_RAISE_FENCE = f"SELECT pg_advisory_xact_lock({_CLASS}, 0)"
_PASS_FENCE = f"SELECT pg_advisory_xact_lock_shared({_CLASS}, 0)"
# The first half is spelt so that only the index by chain will do.
_CHAIN_END = """(SELECT chain, seq, hash FROM records WHERE chain <= ?::int ORDER BY chain DESC, seq DESC LIMIT 1)
UNION ALL SELECT chain, seq, hash FROM anchors WHERE chain = ?::int"""
# This is NULL, which fails the insert and skips the commit, if the epoch has moved or this is not the chain's session.
_CHECKED_CHAIN = "(SELECT ?::int FROM state WHERE epoch = ?::bigint AND pg_backend_pid() = ?::int)"
_APPEND_ONE = f"INSERT INTO records (chain, body, hash) VALUES ({_CHECKED_CHAIN}, ?, ?) RETURNING seq"
_APPEND_FIRST = f"INSERT INTO records VALUES (?, {_CHECKED_CHAIN}, ?, ?)"
_APPEND_NEXT = "INSERT INTO records VALUES (?, ?, ?, ?)"
_TAKE_SEQS = "SELECT nextval('records_seq_seq') FROM generate_series(1, ?::int)"
# Whoever has drawn a seq holds this lock until their transaction has ended.
_APPENDING = """SELECT virtualtransaction FROM pg_locks WHERE relation = 'records_seq_seq'::regclass
AND mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_SETTLE_SECONDS = 1.0
_CONTENDED = ("40001", "40P01", "55P03")  # serialization, deadlock, lock timeout
_NOT_NULL = "23502"


class _Chain(Struct):
    """A hash chain that this connection holds the lock of."""

    number: int
    session_pid: int
    end: ChainEnd


class PostgresConnection:
    def __init__(self, session: PipelineSession, server: ServerState) -> None:
        self._session = session
        self._server = server
        self._losses = server.losses
        self._state: StoreState | None = None
        self._chain: _Chain | None = None
        self._queued = 0
        self._begun = False
        self._held: set[int] = set()
        self._tried: list[int] = []  # which of the queued statements ask for a lock without waiting
        self._expected: set[int] = set()  # locks that the last attempt turned out to need
        self._pooled = False
        ((encoding, pid),) = self.rows("SELECT current_setting('server_encoding'), pg_backend_pid()")
        if encoding != "UTF8":
            raise StoreError(f"The database at {server.location} is not in UTF8. Create it with ENCODING 'UTF8'.")
        # A pooler announces a process id of its own making, so that requests to cancel come to it.
        self._pooled = pid != session.announced_pid
        if not self._pooled:
            session.may_prepare = True
            self._queue(_SET_FOR_SESSION)
        self._read_clock()

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        if self._pooled and not self._begun:  # the statements of one exchange are one transaction
            self._queue(_SET_FOR_TRANSACTION)
        self._queue(sql, params)
        return self._session.rows(self._exchange()[-1])

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        self.execute_many(sql, [params])
        return self._exchange()[-1].command_tuples or 0

    def execute_many(self, sql: str, params: Sequence[Sequence[Any]]) -> None:
        """The statements are sent with the next one whose answer is needed, or with the commit."""
        if self._tried:
            self._exchange()
        for each in params:
            self._queue(sql, each)

    def insert(self, table: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        if rows:
            self.execute_many(insert_statement(table, len(rows[0]), 1, on_conflict), rows)

    def prepare(self, durability: Durability) -> None:
        # When one connection has been lost the others very likely have, and each would take its time to find out.
        if self._losses != self._server.losses or self._session.ended():
            raise ConnectionDropped(f"The store at {self._server.location} keeps closing its connections.")
        if self._server.clock_is_due():
            self._read_clock()

    def begin(self) -> None:
        self._queue("BEGIN ISOLATION LEVEL READ COMMITTED")
        self._begun = True
        if self._pooled:
            self._queue(_SET_FOR_TRANSACTION)
        expected, self._expected = self._expected, set()
        self._lock(expected)

    def state(self, fresh: bool) -> StoreState:
        if fresh or self._state is None:
            rows = self.rows("SELECT format, id, epoch, closed FROM state")
            if len(rows) != 1:
                raise StoreError(f"The store at {self._server.location} is damaged. Restore it from a backup.")
            self._state = StoreState(*rows[0])
        return self._state

    def lock(self, keys: Sequence[bytes]) -> None:
        self._lock({int.from_bytes(blake2b(key, digest_size=8).digest(), signed=True) for key in keys})

    def _lock(self, numbers: set[int]) -> None:
        """Waits only in ascending order, so that no two transactions wait for each other.

        A lock out of order is only tried. If it is taken, the next attempt starts by waiting for all of them.
        """
        for number in sorted(numbers - self._held):
            if self._held and (self._tried or number < max(self._held)):
                self._tried.append(self._queued)
                self._queue("SELECT pg_try_advisory_xact_lock(?::bigint)", (number,))
            else:
                self._queue("SELECT pg_advisory_xact_lock(?::bigint)", (number,))
            self._held.add(number)

    def commit(self, records: Sequence[Receipt], epoch: int, moved_epoch: bool) -> None:
        if self._tried:
            self._exchange()
        if records and self._chain is None:
            self._chain = self._take_chain()
        if moved_epoch:
            self._queue(_RAISE_FENCE)
            self._state = None
        if self._chain is None or not records:
            self._send_commit()
        elif len(records) == 1:
            self._commit_one(self._chain, records[0], epoch)
        else:
            self._commit_several(self._chain, records, epoch)
        self._end_transaction()

    def _take_chain(self) -> _Chain:
        ((number, pid),) = self.rows(_TAKE_CHAIN_FOR_TRANSACTION if self._pooled else _TAKE_CHAIN_FOR_SESSION)
        ends = [(seq, digest) for chain, seq, digest in self.rows(_CHAIN_END, (number, number)) if chain == number]
        return _Chain(number, pid, max(ends, default=GENESIS))

    def _commit_one(self, chain: _Chain, record: Receipt, epoch: int) -> None:
        digest = link(*chain.end, record.body)
        self._queue(_PASS_FENCE)
        self._queue(_APPEND_ONE, (chain.number, epoch, chain.session_pid, record.body.decode(), digest))
        inserted = self._send_commit()[-2]
        record.seq = int(inserted.get_value(0, 0) or 0)
        chain.end = (record.seq, digest)

    def _commit_several(self, chain: _Chain, records: Sequence[Receipt], epoch: int) -> None:
        """A hash covers the seq before it, so the seqs are drawn first, in a round trip of their own."""
        seqs = sorted(self.rows(_TAKE_SEQS, (len(records),)))
        self._queue(_PASS_FENCE)
        end = chain.end
        for record, (seq,) in zip(records, seqs, strict=True):
            digest = link(*end, record.body)
            if record is records[0]:
                self._queue(_APPEND_FIRST, (seq, chain.number, epoch, chain.session_pid, record.body.decode(), digest))
            else:
                self._queue(_APPEND_NEXT, (seq, chain.number, record.body.decode(), digest))
            record.seq = seq
            end = (seq, digest)
        self._send_commit()
        chain.end = end

    def _send_commit(self) -> list[PGresult]:
        self._queue("COMMIT")
        return self._exchange(committing=True)

    def rollback(self) -> None:
        """This does not fail: a session that cannot roll back is closed, which has the same effect."""
        self._tried.clear()
        if self._begun and not self._session.closed:
            try:
                self.rows("ROLLBACK")
            except StoreError:
                self._session.close()
        self._end_transaction()

    def _end_transaction(self) -> None:
        self._begun = False
        self._held.clear()
        if self._pooled:
            self._chain = None

    def settled_seq(self) -> int:
        ((last,),) = self.rows("SELECT max(seq) FROM records")
        deadline, appending = time.monotonic() + _SETTLE_SECONDS, set(self.rows(_APPENDING))
        while appending:
            if time.monotonic() > deadline:
                raise StoreBusy(f"A commit to the store at {self._server.location} is not finishing. Check its server.")
            time.sleep(0.002)
            appending &= set(self.rows(_APPENDING))
        return int(last or 0)

    def scrub(self) -> None:
        """An erased value stays in dead rows until they are vacuumed, and in the WAL for as long as that is kept."""

    def close(self) -> None:
        self._session.close()

    def _read_clock(self) -> None:
        asked_at = uptime()
        self._server.set_clock(self.rows(_CLOCK)[0][0], asked_at)

    def _queue(self, sql: str, params: Sequence[Any] = ()) -> None:
        try:
            self._session.queue(sql, params)
        except (SessionLost, StatementFailed) as error:
            raise self._translate(error, False) from None
        self._queued += 1

    def _exchange(self, committing: bool = False) -> list[PGresult]:
        tried, self._tried, self._queued = self._tried, [], 0
        try:
            results = self._session.exchange()
        except (SessionLost, StatementFailed) as error:
            raise self._translate(error, committing) from None
        if any(results[each].get_value(0, 0) != b"t" for each in tried):
            self._expected = set(self._held)
            raise self._busy()
        return results

    def _busy(self) -> StoreBusy:
        return StoreBusy(f"The store at {self._server.location} is locked by another session. See pg_stat_activity.")

    def _translate(self, error: SessionLost | StatementFailed, committing: bool) -> Exception:
        store = f"The store at {self._server.location}"
        if isinstance(error, SessionLost):
            self._server.losses += 1
            # Never tried again: the first try may have been committed, or may still be.
            unknown = " The change may or may not have been made; look in `shutgate log` before repeating it."
            return StoreError(f"{store} was lost: {error}.{unknown if committing else ''}")
        if error.code in _CONTENDED:
            return self._busy()
        if committing and error.code == _NOT_NULL and error.column == "chain":
            return WriteConflict()
        if error.code.startswith(("22", "23")):
            return ValueRejected(f"{store} cannot hold that value (SQLSTATE {error.code}).")
        return StoreError(f"{store} cannot be used: {error}.")
