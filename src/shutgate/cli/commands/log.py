import sys
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, get_args

import click
from msgspec.structs import replace

from shutgate.audit.records import Logged
from shutgate.audit.search import Query, last_seq, search
from shutgate.cli.invocation import Invocation, command, moment
from shutgate.cli.output import OUTCOME_COLOURS, complain, emit, say
from shutgate.policy.decision import Outcome, Reason
from shutgate.policy.values import json_line
from shutgate.store import Store

_FOLLOW_SECONDS = 0.2
_LINE = "{:>6}  {:<19}  {:<17}  {:<14}  {:<22}  {}"
_SHOWN_ELSEWHERE = {"seq", "time", "event", "agent", "tool", "route", "outcome", "reason", "detail", "args", "status"}
_FOR_SCRIPTS = {"hash", "policy", "commit", "rule", "call", "proof"}


@command
@click.option("--run", "run_id", metavar="ID", help="Only this run.")
@click.option("--agent", help="Only this agent.")
@click.option("--tenant", help="Only this tenant.")
@click.option("--user", help="Only this end user.")
@click.option("--tool", help="Only this tool.")
@click.option("--route", help="Only this model route.")
@click.option("--outcome", type=click.Choice(get_args(Outcome)), help="Only decisions with this outcome.")
@click.option("--reason", type=click.Choice(get_args(Reason)), metavar="REASON", help="Only this reason.")
@click.option("--event", help="Only this event, such as decision, result, block or alert.")
@click.option("--since", type=moment, metavar="TIME", help="From this UTC time, or this long ago (2h).")
@click.option("--until", type=moment, metavar="TIME", help="Before this UTC time, or this long ago.")
@click.option("--value", help="Only calls that had this argument value, whether it was kept or digested.")
@click.option("--last", type=click.IntRange(min=0), metavar="N", help="Only the newest N.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing new records.")
def log(invocation: Invocation, last: int | None, follow: bool, **filters: Any) -> None:
    """Print the audit log, oldest first."""
    query = Query(**filters)
    with invocation.store() as store:
        end = last_seq(store)
        so_far = replace(query, before_seq=end + 1)
        found = search(store, so_far) if last is None else [*islice(search(store, so_far, True), last)][::-1]
        if not _print(found, invocation.json, heading=True) and not follow and not invocation.json:
            complain(f"No record in {store.location} matches.")
        for batch in _follow(store, query, end) if follow else ():
            _print(batch, invocation.json, heading=False)


def _follow(store: Store, query: Query, after: int) -> Iterator[Iterable[Logged]]:
    """Where a record can appear behind one with a higher seq, the recent past is read again."""
    ends: list[tuple[float, int]] = []
    shown: set[int] = set()
    try:
        while True:
            sys.stdout.flush()
            time.sleep(_FOLLOW_SECONDS)
            ends.append((time.monotonic(), end := last_seq(store)))
            fresh = [
                r for r in search(store, replace(query, after_seq=after, before_seq=end + 1)) if r["seq"] not in shown
            ]
            yield fresh
            while ends and ends[0][0] <= time.monotonic() - store.database.settle_seconds:
                after = ends.pop(0)[1]
            shown = {seq for seq in (*shown, *(record["seq"] for record in fresh)) if seq > after}
    except KeyboardInterrupt:
        return


def _print(found: Iterable[Logged], as_json: bool, heading: bool) -> int:
    count = 0
    for count, record in enumerate(found, 1):
        if as_json:
            emit(record)
            continue
        if heading and count == 1:
            say(_LINE.format("SEQ", "TIME (UTC)", "WHAT", "AGENT", "TOOL", "DETAILS"), dim=True)
        say(_line(record), fg=OUTCOME_COLOURS.get(record["outcome"]))
    return count


def _line(record: Logged) -> str:
    when = str(record["time"])[:19].replace("T", " ")
    words = [record["reason"] or record.get("status") or record.get("detail")]
    words += [f"{name}={json_line(value)}" for name, value in (record.get("args") or {}).items()]
    if not record.get("detail") or record["reason"]:
        rest = {k: v for k, v in record.items() if v is not None and k not in _SHOWN_ELSEWHERE | _FOR_SCRIPTS}
        if record["event"] == "policy_loaded":
            rest = {"policy": record["policy"], **rest}
        words.append(rest and "(" + ", ".join(f"{k} {v}" for k, v in rest.items()) + ")")
    what, name = record["outcome"] or record["event"], record["tool"] or record.get("route")
    cells = (record["seq"], when, what, record["agent"] or "-", name or "-", " ".join(filter(None, words)))
    return _LINE.format(*map(str, cells))
