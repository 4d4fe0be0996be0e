"""The least that the job can cost: a dict of closures, and one hash-chained SQLite WAL transaction, not synced."""

import hashlib
import sqlite3
from collections.abc import Callable

from bench.peers.operation import Kind, Operation
from bench.peers.workload import Arguments, Grant


def operations(grants: list[Grant]) -> dict[Kind, Operation]:
    checks = {grant.tool: _check(grant) for grant in grants}
    database = sqlite3.connect("floor.db", isolation_level=None)
    database.executescript(
        """
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        CREATE TABLE log (seq INTEGER PRIMARY KEY, body TEXT, hash BLOB);
        INSERT INTO log VALUES (0, '', x'');
        """
    )

    def decide(tool: str, arguments: Arguments) -> bool:
        check = checks.get(tool)
        return check is not None and check(arguments)

    def record(tool: str, arguments: Arguments) -> bool:
        allowed = decide(tool, arguments)
        body = f"{tool} {arguments} {allowed}"
        database.execute("BEGIN IMMEDIATE")
        (previous,) = database.execute("SELECT hash FROM log ORDER BY seq DESC LIMIT 1").fetchone()
        digest = hashlib.sha256(previous + body.encode()).digest()
        database.execute("INSERT INTO log (body, hash) VALUES (?, ?)", (body, digest))
        database.execute("COMMIT")
        return allowed

    def count_records() -> int:
        return sqlite3.connect("floor.db").execute("SELECT count(*) FROM log WHERE seq > 0").fetchone()[0]

    return {"decide": Operation(decide), "record": Operation(record, count_records)}


def _check(grant: Grant) -> Callable[[Arguments], bool]:
    max_amount, currencies = grant.max_amount, frozenset(grant.currencies)
    return lambda arguments: 0 <= arguments["amount"] <= max_amount and arguments["currency"] in currencies
