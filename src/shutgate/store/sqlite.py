"""The store as a SQLite file in a private folder.

SQLite comes from APSW, not the system: up to 3.51.2 a commit that races a checkpoint can corrupt a database
(sqlite.org/wal.html#walresetbug), and several gates on one store do both.
"""

import os
import time
import weakref
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import apsw

from shutgate.store.chain import GENESIS, link
from shutgate.store.clock import SystemClock
from shutgate.store.database import DatabaseConnection, Durability, Receipt, Row, StoreState, insert_statement
from shutgate.store.errors import NoStore, StoreBusy, StoreError

FILE_NAME = "shutgate.db"
_BUSY = (apsw.BusyError, apsw.LockedError, apsw.ProtocolError)
_ROWS_PER_INSERT = 32  # each statement releases the GIL, and must then wait to have it back
_SELECT_STATE = """SELECT format, id, epoch, closed, seq, hash FROM state
LEFT JOIN records ON seq = (SELECT max(seq) FROM records)"""
_CHECKPOINT_PAGES = 8000  # each checkpoint waits for the disk

Inodes = list[int | None]  # of the database, its WAL and its shared memory; None for a file that is absent
_open_connections: "weakref.WeakKeyDictionary[SQLiteConnection, Inodes]" = weakref.WeakKeyDictionary()


class SQLite:
    types = {  # noqa: RUF012
        "serial": "INTEGER PRIMARY KEY",
        "bytes": "BLOB",
        "clustered": "WITHOUT ROWID",
        "chain_index": "",
    }
    writers = 1
    max_group_size = 256

    def __init__(self, folder: str, create: bool) -> None:
        self.location = os.path.abspath(folder)
        self.folder: str | None = self.location
        self.clock = SystemClock()
        self.now = self.clock.now
        self._path = os.path.join(self.location, FILE_NAME)
        if os.path.exists(self._path):
            return
        if not create:
            fix = "A gate makes it when it first starts; if one is running, name its store with --store or --policy."
            raise NoStore(f"There is no store at {self.location}. {fix}")
        try:
            self._create()
        except OSError as error:
            fix = "Choose a writable folder with --store or SHUTGATE_STORE."
            raise StoreError(f"The store at {self.location} cannot be created: {error.strerror}. {fix}") from None

    def _create(self) -> None:
        os.makedirs(self.location, mode=0o700, exist_ok=True)
        # In a folder that holds other things, leave those as they are.
        only_ours = all(name.startswith((FILE_NAME, ".gitignore")) for name in os.listdir(self.location))
        if only_ours and os.stat(self.location).st_uid == os.getuid():
            os.chmod(self.location, 0o700)
        with open(os.path.join(self.location, ".gitignore"), "a") as ignore:
            if ignore.tell() == 0 or not only_ours:
                ignore.write("*\n" if only_ours else f"\n/{FILE_NAME}*\n")
        # Made under another name, since closing any handle on a live database drops this process's locks on it.
        fresh = f"{self._path}.{os.urandom(8).hex()}"
        os.close(os.open(fresh, os.O_CREAT | os.O_WRONLY, 0o600))
        try:
            os.link(fresh, self._path)
        except FileExistsError:
            pass
        finally:
            os.unlink(fresh)

    def connect(self, writing: bool) -> "SQLiteConnection":
        return SQLiteConnection(self._path)

    def dump(self) -> Iterator[tuple[str, list[Row]]]:
        """Yields each table's name with a page of its rows, for every table but the log and the state."""
        connection = self.connect(writing=False)
        try:
            for (table,) in connection.rows("SELECT name FROM sqlite_master WHERE type = 'table'"):
                if table not in ("records", "state") and not table.startswith("sqlite_"):
                    for rows in connection.pages(f"SELECT * FROM {table}"):
                        yield table, rows
        finally:
            connection.close()

    def has_tables(self, connection: DatabaseConnection) -> bool:
        return bool(connection.rows("SELECT 1 FROM sqlite_master WHERE name = 'state'"))

    def create_namespace(self, connection: DatabaseConnection) -> None:
        """The file holds nothing but the store."""


class SQLiteConnection:
    def __init__(self, path: str) -> None:
        self._path = path
        self._paths = [os.fsencode(path + suffix) for suffix in ("", "-wal", "-shm")]
        self._folder = os.fsencode(os.path.dirname(path))
        self._folder_changed_ns = self._folder_inode = -1
        self._durability: Durability | None = None
        self._chain_end = GENESIS
        try:
            database_inode = self._check_before_opening()
            # The store does the waiting, because SQLite's own back-off starves a process under load.
            self._db = apsw.Connection(path, apsw.SQLITE_OPEN_READWRITE, statementcachesize=256)
        except OSError:
            raise self._removed() from None
        except apsw.Error as error:
            raise self._translate(error) from None
        try:
            self._cursor = self._db.cursor()
            self._db.create_scalar_function("mend", _replace_bad_bytes, 1)
            self.rows("PRAGMA page_size = 2048")  # of a new store. Each commit writes and sums a whole page.
            self.rows("PRAGMA journal_mode = WAL")
            self.rows("PRAGMA secure_delete = ON")
            self.rows("PRAGMA journal_size_limit = 33554432")
            self.rows("PRAGMA fullfsync = ON")
            self.rows("SELECT 1 FROM sqlite_master LIMIT 1")
            # From the first read on, no other connection's closing removes the WAL or the shared memory.
            self._inodes: Inodes = [database_inode, *(os.stat(each).st_ino for each in self._paths[1:])]
            _open_connections[self] = self._inodes
        except OSError:
            self.close()
            raise self._removed() from None
        except BaseException:
            self.close()
            raise

    def _check_before_opening(self) -> int:
        """Returns the database's inode, unless its files are not the ones that this process already has open.

        A process's connections to one database share its side files, even ones that have been deleted.
        """
        open_before = [reference() for reference in _open_connections.keyrefs()]
        inodes = self._read_inodes()
        if inodes[0] is None:
            raise self._removed()
        # The side files come and go with the first and last connection, so only one that stayed open is evidence.
        for connection in filter(None, open_before):
            held = _open_connections.get(connection)
            if held is not None and held[0] == inodes[0] and held != inodes:
                raise self._removed()
        return inodes[0]

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        try:
            return self._cursor.execute(sql, params).fetchall()
        except UnicodeDecodeError:
            return self._damaged_rows(sql, params)
        except apsw.Error as error:
            raise self._translate(error) from None

    def _damaged_rows(self, sql: str, params: Sequence[Any]) -> list[Row]:
        """A record that is no longer text must not hide the others, and `verify` must be able to name it."""
        names = [f"c{number}" for number, _ in enumerate(self._cursor.description)]
        mended = ", ".join(f"iif(typeof({name}) = 'text', mend(CAST({name} AS BLOB)), {name})" for name in names)
        return self.rows(f"WITH found({', '.join(names)}) AS ({sql}) SELECT {mended} FROM found", params)

    def pages(self, sql: str) -> Iterator[list[Row]]:
        try:
            rows = self._cursor.execute(sql)
            while page := list(islice(rows, 1000)):
                yield page
        except apsw.Error as error:
            raise self._translate(error) from None

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        self.rows(sql, params)
        return self._db.changes()

    def execute_many(self, sql: str, params: Sequence[Sequence[Any]]) -> None:
        try:
            self._cursor.executemany(sql, params)
        except apsw.Error as error:
            raise self._translate(error) from None

    def insert(self, table: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            some = rows[start : start + _ROWS_PER_INSERT]
            self.rows(insert_statement(table, len(some[0]), len(some), on_conflict), sum(some, ()))

    def prepare(self, durability: Durability) -> None:
        # SQLite would go on committing to deleted files, where nobody could read the records or set a block.
        try:
            folder = os.stat(self._folder)
            if folder.st_ctime_ns != self._folder_changed_ns or folder.st_ino != self._folder_inode:
                self._check_files(folder)
        except OSError:
            raise self._removed() from None
        if durability is not self._durability:
            self.rows(f"PRAGMA synchronous = {'FULL' if durability is Durability.DURABLE else 'NORMAL'}")
            self._db.wal_autocheckpoint(0 if durability is Durability.INLINE else _CHECKPOINT_PAGES)
            self._durability = durability

    def _check_files(self, folder: os.stat_result) -> None:
        """Removing or renaming a file changes its folder's time, unless the last change was within the same tick."""
        tick_ns = 50_000_000 if folder.st_ctime_ns % 10**9 else 2 * 10**9
        at_rest = time.time_ns() > folder.st_ctime_ns + tick_ns
        inodes = self._read_inodes()
        if inodes != self._inodes:
            if inodes[:2] == [self._inodes[0], None]:
                self.scrub()  # the newest records are in the deleted WAL, which only open connections can still read
            raise self._removed()
        if at_rest:
            self._folder_changed_ns, self._folder_inode = folder.st_ctime_ns, folder.st_ino

    def _read_inodes(self) -> Inodes:
        return [_inode(each) for each in self._paths]

    def begin(self) -> None:
        self.rows("BEGIN IMMEDIATE")

    def lock(self, keys: Sequence[bytes]) -> None:
        """A transaction already excludes every other."""

    def state(self, fresh: bool) -> StoreState:
        """The transaction holds the write lock, so the state and the chain's end stay as they are read here."""
        rows = self.rows(_SELECT_STATE)
        if len(rows) != 1:
            raise StoreError(f"The store {self._path} is damaged. Restore it from a backup.")
        version, store_id, epoch, closed, seq, digest = rows[0]
        self._chain_end = GENESIS if seq is None else (seq, digest)
        return StoreState(version, store_id, epoch, closed)

    def commit(self, records: Sequence[Receipt], epoch: int, moved_epoch: bool) -> None:
        seq, digest = self._chain_end
        rows = []
        for record in records:
            digest = link(seq, digest, record.body)
            seq += 1
            record.seq = seq
            rows.append((seq, 0, record.body.decode(), digest))
        self.insert("records (seq, chain, body, hash)", rows)
        self.rows("COMMIT")

    def settled_seq(self) -> int:
        return int(self.rows("SELECT max(seq) FROM records")[0][0] or 0)

    def rollback(self) -> None:
        if self._db.in_transaction:
            self.rows("ROLLBACK")

    def scrub(self) -> None:
        self.rows("PRAGMA wal_checkpoint(PASSIVE)")  # This does most of the work, and holds up no writer.
        if self.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise StoreBusy("The store is in use.")

    def close(self) -> None:
        _open_connections.pop(self, None)
        self._db.close(force=True)

    def _removed(self) -> StoreError:
        return StoreError(f"The store {self._path} has been removed or replaced. Put it back, or restart.")

    def _translate(self, error: apsw.Error) -> StoreError:
        if isinstance(error, _BUSY):
            return StoreBusy(f"The store {self._path} is locked by another program. Find it and stop it.")
        return StoreError(f"The store {self._path} cannot be used: {error}. Check its disk and permissions.")


def _inode(path: bytes) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def _replace_bad_bytes(*text: Any) -> str:
    return str(text[0], "utf-8", "replace")
