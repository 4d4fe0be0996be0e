"""Runs the call between events and a chained receipt in SQLite, with no effect key and no extra sink.

More: it hashes each action and stores several events a call. Less: unnamed arguments pass, and values are not redacted.
"""

import json
import sqlite3
from pathlib import Path

from ctrlrun import Action, ActionDenied, Control, Decision, Policy, Principal, SQLiteStateStore

from bench.peers.operation import Kind, Operation
from bench.peers.workload import AGENT, Arguments, Grant, Tool


def operations(grants: list[Grant]) -> dict[Kind, Operation]:
    path = Path("ctrlrun.yaml")
    path.write_text(json.dumps({"schema": "ctrlrun.policy/v2", "actions": {g.tool: _action(g) for g in grants}}))
    policy = Policy.from_file(path)
    control = Control(policy, SQLiteStateStore("ctrlrun.db"))
    principal = Principal(AGENT)
    target = Tool()

    def decide(tool: str, arguments: Arguments) -> bool:
        return policy.evaluate(Action(tool, arguments, principal)).decision is Decision.ALLOW

    def call(tool: str, arguments: Arguments) -> bool:
        try:
            control.execute(Action(tool, arguments, principal), lambda: target.run(**arguments))
        except ActionDenied:
            return False
        return True

    def count_records() -> int:
        return sqlite3.connect("ctrlrun.db").execute("SELECT count(*) FROM receipts").fetchone()[0]

    return {"decide": Operation(decide), "call": Operation(call, count_records, tool=target)}


def _action(grant: Grant) -> dict[str, object]:
    when = {"amount_gte": 0, "amount_lte": grant.max_amount, "currency_in": grant.currencies}
    return {"rules": [{"when": when, "decision": "allow"}, {"decision": "deny"}]}
