"""A policy and a few tools for the adapters' tests."""

import sys
from pathlib import Path

import pytest

from shutgate.integrations import find_refusal

POLICY = """
policy:
  allowlist:
    - kb_read
    - late_read
    - lookup: {limits: [{calls: 2, per: run}]}
    - delegate: {limits: [{calls: 1, per: run}]}
  writes:
    - refund:
        args:
          order_id: any
          amount: {max: 1000}
          currency: [USD]
        auto:
          amount: {max: 100}
        limits: [{calls: 2, per: run}]
    - reship: {auto: true, after: {tool: lookup}}
"""
SMALL = ("refund", {"order_id": "ord_1", "amount": 40})
LARGE = ("refund", {"order_id": "ord_2", "amount": 150})
LOOKUP = ("lookup", {"order_id": "ord_1"})
RESHIP = ("reship", {"order_id": "ord_1"})
WIPE = ("wipe", {})


class Shop:
    def __init__(self, project):
        self.project = project
        self.gate = project.gate(POLICY)
        self.ran = ran = []

        def kb_read(q: str) -> str:
            ran.append(("kb_read", q))
            return "30 days"

        def lookup(order_id: str) -> str:
            ran.append(("lookup", order_id))
            return "shipped"

        def refund(order_id: str, amount: float, currency: str = "USD") -> str:
            ran.append(("refund", amount))
            return "refunded"

        def reship(order_id: str) -> str:
            ran.append(("reship", order_id))
            return "reshipped"

        def wipe() -> str:
            ran.append(("wipe",))
            return "wiped"

        self.tools = [kb_read, lookup, refund, reship, wipe]
        self.kb_read, self.lookup, self.refund, self.reship, self.wipe = self.tools

    def grant(self, *entries):
        self.gate = self.project.gate(
            POLICY.replace("- kb_read", "\n    ".join(f"- {e}" for e in ("kb_read", *entries)))
        )

    def decisions(self):
        return [(record["tool"], record["reason"]) for record in self.project.records(event="decision")]

    def results(self):
        return [(record["tool"], record["status"]) for record in self.project.records(event="result")]

    def run_ids(self):
        return {record["run_id"] for record in self.project.records(event="decision")}


def stopped(action, *args, **kwargs):
    """The decision that stops the action."""
    with pytest.raises(Exception) as raised:
        action(*args, **kwargs)
    refused = find_refusal(raised.value)
    if refused is None:
        raise raised.value
    return refused.decision


MCP_SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_shop.py"))]}
MCP_TURNS = [[("lookup", {"order_id": "missing"})], [RESHIP], [LOOKUP], [RESHIP], [WIPE]]
MCP_REASONS = ["policy_ok", "prerequisite_missing", "policy_ok", "policy_ok", "tool_not_allowed"]
