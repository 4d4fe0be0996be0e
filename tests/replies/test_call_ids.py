"""Only an id that the gate made up joins a conversation, and a provider gets its own ids back."""

import json
import re

import pytest

from shutgate import Denied
from shutgate.llm import call_ids
from tests.rigs.replies import Asked, Turns, released, report_in, request, route_of, write

LOOK, REFUND = Asked("look", {"order": "A1"}, "call_0"), Asked("refund", {"order": "A1"}, "call_1")
AFTER_LOOK = {"allowlist": ["look", "ping", {"refund": {"after": "look"}}]}
LOOK_ONCE = {"allowlist": [{"look": {"limits": {"calls": 1, "per": "run"}}}]}


def in_text(*ids):
    """How smolagents repeats its calls, and how a model can imitate that."""
    return {"role": "assistant", "content": f"Calling tools:\n{[{'id': each, 'type': 'function'} for each in ids]}"}


def ask_after(agent, api, conversation, *parts):
    agent.provider.answer = Turns(parts)
    body = {"model": route_of(api), "input" if api == "responses" else "messages": conversation}
    agent.reply = agent.send(body, agent.unnamed())
    return released(agent.reply)


def earn_a_refund(agent):
    """Has one conversation look at an order. Returns its call."""
    (look,) = agent.start(policy=AFTER_LOOK).ask("messages", LOOK, run=agent.unnamed())
    assert agent.ask("messages", REFUND, answered=[(look, "late", False)], run=agent.unnamed()) != []
    return look


def test_a_model_cannot_join_another_conversation_by_guessing_its_providers_id(agent, api):
    earn_a_refund(agent)
    assert ask_after(agent, api, [in_text(LOOK.id, REFUND.id)], REFUND) == []
    assert agent.decisions()[-1] == ("refund", "prerequisite_missing")


def test_a_clients_example_call_does_not_join_another_conversation(agent, api):
    earn_a_refund(agent)
    assert agent.ask(api, REFUND, answered=[(LOOK, "an example", False)], run=agent.unnamed()) == []


@pytest.mark.parametrize("own_call_is_in_text", [False, True])
def test_a_model_that_has_learned_another_conversations_id_stays_in_its_own(agent, own_call_is_in_text):
    other = earn_a_refund(agent)
    (own,) = agent.ask("chat", Asked("ping", {}), run=agent.unnamed())
    earlier = [] if own_call_is_in_text else request("chat", answered=[(own, other.id, False)])["messages"]
    assert ask_after(agent, "chat", [*earlier, in_text(own.id, other.id)], REFUND) == []


@pytest.mark.parametrize("chosen_id", ["call_0", "it's mine", "x" * 200])
def test_a_model_cannot_leave_its_run_by_choosing_an_id_that_text_would_hide(agent, api, chosen_id):
    (look,) = agent.start(policy=LOOK_ONCE).ask(api, Asked("look", {}, chosen_id), run=agent.unnamed())
    assert ask_after(agent, api, [in_text(look.id)], LOOK) == []


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_keeps_only_a_replys_text_stays_in_its_run(agent, api, streams):
    def text_beside_look(tool, *earlier):
        agent.provider.answer = Turns(["Observation: call_id: ", LOOK])
        body = request(api, "look", tool, stream=streams)
        body[field] += [{"role": "assistant", "content": text} for text in earlier]
        body["tool_choice"] = {"type": "any"} if api == "messages" else "required"
        return "\n".join(re.findall('"(?:content|text)": "(.*?)"', json.dumps(agent.send(body, agent.unnamed()))))

    field = "input" if api == "responses" else "messages"
    agent.start(policy=LOOK_ONCE)
    assert "(call_id" not in text_beside_look("ping")
    text = text_beside_look("final_answer")
    if not streams:  # smolagents cuts it there for a model that takes no stop sequences
        text = text.partition("Observation:")[0]
    assert "limit_exceeded" in text_beside_look("final_answer", text)
    assert "(call_id: call_0)" in agent.provider.received[-1].body[field][-1]["content"]


def test_the_text_with_an_id_can_be_sent_back_as_a_reference(agent):
    agent.start(policy=LOOK_ONCE).provider.answer = Turns([LOOK])
    body = {**request("responses", "look", "final_answer"), "tool_choice": "required"}
    added = agent.send(body, agent.unnamed())["output"][0]
    ask_after(agent, "responses", [{"type": "item_reference", "id": added["id"]}], "done")
    assert agent.provider.received[-1].body["input"][0]["content"][0]["text"] == "(call_id: call_0)"


@pytest.mark.parametrize("provider_id", ["functions.look:0", "D681PevKs", "call_1__thought__" + "c2ln" * 1000])
def test_the_provider_gets_its_own_ids_back_and_never_sees_the_gates(agent, api, provider_id):
    asked = Asked("look", {}, provider_id)
    calls = [agent.start(policy=AFTER_LOOK).ask(api, asked)[0] for _ in range(2)]
    assert len({provider_id, *(call.id for call in calls)}) == 3
    shape = "[A-Za-z0-9]{9}" if len(provider_id) == 9 else "call_[0-9a-f]{24}"  # as Mistral, and all others, accept
    assert all(re.fullmatch(shape, call.id) for call in calls)

    body = request(api, answered=[(call, "late", False) for call in calls])
    given, field = json.dumps(body), "input" if api == "responses" else "messages"
    agent.send(body)
    assert agent.provider.received[-1].body[field] == request(api, answered=[(asked, "late", False)] * 2)[field]
    assert json.dumps(body) == given

    def with_error(call_id):
        return [in_text(call_id), {"role": "user", "content": [{"type": "text", "text": f"Call id: {call_id}\nError"}]}]

    ask_after(agent, api, with_error(calls[0].id), "done")
    assert agent.provider.received[-1].body[field] == with_error(provider_id)


def test_long_ids_cannot_make_a_request_grow_without_bound(agent, monkeypatch):
    monkeypatch.setattr(call_ids, "MAX_RESTORED_CHARACTERS", 5000)
    (look,) = agent.start(policy=AFTER_LOOK).ask("chat", Asked("look", {}, "x" * 1000))
    agent.ask("chat", "done", answered=[(look, "late", False)] * 2)
    with pytest.raises(Denied, match="ids that the provider gave"):
        agent.ask("chat", "done", answered=[(look, "late", False)] * 3)


def output_of(agent, conversation, *items):
    agent.provider.answer = lambda call: call.json({**write("responses")[0], "output": list(items)})
    agent.reply = agent.send({"model": "gpt", "input": conversation}, agent.unnamed())
    return agent.reply["output"]


def test_a_compaction_keeps_its_run_unless_the_provider_repeats_its_id(agent):
    compaction = {"type": "compaction", "id": "cmp_1", "encrypted_content": "c2NyaXB0ZWQ="}
    look = earn_a_refund(agent)
    output_of(agent, request("responses", answered=[(look, "late", False)])["input"], compaction)
    assert ask_after(agent, "responses", [compaction], REFUND) != []
    assert ask_after(agent, "responses", [in_text("cmp_1")], REFUND) == []
    output_of(agent, "Another conversation", compaction)
    assert ask_after(agent, "responses", [compaction], REFUND) == []


def test_each_request_for_approval_keeps_its_own_run_and_is_answered_by_the_providers_id(agent):
    agent.start(policy={"allowlist": ["mcp_approval_request"]})
    asking = {"type": "mcp_approval_request", "id": "mcpr_1", "name": "n", "server_label": "s", "arguments": "{}"}
    runs = []
    for _ in range(2):
        (item,) = output_of(agent, "Help me.", asking)
        runs.append(report_in(agent.reply)["run_id"])
        answer = {"type": "mcp_approval_response", "approval_request_id": item["id"], "approve": True}
        output_of(agent, [item, answer], asking)
        assert report_in(agent.reply)["run_id"] == runs[-1]
        assert agent.provider.received[-1].body["input"] == [asking, {**answer, "approval_request_id": "mcpr_1"}]
    assert runs[0] != runs[1]
