"""The log's index. Calls pay nothing for it: records are summarised later, a span at a time.

For each span it holds the times covered and the terms that occur, so that a search reads only the spans that can
match, and it keeps counts of decisions for charts. Records after the last whole span are read directly.
"""

import math
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from shutgate.audit import chains
from shutgate.store import Store, Transaction
from shutgate.store.confirmed_time import NEAR_SECONDS
from shutgate.store.errors import StoreBusy

SPAN = 1024
TERMS = ("run_id", "agent", "tenant", "user", "tool", "route", "event", "outcome", "reason", "kind")

# `outcome` counts decisions by outcome and minute, and `alert` alerts by kind and minute.
# A model call that was refused on its route and went on to a standby counts as `standby`, and not as denied.
# The others count decisions by tool or route (`reason`: by reason) and hour.
Tally = Literal["outcome", "alert", "reason", "denied", "permitted"]
STANDBY = "standby"
_HOURLY_OUTCOME = "hourly outcome"  # spares a long chart most of its rows
_Counts = Counter[tuple[str, int, str]]
_LAST_SPAN = "SELECT max(span) FROM spans"
_TERMS_AT_ONCE = 500
_SETTLE_SECONDS = 0.1


class _SummaryData(Struct, frozen=True, gc=False):
    kind: str | None = None  # of an alert
    anchors: str | None = None  # of a pruning
    to_standby: bool = False  # of a model call's decision


class RecordSummary(Struct, gc=False):
    time: Annotated[datetime, Meta(tz=True)]
    event: str
    policy: str | None = None
    run_id: str | None = None
    agent: str | None = None
    tenant: str | None = None
    user: str | None = None
    tool: str | None = None
    route: str | None = None
    outcome: str | None = None
    reason: str | None = None
    data: _SummaryData = _SummaryData()


_decode = msgspec.json.Decoder(RecordSummary).decode
_time = attrgetter("time")
_GETTERS = {field: attrgetter("data.kind" if field == "kind" else field) for field in TERMS}


def term(field: str, value: str) -> str:
    return f"{field}={value}"


def indexed_until(store: Store) -> int:
    """Returns the first seq that the index does not cover."""
    return _seq_after(store.read(_LAST_SPAN)[0][0])


def _seq_after(span: int | None) -> int:
    return 0 if span is None else (int(span) + 1) * SPAN


def extend(store: Store, max_spans: int = 64) -> bool:
    """Indexes the spans that have been completed. Returns whether more are left."""
    ((last_span, last),) = store.read(f"SELECT ({_LAST_SPAN}), (SELECT max(seq) FROM records)")
    start = _seq_after(last_span)
    if (last or 0) < start + SPAN:
        return False
    try:
        end = store.settled_seq(_SETTLE_SECONDS)
    except StoreBusy:  # a commit that is still under way may belong in this span
        return False
    for _ in range(max_spans):
        ((first,),) = store.read("SELECT min(seq) FROM records WHERE seq >= ?", (start,))
        if first is None or _seq_after(first // SPAN) > end:
            return False
        start = _index(store, start, first // SPAN)
    return True


def _index(store: Store, start: int, span: int) -> int:
    """Returns where the index now ends. It grows only from `start`, so it has no holes whoever else is at work."""
    found = _read(store, span * SPAN, _seq_after(span))
    terms = [(each, span) for each in _terms(found)]
    counts = [(*key, count) for key, count in sorted(_count(found).items())]

    def save(tx: Transaction) -> int:
        tx.lock(b"index")
        reached = _seq_after(tx.rows(_LAST_SPAN)[0][0])
        if reached != start:
            return reached
        tx.insert("spans", [(span, *_times(found))])
        tx.insert("span_terms", terms, "ON CONFLICT DO NOTHING")
        add = "ON CONFLICT (kind, start, name) DO UPDATE SET count = tallies.count + excluded.count"
        tx.insert("tallies", counts, add)
        return _seq_after(span)

    return store.write(save)


def covers(store: Store, span: int, found: list[RecordSummary]) -> bool:
    """Says whether a search would read this span for each of these records."""
    earliest, latest = _times(found)
    if not store.read("SELECT 1 FROM spans WHERE span = ? AND earliest <= ? AND latest >= ?", (span, earliest, latest)):
        return not found
    terms = _terms(found)
    for at in range(0, len(terms), _TERMS_AT_ONCE):
        some = terms[at : at + _TERMS_AT_ONCE]
        sql = f"SELECT count(*) FROM span_terms WHERE span = ? AND term IN ({', '.join('?' * len(some))})"
        if store.read(sql, (span, *some)) != [(len(some),)]:
            return False
    return True


def rebuild(store: Store) -> None:
    """Builds the index again from the records that the store still has. The counts of archived ones are lost."""

    def clear(tx: Transaction) -> None:
        tx.lock(b"index")
        for table in ("spans", "tallies"):  # a term too many hides nothing, and there may be millions
            tx.execute(f"DELETE FROM {table}")

    store.write(clear)
    while extend(store):
        pass


def summaries(bodies: Iterable[str]) -> list[RecordSummary]:
    found = []
    for body in bodies:
        try:
            found.append(_decode(body))
        except (ValueError, TypeError, RecursionError, msgspec.MsgspecError):
            continue  # a damaged record, which `verify` reports
    return found


def _read(store: Store, start: int, end: int = 2**62) -> list[RecordSummary]:
    return summaries(chains.bodies(store, start, end))


def _terms(found: list[RecordSummary]) -> list[str]:
    return [
        term(field, value) for field, get in _GETTERS.items() for value in set(map(get, found)) if value is not None
    ]


def _times(found: list[RecordSummary]) -> tuple[float, float]:
    times = list(map(_time, found))
    return (min(times).timestamp(), max(times).timestamp()) if times else (0.0, 0.0)


def _count(found: list[RecordSummary]) -> _Counts:
    def minute(summary: RecordSummary) -> int:
        return int(summary.time.timestamp()) // 60 * 60

    counts: _Counts = Counter(("alert", minute(s), s.data.kind or "") for s in found if s.event == "alert")
    decisions = Counter(
        (minute(s), STANDBY if s.data.to_standby else s.outcome or "", s.reason or "", s.tool or s.route or "")
        for s in found
        if s.event == "decision"
    )
    for (start, outcome, reason, name), count in decisions.items():
        counts["outcome", start, outcome] += count
        counts[_HOURLY_OUTCOME, start // 3600 * 3600, outcome] += count
        counts["reason", start // 3600 * 3600, reason] += count
        if outcome != STANDBY:
            counts["denied" if outcome == "deny" else "permitted", start // 3600 * 3600, name] += count
    return counts


def tallies(
    store: Store, kind: Tally, since: float = 0.0, step_seconds: int = 0, before_seq: int = 2**62
) -> Counter[tuple[int, str]]:
    """Returns counts by the start of their step and their name. They count what a search from `since` finds.

    A step is a multiple of the tally's own minute or hour. With none, all time is one step that starts at 0.
    `before_seq` leaves out the records that have been added since the caller looked at the end of the log.
    """
    step = step_seconds or 2**40
    last = int(store.now() + NEAR_SECONDS)  # what a wrong clock dated in the future is not counted as recent
    whole_minute, whole_hour = (math.ceil(since / grain) * grain for grain in (60, 3600))
    first = whole_minute if kind in ("outcome", "alert") else whole_hour
    stored: list[tuple[str, int, int]] = [(kind, first, last)]
    if kind == "outcome" and step_seconds % 3600 == 0:
        stored = [(kind, first, min(last, whole_hour - 1)), (_HOURLY_OUTCOME, whole_hour, last)]
    sql = f"SELECT start / {step:d} * {step:d}, name, sum(count) FROM tallies"
    sql += " WHERE kind = ? AND start >= ? AND start <= ? GROUP BY 1, 2"
    while True:
        while extend(store):
            pass
        covered = indexed_until(store)
        rows = [row for bounds in stored for row in store.read(sql, bounds)]
        if indexed_until(store) == covered:  # else another process has just counted part of the tail
            break
    found: Counter[tuple[int, str]] = Counter()
    for start, name, count in rows:
        found[start, name] += int(count)
    tail = [each for each in _read(store, covered, before_seq) if each.time.timestamp() >= since]
    for (each_kind, start, name), count in _count(_read_between(store, kind, since, first, covered) + tail).items():
        if each_kind == kind and start <= last:
            found[start // step * step, name] += count
    return found


def _read_between(store: Store, kind: Tally, since: float, until: float, before_seq: int) -> list[RecordSummary]:
    """Reads the indexed records that a tally needs from a part of a minute or hour, which has no stored count."""
    if since >= until:
        return []
    like = {"denied": '%"outcome":"deny"%', "alert": '%"event":"alert"%'}.get(kind, '%"event":"decision"%')
    sql = "SELECT span FROM spans WHERE span < ? AND latest >= ? AND earliest < ?"
    found = []
    for (span,) in store.read(sql, (before_seq // SPAN, since, until)):
        in_span = summaries(chains.bodies(store, span * SPAN, _seq_after(span), like))
        found += [each for each in in_span if since <= each.time.timestamp() < until]
    return found
