"""Group commit: work from many tasks or threads shares one transaction, and so one wait for the disk.

Callers take no lock here, and wait only on queues that are written in C. An exception such as KeyboardInterrupt can
therefore stop a caller at any point without leaving anything held.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from shutgate.store.database import Durability
from shutgate.store.errors import StoreBusy, StoreError, ValueRejected
from shutgate.store.transaction import Transaction

if TYPE_CHECKING:  # A program with no event loop need not load asyncio.
    import asyncio

Work = Callable[[Transaction], Any]
_IDLE_SECONDS = 5.0


class _CommitJob(Struct):
    """One caller's work. A task waits for the `future`, and a thread for an item in `done`."""

    work: Work
    durable: bool
    future: "asyncio.Future[Any] | None" = None
    done: "SimpleQueue[None] | None" = None
    keep: bool = False  # whether to commit it even if its task is cancelled
    abandoned: bool = False  # whether its thread has stopped waiting
    result: Any = None
    error: BaseException | None = None

    def is_wanted(self) -> bool:
        if self.future is None:
            return not self.abandoned
        return self.keep or not self.future.cancelled()


class GroupCommitter:
    def __init__(self, commit: Callable[[Work, Durability], Any], max_threads: int, max_group_size: int) -> None:
        """`commit` runs work in a transaction on the calling thread."""
        self._commit = commit
        self._max_threads = max_threads
        self._max_group_size = max_group_size
        self._queue: SimpleQueue[_CommitJob] = SimpleQueue()
        self._thread_permits = threading.Semaphore(max_threads)
        # Only the committing threads change these two sets, each with its own id.
        self._threads: set[int] = set()
        self._idle_threads: set[int] = set()
        self._this_turn: dict[asyncio.AbstractEventLoop, list[_CommitJob]] = {}
        self._last_task_id = 0

    @property
    def busy(self) -> bool:
        return len(self._idle_threads) < len(self._threads) or not self._queue.empty()

    def write(self, work: Work, durable: bool) -> Any:
        """Commits the work with whatever else is queued, and waits for it."""
        if threading.get_ident() in self._threads:  # work that follows a commit must not wait for its own thread
            return self._commit(work, Durability.DURABLE if durable else Durability.QUICK)
        done: SimpleQueue[None] = SimpleQueue()
        job = _CommitJob(work, durable, done=done)
        try:
            self._enqueue([job])
            done.get()
        finally:
            job.abandoned = True
        if job.error is not None:
            raise job.error
        return job.result

    def awrite(self, work: Work, durable: bool, keep: bool) -> "asyncio.Future[Any]":
        """The work of one turn of the event loop is committed together: on that loop, unless it would have to wait."""
        import asyncio

        loop = asyncio.get_running_loop()
        future = loop.create_future()
        task_id = id(asyncio.current_task(loop))
        # If the same task made the previous write, there is probably nobody to share a commit with, so commit now.
        if task_id == self._last_task_id and not durable:
            with suppress(StoreBusy):
                future.set_result(self._commit(work, Durability.INLINE))
                return future
        self._last_task_id = task_id
        # Every job schedules the commit, and the first twice, so that none depends on a callback that is interrupted.
        loop.call_soon(self._commit_turn, loop)
        if loop not in self._this_turn:
            loop.call_soon(self._commit_turn, loop)
        self._this_turn.setdefault(loop, []).append(_CommitJob(work, durable, future, keep=keep))
        return future

    def _commit_turn(self, loop: "asyncio.AbstractEventLoop") -> None:
        jobs = self._this_turn.get(loop)
        if jobs is None:
            return
        try:
            del self._this_turn[loop]
            jobs = [job for job in jobs if job.is_wanted()]
            if any(job.durable for job in jobs) or not self._commit_group(jobs, Durability.INLINE):
                self._enqueue(jobs)
            else:
                _resolve_futures(jobs)
        except BaseException:
            for job in jobs:
                job.error = StoreError("The commit was interrupted.")
            _resolve_futures(jobs)
            raise

    def _commit_group(self, jobs: list[_CommitJob], durability: Durability) -> bool:
        """Sets each job's result or error. Returns False, with nothing committed, if they must be tried another way."""
        reached_commit = False

        def run_all(tx: Transaction) -> None:
            nonlocal reached_commit
            reached_commit = False
            for job in jobs:
                job.result = job.work(tx)
            tx.save_drafts()
            reached_commit = True

        try:
            if jobs:
                self._commit(run_all, durability)
        except Exception as error:  # it is handed to the callers that it belongs to
            if isinstance(error, StoreBusy) and durability is Durability.INLINE:
                return False
            one_job_failed = isinstance(error, ValueRejected) or not (reached_commit or isinstance(error, StoreError))
            if one_job_failed and len(jobs) > 1:
                return False
            for job in jobs:
                job.error = error
        return True

    def _enqueue(self, jobs: list[_CommitJob]) -> None:
        for job in jobs:
            self._queue.put(job)
        if not self._idle_threads and len(self._threads) < self._max_threads:
            threading.Thread(target=self._serve, name="shutgate-commits", daemon=True).start()

    def _serve(self) -> None:
        thread_id = threading.get_ident()
        # The queue is checked again after leaving, for a job whose caller saw this thread and so started no other.
        while not self._queue.empty() and self._thread_permits.acquire(blocking=False):
            self._threads.add(thread_id)
            try:
                while jobs := self._next_group(thread_id):
                    self._commit_and_answer([job for job in jobs if job.is_wanted()])
            finally:
                self._threads.discard(thread_id)
                self._thread_permits.release()

    def _next_group(self, thread_id: int) -> list[_CommitJob]:
        """Returns no jobs once the thread has been idle for long enough to end."""
        self._idle_threads.add(thread_id)
        try:
            jobs = [self._queue.get(timeout=_IDLE_SECONDS)]
        except Empty:
            return []
        finally:
            self._idle_threads.discard(thread_id)
        with suppress(Empty):
            while len(jobs) < self._max_group_size:
                jobs.append(self._queue.get_nowait())
        return jobs

    def _commit_and_answer(self, jobs: list[_CommitJob]) -> None:
        durability = Durability.DURABLE if any(job.durable for job in jobs) else Durability.QUICK
        try:
            settled = self._commit_group(jobs, durability)
        except BaseException as error:  # such as SystemExit, which must not leave the callers waiting
            settled = True
            for job in jobs:
                job.error = StoreError(f"The commit was interrupted by {type(error).__name__}.")
        if settled:
            _answer_from_thread(jobs)
        else:
            for job in jobs:
                self._commit_and_answer([job])


def _answer_from_thread(jobs: list[_CommitJob]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[_CommitJob]] = {}
    for job in jobs:
        if job.future is not None:
            by_loop.setdefault(job.future.get_loop(), []).append(job)
        if job.done is not None:
            job.done.put(None)
    for loop, its_jobs in by_loop.items():
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_resolve_futures, its_jobs)


def _resolve_futures(jobs: list[_CommitJob]) -> None:
    for job in jobs:
        if job.future is None or job.future.done():
            continue
        if job.error is not None:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)
