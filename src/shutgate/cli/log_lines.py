"""Prints the log's records, for people or as JSON."""

import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from shutgate.audit.records import Logged
from shutgate.audit.redaction import DIGEST_PREFIX
from shutgate.cli.output import OUTCOME_COLOURS, emit, say
from shutgate.policy.values import json_line
from shutgate.text import listing

_LINE = "{:>5}  {:<19}  {:<20}  {:<18}  {:<20}  {:<17}  {}"
_HEADINGS = ("SEQ", "TIME (UTC)", "RUN", "AGENT/TENANT/USER", "TOOL", "WHAT", "DETAILS (# is a digested value)")
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_NOT_IN_DETAILS = {
    *("seq", "time", "event", "run_id", "agent", "tenant", "user", "tool", "route", "outcome", "reason", "detail"),
    *("args", "status", "hash", "policy", "commit", "rule", "call", "proof"),
}


class RecordPrinter:
    def __init__(self, as_json: bool) -> None:
        self.count = 0
        self._as_json = as_json

    def print_all(self, records: Iterable[Logged]) -> None:
        for record in records:
            self.print(record)
        sys.stdout.flush()

    def print(self, record: Logged) -> None:
        self.count += 1
        if self._as_json:
            emit(record)
            return
        if self.count == 1:
            say(_LINE.format(*_HEADINGS), dim=True)
        say(_line(record), fg=OUTCOME_COLOURS.get(record["outcome"]))


@contextmanager
def stop_deferred() -> Iterator[None]:
    """Holds back the signals that stop a process, so that a record is never printed without the cursor moving."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _line(record: Logged) -> str:
    time = str(record["time"])[:19].replace("T", " ")
    who = "/".join(filter(None, (record["agent"], record["tenant"], record.get("user"))))
    name = record["tool"] or record.get("route")
    cells = (record["seq"], time, record["run_id"], who, name, record["outcome"] or record["event"])
    return _LINE.format(*(str(cell or "-") for cell in cells), _details(record))


def _in_words(value: object) -> str:
    if type(value) is list and value:
        return listing(map(str, value), "and", most=len(value))
    return str(value)


def _details(record: Logged) -> str:
    words = [record["reason"] or record.get("status") or record.get("detail") or ""]
    if record.get("detail") and not record["reason"]:  # the sentence says it all
        return str(words[0]).strip()
    for name, value in (record.get("args") or {}).items():
        words.append(re.sub(rf'"{DIGEST_PREFIX}[0-9a-f]+"', "#", f"{name}={json_line(value)}"))
    rest = {name: value for name, value in record.items() if value is not None and name not in _NOT_IN_DETAILS}
    if record["event"] == "policy_loaded":
        rest = {"policy": record["policy"], **rest}
    if rest:
        words.append(f"({', '.join(f'{name} {_in_words(value)}' for name, value in rest.items())})")
    return " ".join(words).strip()
