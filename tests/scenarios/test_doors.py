import asyncio

import msgspec
import pytest

from shutgate import Refused
from tests.rigs.wire import MODERN, Wire, decision_in, received
from tests.scenarios import AGENT, OUTCOMES, POLICY, SERVER, STEPS, TENANT, play

RUNNABLE = [step.args for step in STEPS if OUTCOMES.get(step.reason) == "allow"]


@pytest.mark.parametrize("door", ["call", "acall", "decorator", "async decorator"])
def test_library(any_project, door):
    gate, ran = any_project.gate(POLICY), []
    run = gate.run(agent=AGENT, tenant=TENANT)

    def tool(**args):
        ran.append(args)
        if args.get("fail"):
            raise LookupError

    async def atool(**args):
        tool(**args)

    doors = {
        "call": lambda name, args: run.call(name, tool, args),
        "acall": lambda name, args: asyncio.run(run.acall(name, atool, args)),
        "decorator": lambda name, args: gate.tool(name)(tool)(**args),
        "async decorator": lambda name, args: asyncio.run(gate.tool(name)(atool)(**args)),
    }

    def drive(name, args):
        try:
            return doors[door](f"{SERVER}.{name}", args)
        except Refused as refused:
            return msgspec.structs.asdict(refused.decision)
        except LookupError:
            return None

    with run:
        play(any_project, drive)
    assert ran == RUNNABLE


def test_authorize(any_project):
    run = any_project.gate(POLICY).run(agent=AGENT, tenant=TENANT)

    def drive(name, args):
        decision = run.authorize(f"{SERVER}.{name}", args)
        return None if decision.outcome == "allow" else msgspec.structs.asdict(decision)

    play(any_project, drive, sees_results=False)


@pytest.mark.parametrize("meta", [{}, {"_meta": MODERN}], ids=["handshake", "stateless"])
def test_stdio_mcp(any_project, meta):
    wire = Wire(any_project.write(POLICY), SERVER, "--agent", AGENT, "--tenant", TENANT)
    play(any_project, lambda name, args: decision_in(wire.call(name, args, **meta)) or None)
    assert [call["params"]["arguments"] for call in received(any_project, "tools/call")] == RUNNABLE
