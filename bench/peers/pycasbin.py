"""`FastEnforcer`, indexed by agent and tool.

More: a general matcher language. Less: a bare boolean, no audit log, and unnamed arguments are never seen.
"""

from pathlib import Path

from casbin import FastEnforcer

from bench.peers.operation import Kind, Operation
from bench.peers.workload import AGENT, Arguments, Grant

MODEL = """
[request_definition]
r = agent, tool, amount, currency
[policy_definition]
p = agent, tool, limit, first, second
[policy_effect]
e = some(where (p.eft == allow))
[matchers]
m = r.tool == p.tool && 0 <= r.amount <= int(p.limit) && (r.currency == p.first || r.currency == p.second)
"""


def operations(grants: list[Grant]) -> dict[Kind, Operation]:
    Path("model.conf").write_text(MODEL)
    rows = (f"p, {AGENT}, {grant.tool}, {grant.max_amount}, {', '.join(grant.currencies)}\n" for grant in grants)
    Path("policy.csv").write_text("".join(rows))
    enforcer = FastEnforcer("model.conf", "policy.csv", cache_key_order=[0, 1])
    enforcer.add_function("int", int)

    def decide(tool: str, arguments: Arguments) -> bool:
        return enforcer.enforce(AGENT, tool, arguments["amount"], arguments["currency"])

    return {"decide": Operation(decide)}
