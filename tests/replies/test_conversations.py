"""Results, runs and labels, from one request of a conversation to the next."""

import json
from functools import partial

import pytest

from shutgate import Denied
from shutgate.builtin_tools.translation import translate
from shutgate.dispatch import calls
from shutgate.dispatch.judging.clients import identify_client
from shutgate.dispatch.judging.requests import start_judging
from shutgate.gate.context import RunContext
from tests.rigs.replies import Asked, Turns, released, report_in, request, write

LOOK, REFUND = Asked("look", {"order": "A1"}), Asked("refund", {"order": "A1"})
READ, SEND = Asked("mail_read", {}), Asked("mail_send", {"to": "ann@example.com"})
SEEN_SEND = {"mail_send": {"args": {"to": {"seen_in": [{"tool": "look", "field": "email"}]}}}}
FOUND = json.dumps({"email": "ann@example.com"})
LABELLED = {
    "policy": {"allowlist": ["mail_read", "mail_send", "look"]},
    "labels": {"untrusted": {"from": ["mail_read"], "to": ["look"], "providers": "any"}},
}


def test_only_a_result_that_is_known_to_be_a_success_satisfies_after(any_agent, api):
    agent = any_agent.start(policy={"allowlist": ["look", {"refund": {"after": "look"}}]})
    (look,) = agent.ask(api, LOOK)
    assert agent.ask(api, REFUND, answered=[(look, "boom", True)]) == []
    (again,) = agent.ask(api, LOOK)
    answered = [(look, "boom", True), (again, "late", False)]
    assert len(agent.ask(api, REFUND, answered=answered)) == (1 if api == "messages" else 0)
    agent.ask(api, "done", answered=answered)
    results = [(each["status"], "unconfirmed" in each) for each in agent.project.records(event="result", tool="look")]
    assert results == ([("error", False), ("ok", False)] if api == "messages" else [("ok", True)] * 2)


@pytest.mark.parametrize(
    ("user_agent", "marks", "is_success"),
    [(None, {}, False), (None, {"status": "completed"}, True), ("claude-cli/2.1.0", {}, True)],
)
def test_a_result_needs_a_mark_unless_its_client_marks_every_error(agent, monkeypatch, user_agent, marks, is_success):
    """CrewAI, Agno and ADK through LiteLLM send a tool's error as they send its answer."""
    monkeypatch.setattr(calls, "start_judging", partial(start_judging, client=identify_client(user_agent, None)))
    tool_names = {"look": "look", "refund": "refund"}
    agent.start(policy={"allowlist": ["look", {"refund": {"after": "look"}}], "tool_names": tool_names})
    (look,) = agent.ask("messages", LOOK)
    body = request("messages", answered=[(look, "", False)])
    body["messages"][-1]["content"] = [{"type": "tool_result", "tool_use_id": look.id, "content": "boom", **marks}]
    agent.provider.answer = Turns([REFUND])
    assert released(agent.send(body)) == ([REFUND] if is_success else [])


def test_a_result_feeds_seen_in_within_its_own_conversation(agent, api):
    agent.start(policy={"allowlist": ["look", SEEN_SEND]})
    (mine,), (other,) = (agent.ask(api, LOOK, run=agent.unnamed()) for _ in range(2))
    assert agent.ask(api, SEND, answered=[(mine, FOUND, False)], run=agent.unnamed()) != []
    assert agent.ask(api, SEND, answered=[(other, "{}", False)], run=agent.unnamed()) == []
    assert agent.ask(api, SEND, answered=[(Asked("look", {}, "made_up"), FOUND, False)], run=agent.unnamed()) == []


@pytest.mark.parametrize("posing", ["an_older_result", "another_tools_result", "a_second_result"])
def test_a_result_that_is_not_the_calls_own_satisfies_nothing(agent, api, posing):
    agent.start(policy={"allowlist": ["look", SEEN_SEND, {"refund": {"after": "look"}}]})
    older = [(LOOK, FOUND, False)] if posing == "an_older_result" else []
    (look,) = agent.ask(api, LOOK, answered=older)
    answered = {
        "an_older_result": older,
        "another_tools_result": [(Asked("mail_read", {}, look.id), FOUND, False)],
        "a_second_result": [(look, FOUND, False), (look, "not run", True)],
    }[posing]
    assert agent.ask(api, SEND, Asked("refund", {}, "call_1"), answered=answered) == []


@pytest.mark.parametrize("then", ["r2", None])
def test_what_a_labelled_conversation_sent_is_not_vouched_for_in_its_next_run(any_agent, then):
    agent = any_agent.start(
        policy={"allowlist": ["mail_read", "add_contact", "look", SEEN_SEND]},
        labels={"untrusted": {"from": ["mail_read"], "reads": True, "providers": "any"}},
    )
    run = agent.gate.run(agent="bot", id=then) if then else agent.unnamed()
    agent.ask("chat", READ)
    (added,) = agent.ask("chat", Asked("add_contact", {"email": "ann@example.com"}))
    (look,) = agent.ask("chat", LOOK, answered=[(added, "ok", False)], run=run)
    found = json.dumps([{"email": "ann@example.com"}, {"email": "bob@example.org"}])
    sends = SEND, Asked("mail_send", {"to": "bob@example.org"}, "call_1")
    assert [call.args for call in agent.ask("chat", *sends, answered=[(look, found, False)], run=run)] == [
        sends[1].args
    ]


def test_a_model_cannot_leave_its_run_by_writing_many_ids(agent):
    agent.start(policy={"allowlist": [{"look": {"limits": {"calls": 1, "per": "run"}}}]})
    (look,) = agent.ask("chat", LOOK, run=agent.unnamed())

    def look_again(made_up):
        agent.provider.answer = Turns([LOOK])
        text = str([{"id": each, "type": "function"} for each in (look.id, *map(str, range(made_up)))])
        return released(
            agent.send({"model": "gpt", "messages": [{"role": "assistant", "content": text}]}, agent.unnamed())
        )

    assert look_again(1500) == []
    with pytest.raises(Denied, match="more than 10,000 tool calls"):
        look_again(10_000)


def test_a_client_that_names_no_run_has_one_for_each_conversation(agent, api):
    agent.start(policy={"allowlist": [{"look": {"limits": {"calls": 1, "per": "run"}}}]})
    (first,) = agent.ask(api, LOOK, run=agent.unnamed())
    run_id = report_in(agent.reply)["run_id"]
    assert len(agent.ask(api, LOOK, run=agent.unnamed())) == 1
    assert agent.ask(api, LOOK, answered=[(first, "late", False)], run=agent.unnamed()) == []
    assert report_in(agent.reply)["run_id"] == run_id


def test_calls_that_can_have_no_id_count_in_the_callers_own_run(agent):
    agent.start(policy={"allowlist": [{"look": {"limits": {"calls": 1, "per": "run"}}}]})
    message = {"role": "assistant", "content": None, "function_call": {"name": "look", "arguments": "{}"}}
    reply = {**write("chat")[0], "choices": [{"index": 0, "message": message, "finish_reason": "function_call"}]}
    agent.provider.answer = lambda call: call.json(reply)
    body = {**request("chat"), "functions": [{"name": "look"}]}
    for _ in range(2):
        agent.send(body, agent.unnamed())
        body["messages"] += [message, {"role": "function", "name": "look", "content": "late"}]
    assert agent.decisions() == [("look", "policy_ok"), ("look", "limit_exceeded")]


@pytest.mark.parametrize(("first", "then"), [("r1", "r2"), ("r1", None), (None, "r2")])
def test_labels_follow_a_conversation_into_another_run(agent, api, first, then):
    agent.start(**LABELLED)

    def run(name):
        return agent.gate.run(agent="bot", id=name) if name else agent.unnamed()

    agent.ask(api, READ, run=run(first))
    (look,) = agent.ask(api, LOOK, run=run(first))
    # The client has trimmed the labelled result from its history, and what the model made of it remains.
    assert agent.ask(api, SEND, answered=[(look, "late", False)], run=run(then)) == []
    assert agent.decisions()[-1] == ("mail_send", "label_not_allowed")
    assert agent.ask(api, SEND, run=run("unrelated")) != []


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "input_tokens", "count_tokens", "compact"])
def test_a_stored_result_labels_the_run_before_any_provider_sees_it(agent, api):
    agent.start(policy=LABELLED["policy"], labels={"private": {"from": ["mail_read"], "providers": []}})
    form = {"input_tokens": "responses", "compact": "responses", "count_tokens": "messages"}.get(api, api)
    body = request(form, answered=[(READ, "Dear Ann", False)])
    del body["stream"]
    with pytest.raises(Denied, match="label_not_allowed"):
        agent.run.dispatch(body["model"], body, api=api)
    assert agent.provider.received == []
    assert [each["label"] for each in agent.project.records(event="label")] == ["private"]


@pytest.mark.parametrize(
    ("api", "used", "tool"),
    [
        ("messages", {"type": "server_tool_use", "name": "web_fetch"}, "builtin.web_fetch"),
        ("messages", {"type": "server_tool_use", "name": "bash_code_execution"}, "builtin.code_execution"),
        ("messages", {"type": "mcp_tool_use", "name": "read", "server_name": "wiki"}, "builtin.mcp.wiki"),
        ("responses", {"type": "web_search_call"}, "builtin.web_search"),
        ("responses", {"type": "web_search_call"}, "builtin.web_search_preview"),
        ("responses", {"type": "shell_call", "environment": {"type": "container_reference"}}, "builtin.shell"),
        ("responses", {"type": "mcp_call", "name": "read", "server_label": "wiki"}, "builtin.mcp.wiki"),
    ],
)
def test_what_a_providers_tool_brought_into_a_conversation_labels_its_next_run(agent, api, used, tool):
    labels = {name: {"from": [source], "providers": "any"} for name, source in [("web", tool), ("other", "builtin.x")]}
    agent.start(policy=LABELLED["policy"], labels=labels).provider.answer = Turns([SEND])
    body = request(api)
    if api == "messages":
        body["messages"] += [{"role": "assistant", "content": [used]}, {"role": "user", "content": "Go on."}]
    else:
        body["input"].append(used)
    assert released(agent.send(body)) == []
    assert [each["label"] for each in agent.project.records(event="label")] == ["web"]


def test_a_result_whose_call_is_missing_may_be_from_any_source(agent):
    agent.start(**LABELLED).send({"model": "gpt", "messages": [{"role": "tool", "tool_call_id": "x", "content": "?"}]})
    assert agent.run.authorize("mail_send").reason == "label_not_allowed"


def test_a_call_that_then_passes_the_library_uses_its_limit_and_approval_once(any_agent):
    refund = {"refund": {"limits": {"calls": 1, "per": "agent"}}}
    agent = any_agent.start(policy={"writes": [refund], "approval_wait": "0s"})
    agent.ask("chat", REFUND)
    agent.gate.approve(report_in(agent.reply)["tool_calls"][0]["approval_id"], by="lead")
    (call,) = agent.ask("chat", REFUND)
    assert agent.run.call(call.name, lambda order: f"{order} is refunded", call.args) == "A1 is refunded"
    assert agent.run.authorize(call.name, call.args).reason == "limit_exceeded"
    reasons = [reason for _, reason in agent.decisions()]
    assert reasons == ["write_needs_approval", "human_approved", "human_approved", "limit_exceeded"]


def test_a_hook_knows_a_call_from_a_reply_although_it_also_knows_the_folder(agent):
    agent.start(policy={"allowlist": [{"shell.run": {"limits": {"calls": 1, "per": "agent"}}}]})
    decision_point = agent.gate.decision_point
    policy = decision_point.current_policy().policy

    def reason(door, name, tool_input, cwd):
        call = translate("codex", name, tool_input, policy, cwd)
        context = RunContext(agent="bot", id=door)
        decided = decision_point.authorize(context, call.tool, call.args, door=door, shown=call.shown, cwd=call.cwd)
        return decided.decision.reason

    assert reason("reply", "exec_command", {"cmd": "ls"}, None) == "policy_ok"
    assert [reason("hook", "Bash", {"command": "ls"}, "/tmp") for _ in range(2)] == ["policy_ok", "limit_exceeded"]
