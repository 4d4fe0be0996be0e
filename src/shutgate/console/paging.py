"""Short reads of the log: a page of a search in bounded time, or its newest few records."""

import heapq
import time
from collections.abc import Callable, Iterable
from itertools import islice

from shutgate.audit.records import Logged
from shutgate.audit.search import Query, search
from shutgate.store import Store


class _TimeUp(Exception):
    def __init__(self, seq: int) -> None:
        self.seq = seq


def find_page(
    store: Store,
    query: Query,
    size: int,
    newest_first: bool,
    seconds: float,
    keep: Callable[[Logged], bool] = lambda record: True,
) -> tuple[list[Logged], int | None]:
    """Up to `size` records, and the seq to go on from if there may be more. A short page with one ran out of time."""
    deadline, reads = time.monotonic() + seconds, 0
    found: list[Logged] = []

    def progress(seq: int) -> None:
        nonlocal reads
        reads += 1
        if reads > 2 and time.monotonic() > deadline:  # however slow the store is, a search moves on
            raise _TimeUp(seq)

    try:
        for record in filter(keep, search(store, query, newest_first, progress)):
            if len(found) == size:
                return found, found[-1]["seq"]
            found.append(record)
    except _TimeUp as stop:
        return found, stop.seq
    return found, None


def newest_of(store: Store, queries: Iterable[Query], most: int) -> list[Logged]:
    found = [search(store, query, newest_first=True) for query in queries]
    return list(islice(heapq.merge(*found, key=lambda record: -record["seq"]), most))


def newest(store: Store, event: str | None = None) -> Logged | None:
    return next(search(store, Query(event=event), newest_first=True), None)
