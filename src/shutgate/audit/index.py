"""The log's index. Calls pay nothing for it: records are summarised later, a span at a time.

For each span it holds the times covered and the terms that occur, so that a search reads only the spans that can
match, and it keeps counts of decisions for charts. Records after the last whole span are read directly.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

from shutgate.store import Store, Transaction

SPAN = 1024
TERMS = ("run_id", "agent", "tenant", "user", "tool", "route", "event", "outcome", "reason")

# `outcome` counts by outcome and minute; the others by tool or route (`reason`: by reason) and hour.
Tally = Literal["outcome", "reason", "denied", "permitted"]
_Counts = Counter[tuple[str, int, str]]


class _Summary(Struct, gc=False):
    time: datetime
    event: str
    run_id: str | None = None
    agent: str | None = None
    tenant: str | None = None
    user: str | None = None
    tool: str | None = None
    route: str | None = None
    outcome: str | None = None
    reason: str | None = None


_decode = msgspec.json.Decoder(_Summary).decode


def term(field: str, value: str) -> str:
    return f"{field}={value}"


def indexed_until(store: Store) -> int:
    """The first seq that the index does not cover."""
    ((last,),) = store.read("SELECT max(span) FROM spans")
    return 0 if last is None else (int(last) + 1) * SPAN


def extend(store: Store, most_spans: int = 64) -> bool:
    """Indexes the spans that have been completed. Returns whether more are left."""
    start = indexed_until(store)
    for _ in range(most_spans):
        first = store.read("SELECT seq FROM records WHERE seq >= ? ORDER BY seq LIMIT 1", (start,))
        span = first[0][0] // SPAN if first else start // SPAN
        start = (span + 1) * SPAN
        later = store.read("SELECT body FROM records WHERE seq >= ? ORDER BY seq LIMIT 1", (start,))
        settle = store.database.settle_seconds
        if not later or (settle and any(s.time.timestamp() > store.now() - settle for s in _summaries(later))):
            return False
        _index(store, span)
    return True


def _index(store: Store, span: int) -> None:
    sql = "SELECT body FROM records WHERE seq >= ? AND seq < ?"
    summaries = _summaries(store.read(sql, (span * SPAN, (span + 1) * SPAN)))
    times = [summary.time for summary in summaries] or [datetime.now().astimezone()]
    terms = [(term(f, v), span) for f in TERMS for v in {getattr(s, f) for s in summaries} if v is not None]
    counts = [(*key, count) for key, count in sorted(_count(summaries).items())]

    def save(tx: Transaction) -> None:
        row = (span, min(times).timestamp(), max(times).timestamp())
        if tx.execute("INSERT INTO spans VALUES (?, ?, ?) ON CONFLICT DO NOTHING", row):
            tx.execute_many("INSERT INTO span_terms VALUES (?, ?)", terms)
            add = "ON CONFLICT (kind, start, name) DO UPDATE SET count = tallies.count + excluded.count"
            tx.execute_many(f"INSERT INTO tallies VALUES (?, ?, ?, ?) {add}", counts)

    store.write(save)


def _summaries(rows: Iterable[tuple[str, ...]]) -> list[_Summary]:
    summaries = []
    for (body,) in rows:
        try:
            summaries.append(_decode(body))
        except (ValueError, TypeError, msgspec.MsgspecError):
            continue  # a damaged record, which `verify` reports
    return summaries


def _count(summaries: list[_Summary]) -> _Counts:
    decisions = Counter(
        (int(s.time.timestamp()) // 60 * 60, s.outcome or "", s.reason or "", s.tool or s.route or "")
        for s in summaries
        if s.event == "decision"
    )
    counts: _Counts = Counter()
    for (minute, outcome, reason, name), count in decisions.items():
        counts["outcome", minute, outcome] += count
        counts["reason", minute // 3600 * 3600, reason] += count
        counts["denied" if outcome == "deny" else "permitted", minute // 3600 * 3600, name] += count
    return counts


def tallies(store: Store, kind: Tally, since: float = 0.0, step_seconds: int = 0) -> Counter[tuple[int, str]]:
    """Decisions by the start of their step and their name, from the minute or hour that holds `since`.

    A step is a multiple of the tally's own minute or hour. With none, all time is one step that starts at 0.
    """
    grain, step = 60 if kind == "outcome" else 3600, step_seconds or 2**40
    first = int(since) // grain * grain
    sql = (
        f"SELECT start / {step:d} * {step:d}, name, sum(count) FROM tallies WHERE kind = ? AND start >= ? GROUP BY 1, 2"
    )
    while True:
        while extend(store):
            pass
        covered = indexed_until(store)
        found = Counter({(start, name): int(count) for start, name, count in store.read(sql, (kind, first))})
        if indexed_until(store) == covered:  # else another process has just counted part of the tail
            break
    tail = _count(_summaries(store.read("SELECT body FROM records WHERE seq >= ?", (covered,))))
    for (each, start, name), count in tail.items():
        if each == kind and start >= first:
            found[start // step * step, name] += count
    return found
