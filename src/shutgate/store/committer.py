"""Shared commits: threads that each take whatever work has queued, from event loops or other threads, at once."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from shutgate.store.errors import Busy, Rejected, StoreError
from shutgate.store.transaction import Transaction

if TYPE_CHECKING:
    from shutgate.store import Store

_IDLE_SECONDS = 5.0
_THREAD = "shutgate-committer"
_Future = asyncio.Future[Any] | concurrent.futures.Future[Any]


class _Job(Struct, gc=False):
    work: Callable[[Transaction], Any]
    durable: bool
    keep: bool
    future: _Future


class Committer:
    def __init__(self, store: "Store") -> None:
        self._store = store
        self._queue: SimpleQueue[_Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._most_threads = max(1, store.database.writers // 2)  # the other connections are for callers' own threads
        self._threads = self._idle = 0
        self._gathered: dict[asyncio.AbstractEventLoop, list[_Job]] = {}
        self._last_task = 0

    @property
    def busy(self) -> bool:
        return self._idle < self._threads or not self._queue.empty()

    def write(self, work: Callable[[Transaction], Any], durable: bool, keep: bool) -> "asyncio.Future[Any]":
        """The work of one turn of the event loop is committed together: on that loop, unless it would have to wait."""
        loop = asyncio.get_running_loop()
        future, task = loop.create_future(), id(asyncio.current_task(loop))
        # A task that follows itself has nobody to share a commit with. After any other, more may well be ready.
        if task == self._last_task and not durable:
            try:
                future.set_result(self._store.write_inline(work))
                return future
            except Busy:
                pass
        self._last_task = task
        if (jobs := self._gathered.get(loop)) is None:
            jobs = self._gathered[loop] = []
            loop.call_soon(self._commit_gathered, loop)
        jobs.append(_Job(work, durable, keep, future))
        return future

    def _commit_gathered(self, loop: asyncio.AbstractEventLoop) -> None:
        jobs = _wanted(self._gathered.pop(loop))
        if any(job.durable for job in jobs):
            self._enqueue(*jobs)
            return
        try:
            results = self._store.write_inline(lambda tx: [job.work(tx) for job in jobs])
        except Exception as error:  # handed to the caller that it belongs to
            if isinstance(error, Busy) or _may_be_one_jobs(error):
                self._enqueue(*jobs)
            else:
                _answer([(job.future, None) for job in jobs], error)
        else:
            _answer([(job.future, result) for job, result in zip(jobs, results, strict=True)], None)

    def wait(self, work: Callable[[Transaction], Any], durable: bool) -> Any:
        if threading.current_thread().name == _THREAD:  # work that follows a commit must not wait for its own thread
            return self._store.write_alone(work, durable)
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._enqueue(_Job(work, durable, True, future))
        return future.result()

    def _enqueue(self, *jobs: _Job) -> None:
        with self._lock:
            if not self._idle and self._threads < self._most_threads:
                threading.Thread(target=self._serve, name=_THREAD, daemon=True).start()
                self._threads += 1
                self._idle += 1
            for job in jobs:
                self._queue.put(job)

    def _serve(self) -> None:
        while True:
            jobs = []
            with suppress(Empty):
                jobs.append(self._queue.get(timeout=_IDLE_SECONDS))
            with self._lock:
                self._idle -= 1
                with suppress(Empty):
                    while len(jobs) < self._store.database.most_at_once:
                        jobs.append(self._queue.get_nowait())
                if not jobs:
                    self._threads -= 1
                    return
            self._commit(_wanted(jobs))
            with self._lock:
                self._idle += 1

    def _commit(self, jobs: list[_Job]) -> None:
        results: list[Any] = [None] * len(jobs)
        failure, durable = None, any(job.durable for job in jobs)
        try:
            results = self._store.write_alone(lambda tx: [job.work(tx) for job in jobs], durable)
        except Exception as error:  # handed to the caller that it belongs to
            if len(jobs) > 1 and _may_be_one_jobs(error):
                for job in jobs:
                    self._commit([job])
                return
            failure = error
        by_loop: dict[asyncio.AbstractEventLoop, list[tuple[_Future, Any]]] = {}
        for job, result in zip(jobs, results, strict=True):
            if isinstance(job.future, asyncio.Future):
                by_loop.setdefault(job.future.get_loop(), []).append((job.future, result))
            else:
                _answer([(job.future, result)], failure)
        for loop, answers in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_answer, answers, failure)


def _wanted(jobs: list[_Job]) -> list[_Job]:
    return [job for job in jobs if job.keep or not job.future.cancelled()]


def _may_be_one_jobs(error: Exception) -> bool:
    """If so nothing was committed, and each job can be tried alone."""
    return isinstance(error, Rejected) or not isinstance(error, StoreError)


def _answer(answers: list[tuple[_Future, Any]], failure: Exception | None) -> None:
    for future, result in answers:
        if future.cancelled():
            continue
        if failure:
            future.set_exception(failure)
        else:
            future.set_result(result)
