"""One Python precondition that looks the grant up, since a rule a tool is scanned in full on every call.

More: it counts each session's calls and scans arguments for secrets. Less: it allows by default, so the denial is
this file's code; its JSON Lines log has no chain and no transaction. Its file sink hands each record to a thread.
"""

import sys
from functools import partial
from pathlib import Path

from edictum import Decision, Edictum, EdictumDenied, OperationLimits, ToolCall, precondition
from edictum.audit import FileAuditSink

from bench.peers.operation import Kind, Operation, count_lines
from bench.peers.workload import Arguments, Grant, Tool


def operations(grants: list[Grant]) -> dict[Kind, Operation]:
    by_tool = {grant.tool: grant for grant in grants}

    @precondition("*")
    def granted(request: ToolCall) -> Decision:
        grant, arguments = by_tool.get(request.tool_name), request.args
        if grant and 0 <= arguments["amount"] <= grant.max_amount and arguments["currency"] in grant.currencies:
            return Decision.pass_()
        return Decision.fail("Not granted.")

    log = Path("edictum.jsonl")
    limits = OperationLimits(max_attempts=sys.maxsize, max_tool_calls=sys.maxsize)
    guard = Edictum(rules=[granted], limits=limits, audit_sink=FileAuditSink(log))
    target = Tool()

    def decide(tool: str, arguments: Arguments) -> bool:
        return guard.evaluate(tool, arguments).decision == "allow"

    async def call(tool: str, arguments: Arguments) -> bool:
        try:
            await guard.run(tool, arguments, target.run)
        except EdictumDenied:
            return False
        return True

    return {
        "decide": Operation(decide),
        "call": Operation(call, partial(count_lines, log), records_per_call=2, tool=target),
    }
