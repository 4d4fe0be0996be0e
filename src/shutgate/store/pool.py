"""A store's connections, each used by one thread at a time.

An exception such as KeyboardInterrupt can be raised after any call, including the one that takes a lock and those that
clean up. So a connection's lock is an RLock, which can be released without knowing whether it was taken, and a
connection whose last use did not reach its end is never used again.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from shutgate.store.database import DatabaseConnection
from shutgate.store.errors import StoreBusy, StoreError

T = TypeVar("T")
_CLOSE_SECONDS = 15.0  # longer than any statement may take


class PooledConnection:
    """A place for one connection, which is opened when it is first needed."""

    def __init__(self, writing: bool) -> None:
        self.writing = writing
        self.lock = threading.RLock()
        self.user: int | None = None  # the id of the thread that is using it
        self.connection: DatabaseConnection | None = None
        self.unfinished = False  # whether the connection may be in the middle of a transaction or statement
        self.cache: dict[object, Any] = {}  # for `Transaction.cached`
        self.cache_epoch: int | None = None

    def disconnect(self) -> None:
        """Closing a connection also rolls back its transaction."""
        if self.connection is not None:
            self.connection.close()
        self.connection = None
        self.cache_epoch = None


class ConnectionPool:
    def __init__(self, size: int, writing: bool, location: str) -> None:
        self.members = [PooledConnection(writing) for _ in range(size)]
        self._location = location
        self._turn = 0
        self._closed = False

    def use(self, action: Callable[[PooledConnection], T], timeout_seconds: float) -> T:
        """Runs the action with a connection to itself. Raises StoreBusy if none is free in time."""
        member = self.members[0]
        try:
            # The first that is free is taken, so that few connections are opened.
            for member in self.members:
                if member.lock.acquire(False):
                    return self._run(member, action)
            self._turn += 1
            member = self.members[self._turn % len(self.members)]
            if not member.lock.acquire(True, timeout_seconds):
                raise StoreBusy(f"The store at {self._location} did not answer in time.")
            return self._run(member, action)
        finally:
            try:  # noqa: SIM105 (entering `suppress` is a call, which could be interrupted)
                member.lock.release()
            except RuntimeError:
                pass  # this thread does not hold it

    def _run(self, member: PooledConnection, action: Callable[[PooledConnection], T]) -> T:
        if member.user is not None:  # a signal handler or a finalizer has interrupted this thread's own transaction
            raise StoreBusy(f"The store at {self._location} is in use by the code that this call interrupted.")
        try:
            member.user = threading.get_ident()
            if self._closed:
                raise StoreError("The gate has been closed. Open a new one.")
            if member.unfinished:
                member.disconnect()
            member.unfinished = True
            result = action(member)
            member.unfinished = False
            return result
        finally:
            member.user = None
            if member.unfinished or self._closed:
                member.disconnect()

    def close(self) -> None:
        """Refuses all later use. A connection that is in use is closed when that use ends."""
        self._closed = True
        for member in self.members:
            try:
                if member.lock.acquire(True, _CLOSE_SECONDS) and member.user is None:
                    member.disconnect()
            finally:
                try:  # noqa: SIM105
                    member.lock.release()
                except RuntimeError:
                    pass

    def before_fork(self) -> None:
        for member in self.members:
            member.lock.acquire()
            member.unfinished = True
            member.disconnect()

    def after_fork(self) -> None:
        for member in self.members:
            with suppress(RuntimeError):
                member.lock.release()
