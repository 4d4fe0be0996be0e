"""The set of calls that every front door must decide and record alike."""

import pytest

from tests.rigs.gateway import Gateway, bearer
from tests.rigs.mcp_http import HttpWire
from tests.rigs.wire import decision_in, received
from tests.scenarios import AGENT, OUTCOMES, POLICY, SERVER, STEPS, TENANT, play


@pytest.mark.parametrize("claims", [{}, {"modern": True, "run": "r1"}], ids=["handshake", "stateless"])
def test_http_mcp(any_project, claims):
    gateway = Gateway(any_project.write(POLICY), tokens=[AGENT], workers=2)
    wire = HttpWire(gateway, SERVER, AGENT, tenant=TENANT, **claims).begin()
    play(any_project, lambda name, args: decision_in(wire.call(name, args)) or None)
    runnable = [step.args for step in STEPS if OUTCOMES.get(step.reason) == "allow"]
    assert [call["params"]["arguments"] for call in received(any_project, "tools/call")] == runnable


def test_authzen(any_project):
    gateway = Gateway(any_project.write(POLICY), tokens=[AGENT])

    def drive(name, args):

        answer = gateway.evaluate(f"{SERVER}.{name}", args, bearer(AGENT, tenant=TENANT, run="r1")).json()
        assert answer["decision"] is (answer["context"]["outcome"] == "allow")
        return None if answer["decision"] else answer["context"]

    play(any_project, drive, sees_results=False)
