"""Labels and the tools that a model's provider runs, whose calls the gate never sees."""

import pytest

from shutgate import Denied
from tests.rigs.provider import Provider
from tests.rigs.replies import request, with_routes

FIELDS = ["tools.web_search", "tools.web_fetch_20250910", "tools.mcp", "mcp_servers", "web_search_options"]
CARRYING = {
    "builtin.web_search": ("responses", {"tools": [{"type": "web_search"}]}),
    "builtin.web_fetch": ("messages", {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
    "builtin.mcp.wiki": ("responses", {"tools": [{"type": "mcp", "server_label": "wiki"}]}),
    "builtin.mcp.crm": ("messages", {"mcp_servers": [{"type": "url", "name": "crm"}]}),
    "builtin.web_*": ("chat", {"web_search_options": {}}),
}


def gate_with(project, label):
    routes = {
        name: {"provider": provider, "model": "m", "max_output_tokens": 100, "allow_fields": FIELDS}
        for name, provider in (("gpt", "openai"), ("claude", "anthropic"))
    }
    policy = {
        "policy": {"allowlist": ["publish"]},
        "agents": {"bot": {}},
        "routes": routes,
        "labels": {"private": {"providers": "any", **label}},
    }
    return with_routes(project, Provider(project), policy).gate()


def send(run, api, more):
    body = request(api) | more
    try:
        run.dispatch(body["model"], body, api=api)
    except Denied as denied:
        return denied.decision.reason
    return "sent"


@pytest.mark.parametrize("tool", CARRYING)
def test_a_labelled_run_may_carry_only_those_that_its_label_names(project, tool):
    gate = gate_with(project, {"reads": True, "to": ["builtin.mcp.wiki", {"builtin.web_fetch": {"args": {}}}]})
    assert send(gate.run(agent="bot"), *CARRYING[tool]) == "sent"
    expected = "sent" if tool == "builtin.mcp.wiki" else "label_not_allowed"
    assert send(gate.run(agent="bot", labels=["private"]), *CARRYING[tool]) == expected


@pytest.mark.parametrize("tool", CARRYING)
def test_one_that_is_a_source_labels_the_run(project, tool):
    run = gate_with(project, {"from": [tool], "to": ["builtin.*"]}).run(agent="bot")
    assert (send(run, "chat", {}), run.authorize("publish").reason) == ("sent", "policy_ok")
    assert (send(run, *CARRYING[tool]), run.authorize("publish").reason) == ("sent", "label_not_allowed")
    assert project.policy(project.path.read_text()).dangling() == []


def test_each_is_held_to_the_label_that_another_in_its_request_brings(project):
    run = gate_with(project, {"from": ["builtin.mcp.wiki"], "to": ["builtin.mcp.wiki"]}).run(agent="bot")
    tools = [{"type": "mcp", "server_label": "wiki"}, {"type": "web_search"}]
    assert send(run, "responses", {"tools": tools}) == "label_not_allowed"
    assert run.authorize("publish").reason == "policy_ok"


@pytest.mark.parametrize("providers", ["any", []])
def test_a_request_that_labels_refuse_twice_is_denied_by_label(project, providers):
    run = gate_with(project, {"providers": providers}).run(agent="bot", labels=["private"])
    tools = [{"type": "mcp", "server_label": "wiki"}, {"type": "web_search"}]
    assert send(run, "responses", {"tools": tools}) == "label_not_allowed"
