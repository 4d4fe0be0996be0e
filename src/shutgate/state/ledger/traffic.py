"""Where sends went and what they cost, summed from the log so that no question reads all of it.

Each span of the log is summed once for each scope: for everyone, and for each agent, tenant, caller and run in it.
Spans that a question's times cut through, and the records after the last whole span, are read directly.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from shutgate.audit import chains, index
from shutgate.audit.index import SPAN
from shutgate.store import Store, Transaction, facts

NO_CONNECTION = "no_connection"  # the error of a send that never left
HOUR = 3600
_CURSOR, _FORMAT_1_CURSOR = "traffic summed until", "traffic"
_EVENTS = ("send", "result", "correction")
_EVER = 2**62
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Flow(Struct, frozen=True, array_like=True, gc=False):
    """What the records that are summed together have in common. Most results name only their route and provider."""

    route: str
    provider: str
    host: str
    secret: str | None
    model: str
    standby_for: str | None
    standby_reason: str | None
    labels: tuple[str, ...] = ()
    served_by: str | None = None  # the provider that an aggregator says it passed the request to


class Totals(Struct, gc=False):
    sends: int
    unreached: int  # of those, how many never connected
    cost_nanousd: int
    earliest: float
    latest: float
    assumed_nanousd: int  # the part of the cost that no provider reported
    unpriced: int  # how many sends ended with no cost on record

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.sends + other.sends,
            self.unreached + other.unreached,
            self.cost_nanousd + other.cost_nanousd,
            min(self.earliest, other.earliest),
            max(self.latest, other.latest),
            self.assumed_nanousd + other.assumed_nanousd,
            self.unpriced + other.unpriced,
        )


class Sum(Struct, frozen=True, gc=False):
    scope: str  # `all`, `agent`, `tenant`, `caller`, `run` or `run and tenant`
    name: str  # of that agent, tenant or run. A caller's is a JSON list of the agent, the tenant and the user.
    start: int  # of its step
    flow: Flow
    totals: Totals


class _Data(Struct, gc=False):
    provider: str = ""
    host: str = ""
    secret: str | None = None
    model: str = ""
    standby_for: str | None = None
    standby_reason: str | None = None
    labels: tuple[str, ...] = ()
    served_by: str | None = None
    cost_usd: Decimal | None = None
    assumed_usd: Decimal | None = None
    charge: str | None = None
    usage: msgspec.Raw = msgspec.Raw()
    error: str | None = None
    charged_at: _Time | None = None


class _SendRecord(Struct, gc=False):
    time: _Time
    event: str
    route: str
    data: _Data
    run_id: str | None = None
    agent: str | None = None
    tenant: str | None = None
    user: str | None = None


_Sums = dict[tuple[str, str, int, str], Totals]  # by scope, name, hour and flow
_decode = msgspec.json.Decoder(_SendRecord).decode
_read_flow = msgspec.json.Decoder(Flow).decode
_encode = msgspec.json.Encoder().encode
_kind_and_caller = attrgetter("event", "data.error", "agent", "tenant", "user", "run_id")
_flow_fields = attrgetter("route", *(f"data.{name}" for name in Flow.__struct_fields__[1:]))


def extend(store: Store, most_spans: int = 16) -> bool:
    """Sums the spans that the log's index has finished with. Returns whether more are left."""
    start, covered = _summed_until(store), index.indexed_until(store)
    if start >= covered:
        return False
    sql = "SELECT span FROM span_terms WHERE term IN (?, ?, ?) AND span >= ? AND span < ? GROUP BY span ORDER BY span"
    params = (*(index.term("event", event) for event in _EVENTS), start // SPAN, covered // SPAN)
    spans = [span for (span,) in store.read(f"{sql} LIMIT {most_spans:d}", params)]
    end = (spans[-1] + 1) * SPAN if len(spans) == most_spans else covered
    return _save(store, start, end, [(max(start, span * SPAN), (span + 1) * SPAN) for span in spans]) < covered


def preserve(store: Store) -> None:
    """Sums the log to its very end, so that what it says outlives pruning."""
    end = store.settled_seq() + 1
    while (start := _catch_up(store)) < end:
        _save(store, start, end, [(start, end)])


def scope_of(run_id: str | None, tenant: str | None) -> tuple[str, str]:
    """The scope and the name under which the sends of a run, of a tenant, of both or of everyone are summed."""
    if run_id is None:
        return ("all", "") if tenant is None else ("tenant", tenant)
    return ("run", run_id) if tenant is None else ("run and tenant", f"{run_id}\n{tenant}")


def sums(
    store: Store,
    scopes: Sequence[str],
    name: str | None = None,
    since: float | None = None,
    until: float | None = None,
    step_seconds: int = 0,
) -> Iterator[Sum]:
    """The sums of these scopes, for one name or for all. Several may have the same key, and are to be added up.

    `until` is exclusive. Where the log has been pruned, an hour that the times cut through counts whole. A step is
    whole hours; with none, all time is one step that starts at 0.
    """
    since, until = float(since or 0), float(_EVER if until is None else until)
    step, end = step_seconds or 2**40, _catch_up(store)
    named = "" if name is None else "AND name = ?"
    rows = f"FROM traffic WHERE scope IN ({', '.join('?' * len(scopes))}) {named} AND first_seq < ?"
    rows += " AND hour > ? AND hour < ?"
    params = (*scopes, *([] if name is None else [name]), end, since - HOUR, until)
    sql = f"SELECT DISTINCT first_seq, end_seq {rows} AND (earliest < ? OR latest >= ?) AND first_seq >= ?"
    cut = store.read(sql, (*params, since, until, _first_unpruned(store)))
    if cut:
        rows += f" AND first_seq NOT IN ({', '.join(f'{first:d}' for first, _ in cut)})"
    totals = "sum(sends), sum(unreached), sum(cost), min(earliest), max(latest), sum(assumed), sum(unpriced)"
    sql = f"SELECT scope, name, hour / {step:d} * {step:d}, flow, {totals} {rows} GROUP BY 1, 2, 3, 4"
    for scope, its_name, start, flow, *summed in store.read(sql, params):
        sends, unreached, cost, earliest, latest, assumed, unpriced = summed
        stored = Totals(int(sends), int(unreached), int(cost), earliest, latest, int(assumed), int(unpriced))
        yield Sum(scope, its_name, start, _read_flow(flow), stored)
    for first_seq, end_seq in [*cut, (end, _EVER)]:
        in_time = (each for each in _records(store, first_seq, end_seq) if since <= each.time.timestamp() < until)
        for (scope, its_name, hour, flow), read in _sum(in_time).items():
            if scope in scopes and name in (None, its_name):
                yield Sum(scope, its_name, hour // step * step, _read_flow(flow), read)


def _save(store: Store, start: int, end: int, pieces: list[tuple[int, int]]) -> int:
    """Returns how far the log has been summed, which another process may have changed."""
    rows: list[tuple[Any, ...]] = []
    for piece in pieces:
        rows += [(*key, *piece, *astuple(totals)) for key, totals in _sum(_records(store, *piece)).items()]

    def save(tx: Transaction) -> int:
        reached = int(facts.swap(tx, _CURSOR, str(end)) or 0)
        if reached != start:
            facts.swap(tx, _CURSOR, str(reached))
            return reached
        tx.insert("traffic", rows)
        return end

    return store.write(save)


def _catch_up(store: Store) -> int:
    while index.extend(store) | extend(store):
        pass
    return _summed_until(store)


def _summed_until(store: Store) -> int:
    reached = facts.read(store, _CURSOR)
    if reached is None and facts.read(store, _FORMAT_1_CURSOR):
        first_unpruned = _first_unpruned(store)
        return store.write(lambda tx: _drop_format_1_sums(tx, first_unpruned))
    return int(reached or 0)


def _drop_format_1_sums(tx: Transaction, first_unpruned: int) -> int:
    """Those sums lack users and assumed charges, so whatever is still in the log is summed again."""
    tx.lock(_CURSOR.encode())
    reached = facts.read(tx, _CURSOR)
    if reached is None:
        ((first,),) = tx.rows("SELECT min(first_seq) FROM traffic WHERE first_seq >= ?", (first_unpruned,))
        tx.execute("DELETE FROM traffic WHERE first_seq >= ?", (first_unpruned,))
        reached = str(facts.read(tx, _FORMAT_1_CURSOR) if first is None else first)
        facts.swap(tx, _CURSOR, reached)
    return int(reached)


def _first_unpruned(store: Store) -> int:
    """A piece of the log that starts before this cannot be read again."""
    last_pruned = chains.end_of(chains.anchors(store))
    return last_pruned + 1 if last_pruned else 0


def _records(store: Store, first_seq: int, end_seq: int) -> Iterator[_SendRecord]:
    for body in chains.bodies(store, first_seq, end_seq, '%"send_id":%'):
        try:
            record = _decode(body)
        except msgspec.MsgspecError:
            continue  # some other record, or a damaged one, which `verify` reports
        if record.event in _EVENTS:
            record.time = record.data.charged_at or record.time  # A correction counts when its charge did.
            yield record


def _sum(records: Iterable[_SendRecord]) -> _Sums:
    alike: dict[tuple[Any, ...], list[_SendRecord]] = defaultdict(list)
    for record in records:
        alike[record.time.timestamp() // HOUR, _kind_and_caller(record), _flow_fields(record)].append(record)
    summed: _Sums = {}
    for (hours, (event, error, agent, tenant, user, run_id), flow), group in alike.items():
        times = [record.time for record in group]
        totals = Totals(
            sends=len(group) if event == "send" else 0,
            unreached=len(group) if error == NO_CONNECTION else 0,
            cost_nanousd=sum(_nanousd(record.data.cost_usd) for record in group),
            earliest=min(times).timestamp(),
            latest=max(times).timestamp(),
            assumed_nanousd=sum(_nanousd(_assumed_usd(record.data)) for record in group),
            unpriced=sum(record.data.cost_usd is None for record in group) if event == "result" else 0,
        )
        scopes = {scope_of(None, None), scope_of(run_id, None), scope_of(None, tenant), scope_of(run_id, tenant)}
        scopes.add(("caller", _encode((agent, tenant, user)).decode()))
        if agent:
            scopes.add(("agent", agent))
        for scope, name in scopes:
            key = scope, name, int(hours) * HOUR, _encode(flow).decode()
            summed[key] = summed[key] + totals if key in summed else totals
    return summed


def _assumed_usd(data: _Data) -> Decimal | None:
    if data.assumed_usd is not None:
        return data.assumed_usd
    # A result of format 1 has no `charge`. Its cost was assumed if it has no usage.
    is_assumed = data.charge == "assumed" if data.charge else not data.usage
    return data.cost_usd if is_assumed else None


def _nanousd(amount: Decimal | None) -> int:
    if not amount:
        return 0
    numerator, denominator = amount.as_integer_ratio()
    return numerator * 10**9 // denominator
