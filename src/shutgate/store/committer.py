"""Commits for event loops: a thread that takes whatever work has queued and commits it together."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

from shutgate.store.errors import StoreError
from shutgate.store.transaction import Transaction

if TYPE_CHECKING:
    from shutgate.store import Store

_MOST_AT_ONCE = 256
_IDLE_SECONDS = 5.0


class _Job(NamedTuple):
    work: Callable[[Transaction], Any]
    durable: bool
    keep: bool
    future: "asyncio.Future[Any]"


class Committer:
    def __init__(self, store: "Store") -> None:
        self._store = store
        self._queue: SimpleQueue[_Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._running = False

    def submit(self, work: Callable[[Transaction], Any], durable: bool, keep: bool) -> "asyncio.Future[Any]":
        future = asyncio.get_running_loop().create_future()
        with self._lock:
            if not self._running:
                threading.Thread(target=self._serve, name="shutgate-committer", daemon=True).start()
                self._running = True
            self._queue.put(_Job(work, durable, keep, future))
        return future

    def _serve(self) -> None:
        while True:
            try:
                jobs = [self._queue.get(timeout=_IDLE_SECONDS)]
            except Empty:
                with self._lock:
                    if self._queue.empty():
                        self._running = False
                        return
                continue
            while len(jobs) < _MOST_AT_ONCE and not self._queue.empty():
                jobs.append(self._queue.get())
            self._commit([job for job in jobs if job.keep or not job.future.cancelled()])

    def _commit(self, jobs: list[_Job]) -> None:
        results: list[Any] = [None] * len(jobs)
        failure = None
        try:
            results = self._store.write(lambda tx: [job.work(tx) for job in jobs], any(job.durable for job in jobs))
        except Exception as error:  # handed to the caller that it belongs to
            if len(jobs) > 1 and not isinstance(error, StoreError):
                for job in jobs:
                    self._commit([job])
                return
            failure = error
        by_loop: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], Any]]] = {}
        for job, result in zip(jobs, results, strict=True):
            by_loop.setdefault(job.future.get_loop(), []).append((job.future, result))
        for loop, answers in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_answer, answers, failure)


def _answer(answers: list[tuple["asyncio.Future[Any]", Any]], failure: Exception | None) -> None:
    for future, result in answers:
        if future.cancelled():
            continue
        if failure:
            future.set_exception(failure)
        else:
            future.set_result(result)
