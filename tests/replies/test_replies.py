"""What a caller gets of a reply that holds tool calls."""

import json
import threading

import pytest

from shutgate import ProviderError
from shutgate.llm import reply_filter
from shutgate.llm.apis.messages_replies import MessagesFilter
from shutgate.llm.apis.responses_replies import ResponsesFilter
from shutgate.state.blocks import Target
from shutgate.store import StoreError
from tests.rigs.project import eventually
from tests.rigs.replies import Asked, Turns, copies_of_calls, framed, released, report_in, request, write

POLICY = {
    "allowlist": [{"look": {"args": {"order": {"matches": "A[0-9]"}}, "limits": {"calls": 3, "per": "run"}}}],
    "writes": ["refund"],
    "approval_wait": "0s",
}
LOOK, WIPE = Asked("look", {"order": "A1"}, "call_1"), Asked("wipe", {"disk": "secret-disk"}, "call_2")
REFUND = Asked("refund", {"order": "A1"}, "call_3")


@pytest.fixture
def agent(agent):
    return agent.start(policy=POLICY)


def stream(agent, api, events, cut=False):
    agent.provider.answer = lambda call: call.stream(framed(api, events), cut=cut)
    return agent.send(request(api, stream=True))


def whole(agent, api, reply):
    agent.provider.answer = lambda call: call.json(reply)
    return agent.send(request(api))


@pytest.mark.parametrize("streams", [False, True])
def test_each_copy_of_an_allowed_call_is_as_judged_and_a_refused_one_is_a_sentence(agent, api, streams):
    agent.provider.answer = Turns(["One moment.", WIPE, LOOK, Asked("look", {"order": "A1", "admin": True})])
    reply = agent.asend(request(api, stream=streams))
    assert copies_of_calls(reply) == [LOOK] * (4 if (api, streams) == ("responses", True) else 1)
    assert {call.id for call in copies_of_calls(reply)} == {report_in(reply)["tool_calls"][1]["id"]}
    assert "One moment." in str(reply) and "The call of `wipe` was not made (tool_not_allowed)." in str(reply)
    assert "secret-disk" not in str(reply)
    expected = [("wipe", "tool_not_allowed"), ("look", "policy_ok"), ("look", "argument_not_allowed")]
    assert [(each["tool"], each["reason"]) for each in report_in(reply)["tool_calls"]] == agent.decisions() == expected


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(("api", "ended"), [("chat", '"finish_reason": "stop"'), ("messages", '_reason": "end_turn"')])
def test_with_no_call_left_the_turn_ends(agent, api, ended, streams):
    assert agent.ask(api, WIPE, stream=streams) == []
    assert ended in json.dumps(agent.reply)


@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_with_no_calls_is_unchanged(agent, api, streams):
    agent.ask(api, "Hello", stream=streams)
    given, events = write(api, "Hello")
    assert agent.reply == ((events[:-2] if api == "chat" else events) if streams else given)


def test_text_comes_before_the_provider_has_gone_on(agent, api):
    events, heard = framed(api, write(api, "One moment.", LOOK)[1]), threading.Event()

    def slowly():
        for event in events:
            yield event
            if b"One moment." in event:
                assert heard.wait(20)

    agent.provider.answer = lambda call: call.stream(slowly())
    body = request(api, stream=True)
    reply = agent.run.dispatch(body["model"], body)
    next(event for event in reply if "One moment." in str(event))
    heard.set()
    assert released(list(reply)) == [LOOK]


@pytest.mark.parametrize("text", ['{"order": "A1", "order": "B"}', '{"order": NaN}', '{"order": "A1"', "[]", "{} {}"])
def test_arguments_that_are_not_a_strict_json_object_release_nothing(agent, api, text):
    assert agent.ask(api, LOOK, Asked("look", text), stream=True) == []
    assert agent.decisions() == [("look", "invalid_request")] * 2


@pytest.mark.parametrize("streams", [False, True])
def test_a_call_past_the_size_limit_releases_nothing(agent, api, streams, monkeypatch):
    monkeypatch.setattr(reply_filter, "MAX_ARGUMENT_CHARACTERS", 100)
    assert agent.ask(api, Asked("refund", {"note": "x" * 100}), stream=streams) == []
    assert "arguments are over" in agent.tool_records()[0]["detail"]


def test_too_many_calls_or_too_much_held_ends_the_reply(agent, api, monkeypatch):
    monkeypatch.setattr(reply_filter, "MAX_CALLS", 1)
    assert agent.ask(api, LOOK, REFUND, stream=True) == []
    assert agent.reply[-1] == {"error": "unjudgeable_reply"}
    monkeypatch.setattr(reply_filter, "MAX_HELD_BYTES", 400)
    assert agent.ask(api, Asked("refund", {"note": "x" * 400}), stream=True) == []
    assert agent.reply[-1] == {"error": "unjudgeable_reply"}
    assert agent.decisions() == [("look", "invalid_request"), ("refund", "invalid_request")]


def test_a_cut_stream_releases_nothing(agent, api):
    events = write(api, LOOK)[1][: {"chat": -3, "responses": -1, "messages": -2}[api]]
    reply = stream(agent, api, events, cut=True)
    assert (released(reply), reply[-1]) == ([], {"error": "stream_ended_early"})
    assert agent.decisions() == [("look", "invalid_request")]


def test_a_reply_that_ran_out_of_tokens_releases_nothing(agent, api):
    endings = {
        "chat": ('"finish_reason": "tool_calls"', '"finish_reason": "length"'),
        "responses": ('"status": "completed", "output"', '"status": "incomplete", "output"'),
        "messages": ('"stop_reason": "tool_use"', '"stop_reason": "max_tokens"'),
    }
    given, events = json.loads(json.dumps(write(api, LOOK)).replace(*endings[api]))
    for reply in (whole(agent, api, given), stream(agent, api, events)):
        assert released(reply) == [] and endings[api][1] in json.dumps(reply)
    assert agent.decisions() == [("look", "invalid_request")] * 2


def test_a_caller_who_leaves_early_uses_nothing_up(agent):
    events = framed("chat", write("chat", "Hm.", LOOK)[1])
    agent.provider.answer = lambda call: call.stream([b"".join(events[:3])])
    with agent.run.dispatch("gpt", request("chat", stream=True)) as reply:
        next(reply)
    assert agent.decisions() == [("look", "invalid_request")]


@pytest.mark.parametrize("copy", ["arguments.delta", "arguments.done", "output_item.done", "response.completed"])
def test_copies_that_disagree_release_nothing(agent, copy):
    events = [
        json.loads(json.dumps(event).replace("A1", "A2")) if event["type"].endswith(copy) else event
        for event in write("responses", LOOK)[1]
    ]
    assert released(stream(agent, "responses", events)) == []
    assert "copies disagree" in agent.tool_records()[0]["detail"]


def test_a_call_that_is_only_in_the_last_event_or_the_first_is_judged(agent):
    events = write("responses", WIPE, LOOK)[1]
    assert released(stream(agent, "responses", [*events[:3], events[-1]])) == [LOOK]
    start = {"type": "message_start", "message": write("messages", WIPE, REFUND)[0]}
    assert released(stream(agent, "messages", [start, {"type": "message_stop"}])) == []
    assert [tool for tool, _ in agent.decisions()] == ["wipe", "look", "wipe", "refund"]


def test_an_input_in_a_blocks_start_must_agree_with_its_deltas(agent):
    events = write("messages", LOOK)[1]
    events[1]["content_block"]["input"] = {"order": "A2"}
    assert released(stream(agent, "messages", events)) == []
    only_at_start = [event for event in events if event["type"] != "content_block_delta"]
    assert released(stream(agent, "messages", only_at_start)) == [Asked("look", {"order": "A2"}, "call_1")]


def test_an_unknown_item_is_refused_by_name(agent, api):
    known = {"chat": '"function",', "responses": '"function_call",', "messages": '"tool_use", "id"'}[api]
    given, events = json.loads(json.dumps(write(api, LOOK)).replace(known, '"robot_call",' + known.partition(",")[2]))
    with pytest.raises(ProviderError, match=r"unjudgeable_reply: .*`robot_call`"):
        whole(agent, api, given)
    assert "look" not in str(stream(agent, api, events))
    assert ["`robot_call`" in each["detail"] for each in agent.tool_records()] == [True, True]


def test_every_choice_and_every_older_form_of_a_chat_call_is_judged(agent):
    given = write("chat", WIPE)[0]
    legacy = {"role": "assistant", "content": None, "function_call": {"name": "wipe", "arguments": "{}"}}
    custom = {
        "role": "assistant",
        "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "look", "input": ""}}],
    }
    for message in (legacy, custom, {**legacy, "function_call": {"name": "look", "arguments": LOOK.text}}):
        given["choices"].append({"message": message, "finish_reason": "function_call"})
    choices = whole(agent, "chat", given)["choices"]
    assert [each["finish_reason"] for each in choices] == ["stop", "stop", "stop", "function_call"]
    assert [set(each["message"]) - {"role", "content"} for each in choices] == [set(), set(), set(), {"function_call"}]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("choice", "calls", "passes", "recorded"),
    [
        ("required", [], False, [("reply", "invalid_request")]),
        ("any", [], False, [("reply", "invalid_request")]),
        ("required", [WIPE], False, [("wipe", "tool_not_allowed")]),
        ("required", [LOOK], True, [("look", "policy_ok")]),
        ({"type": "function", "function": {"name": "look"}}, [], False, [("reply", "invalid_request")]),
        ("auto", [], True, []),
    ],
)
def test_json_in_the_text_cannot_take_the_place_of_a_required_call(agent, choice, calls, passes, recorded, streams):
    text = 'So: {"name": "wipe"} it is.'
    given, events = write("chat", text, *calls)
    first = events[0]["choices"][0]
    events[:1] = [{**events[0], "choices": [{**first, "delta": {"content": each}}]} for each in text]
    agent.provider.answer = lambda call: call.stream(framed("chat", events)) if streams else call.json(given)
    reply = agent.send({**request("chat", "look", stream=streams), "tool_choice": choice})
    choices = [choice for chunk in (reply if streams else [reply]) for choice in chunk["choices"]]
    said = "".join(choice["delta" if streams else "message"].get("content") or "" for choice in choices)
    assert said == text if passes else said.startswith("So: \n\nThe call of") and "{" not in said
    assert (agent.decisions(), released(reply)) == (recorded, calls if passes else [])


REQUIRED = {"responses": "required", "messages": {"type": "any"}}
IN_TEXT = 'So: {"name": "wipe", "arguments": {"disk": "secret-disk"}} it is.'


def write_in_pieces(api, *parts):
    """As `write`, with an event for each character of a text."""
    whole, events = write(api, *parts)
    split = []
    for event in events:
        if event["type"] == "response.output_text.delta":
            split += [{**event, "delta": each} for each in event["delta"]]
            split.append({**event, "type": "response.output_text.done", "delta": None, "text": event["delta"]})
        elif event["type"] == "content_block_delta" and "text" in event["delta"]:
            split += [{**event, "delta": {**event["delta"], "text": each}} for each in event["delta"]["text"]]
        else:
            split.append(event)
    return whole, split


def text_of(reply):
    if isinstance(reply, list):
        pieces = [event["delta"] for event in reply if event["type"] == "response.output_text.delta"]
        pieces += [event["delta"].get("text", "") for event in reply if event["type"] == "content_block_delta"]
        return "".join(pieces)
    parts = reply.get("content") or [part for item in reply["output"] for part in item.get("content", ())]
    return "".join(part.get("text", "") for part in parts)


@pytest.mark.parametrize("api", list(REQUIRED))
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("parts", "passes", "recorded"),
    [
        ([IN_TEXT], False, [("reply", "invalid_request")]),
        ([IN_TEXT, IN_TEXT], False, [("reply", "invalid_request")]),
        ([IN_TEXT, WIPE], False, [("wipe", "tool_not_allowed")]),
        ([WIPE, IN_TEXT], False, [("wipe", "tool_not_allowed")]),
        ([IN_TEXT, LOOK], True, [("look", "policy_ok")]),
    ],
)
def test_nor_can_it_on_the_other_apis(agent, api, parts, passes, recorded, streams):
    whole, events = write_in_pieces(api, *parts)
    agent.provider.answer = lambda call: call.stream(framed(api, events)) if streams else call.json(whole)
    reply = agent.send({**request(api, "look", stream=streams), "tool_choice": REQUIRED[api]})
    assert (agent.decisions(), released(reply)) == (recorded, [LOOK] if passes else [])
    said = text_of(reply)
    if passes:
        assert said == IN_TEXT
    else:
        assert "So: \n\n" in said and "was not made" in said and "{" not in said
        assert "secret-disk" not in json.dumps(reply)
    if streams and api == "responses":
        assert text_of(reply[-1]["response"]) == said


@pytest.mark.parametrize(
    ("filter_type", "choice", "tool"),
    [
        (ResponsesFilter, "auto", {"type": "function", "name": "look"}),
        (ResponsesFilter, "required", {"type": "web_search"}),
        (ResponsesFilter, {"type": "web_search"}, {"type": "web_search"}),
        (MessagesFilter, {"type": "auto"}, {"name": "look"}),
        (MessagesFilter, {"type": "any"}, {"type": "web_search_20250305", "name": "web_search"}),
        (MessagesFilter, {"type": "tool", "name": "web_search"}, {"type": "web_search_20250305", "name": "web_search"}),
    ],
)
def test_json_is_an_answer_where_no_call_of_the_callers_tools_is_required(filter_type, choice, tool):
    reading = filter_type({"tool_choice": choice, "tools": [tool]})
    reading.read_whole(write("responses" if filter_type is ResponsesFilter else "messages", IN_TEXT)[0])
    assert reading.calls == []


def test_json_is_held_in_a_chats_list_of_parts(agent):
    given = write("chat", IN_TEXT)[0]
    given["choices"][0]["message"]["content"] = [{"type": "text", "text": IN_TEXT}]
    agent.provider.answer = lambda call: call.json(given)
    reply = agent.send({**request("chat", "look"), "tool_choice": "required"})
    assert "secret-disk" not in json.dumps(reply)
    assert agent.decisions() == [("reply", "invalid_request")]


def test_geminis_calls_have_no_index_and_keep_their_signature(agent):
    first, second = write("chat", WIPE, LOOK)[0]["choices"][0]["message"]["tool_calls"]
    signature = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    choice = {"index": 0, "delta": {"tool_calls": [first | signature, second]}, "finish_reason": "stop"}
    reply = stream(agent, "chat", [{"id": "c", "choices": [choice]}, "[DONE]"])
    (call,) = reply[1]["choices"][0]["delta"]["tool_calls"]
    assert (call["index"], call["function"]["name"], call["extra_content"]) == (0, "look", signature["extra_content"])


def test_the_calls_of_predefined_tools_are_judged(agent):
    agent.start(policy={"allowlist": [{"shell": {"args": {"commands": {"each": {"one_of": ["ls"]}}}}}]})
    items = [
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"], "timeout_ms": 5}},
        {"type": "shell_call", "call_id": "b", "action": {"commands": ["rm x"]}, "environment": {"type": "container"}},
        {"type": "local_shell_call", "call_id": "c", "action": {"type": "exec", "command": ["ls"], "env": {}}},
        {"type": "apply_patch_call", "call_id": "d", "operation": {"type": "delete_file", "path": "a"}},
        {"type": "computer_call", "call_id": "e", "action": {"type": "wait"}},
        {"type": "tool_search_call", "call_id": "f", "execution": "client", "arguments": {}},
        {"type": "custom_tool_call", "call_id": "g", "name": "run", "input": "x"},
        {"type": "mcp_approval_request", "id": "h", "name": "n", "server_label": "s", "arguments": "{}"},
        {"type": "web_search_call", "id": "i"},
    ]
    output = whole(agent, "responses", {**write("responses")[0], "output": items})["output"]
    assert [item["type"] for item in output] == ["shell_call", *["message"] * 7, "web_search_call"]
    assert output[0] == {**items[0], "call_id": output[0]["call_id"]}


def test_a_call_that_nobody_approves_in_time_passes_when_it_is_repeated(agent, api):
    assert agent.ask(api, REFUND) == []
    (waiting,) = report_in(agent.reply)["tool_calls"]
    assert f"once {waiting['approval_id']} is approved" in str(agent.reply)
    agent.gate.approve(waiting["approval_id"], by="lead")
    assert [len(agent.ask(api, REFUND)) for _ in range(2)] == [1, 0]


def test_a_block_that_comes_while_a_reply_is_held_stops_its_earlier_calls(agent):
    agent.start(policy={**POLICY, "approval_wait": "1m"})

    def block_and_approve():
        waiting = eventually(lambda: agent.project.records(outcome="approval_required"))
        agent.gate.admin().block(Target("tool", "look"), 60, "drill", "ops")
        agent.gate.approve(waiting[0]["approval_id"], by="lead")

    threading.Thread(target=block_and_approve).start()
    assert agent.ask("chat", LOOK, REFUND) == [REFUND]
    assert agent.decisions()[-1] == ("look", "incident_deny")


def test_calls_that_cannot_be_tied_to_their_conversation_are_given_back(agent, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr("shutgate.state.reply_items.add_random", fail)
        assert agent.ask("chat", LOOK, LOOK, LOOK, stream=True) == []
    assert agent.reply[-1] == {"error": "unjudgeable_reply"}
    assert len(agent.ask("chat", LOOK, LOOK, LOOK)) == 3


def test_an_agent_without_the_key_gets_its_replies_as_they_came(agent):
    agent.start(agents={"bot": {}})
    assert agent.ask("chat", WIPE) == [WIPE]


def test_a_batch_is_judged_too(agent):
    line = {"custom_id": "a", "url": "/v1/chat/completions", "body": request("chat", "look", "wipe")}
    (agent.project.folder / "in.jsonl").write_text(json.dumps(line))
    agent.provider.answer = Turns([WIPE, LOOK, REFUND])
    agent.start(policy={**POLICY, "approval_wait": "4m"})
    agent.project.run("batch", "in.jsonl", "--route", "gpt", "--agent", "bot", "--output", "out.jsonl")
    assert released(json.loads((agent.project.folder / "out.jsonl").read_text())) == [LOOK]
    assert len(agent.provider.received[0].body["tools"]) == 1
