"""Real clients, with no Shutgate code in them, behind a gateway that judges their tool calls.

In each conversation the model asks for a refused call and a permitted one, then for one that a person approves while
the reply is held, and then for the same again, which they reject. The user then says something more.
"""

import asyncio
import json
import os
import re
import subprocess
import threading
import uuid
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest
from openai.lib.responses_tool_runner import RegisteredFunction, ResponsesToolRunner

from tests.rigs.coding_agents import ClaudeCode, Codex
from tests.rigs.gateway import Gateway, bearer, token
from tests.rigs.programs import npm_modules, program
from tests.rigs.project import Project
from tests.rigs.provider import Provider
from tests.rigs.replies import SCHEMA, VERCEL, Asked, Turns, declare, request, with_routes

POLICY = {
    "allowlist": [{"look": {"limits": {"calls": 1, "per": "run"}}}, "final_answer", "transfer_to_clerk"],
    "writes": [{"refund": {"log": "all"}}, {"shell.run": {"args": {"command": "touch made"}, "auto": True}}],
}
ASKING = {"role": "user", "content": "Refund my order."}
THANKS = {"role": "user", "content": "Thanks."}
TOOLS = ("look", "refund", "wipe")
REJECTED = "The call of `refund` was not made (approval_rejected)."


class Served:
    def __init__(self, project):
        self.project, self.provider = project, Provider(project)
        self.gate = with_routes(project, self.provider, {"policy": POLICY}).gate()
        self.gateway = Gateway(project, tokens=("bot",), patch="shutgate.server.keep_alive.INTERVAL_SECONDS = 0.02")
        self.url = self.gateway.url
        self.options = {"api_key": token("bot"), "http_client": httpx2.Client(trust_env=False), "max_retries": 0}
        self._stop = threading.Event()
        approver = threading.Thread(target=self._approve_each_order_once)
        approver.start()
        project.callback(approver.join)
        project.callback(self._stop.set)

    def _approve_each_order_once(self):
        answered, orders, last_seq = set(), set(), 0
        while not self._stop.wait(0.05):
            for record in self.project.records(outcome="approval_required", after_seq=last_seq):
                last_seq, approval, order = record["seq"], record["approval_id"], record["args"]["order"]
                if approval not in answered:
                    (self.gate.reject if order in orders else self.gate.approve)(approval, by="lead")
                answered.add(approval)
                orders.add(order)


def conversation():
    args = {"order": uuid.uuid4().hex}
    wipe, look, refund = (Asked(name, args, f"call_{name}") for name in ("wipe", "look", "refund"))
    return [["One moment.", wipe, look], [refund], [refund], ["done"]]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("judged")) as project:
        yield Served(project)


@pytest.fixture
def served(gateway):
    gateway.provider.received.clear()
    gateway.provider.answer = Turns(*conversation())
    yield gateway
    received = json.dumps([each.body for each in gateway.provider.received])
    assert "msg_shutgate_" not in received
    assert not re.findall("call_[0-9a-f]{24}", received), "the provider was sent an id that the gate made up"


@pytest.mark.parametrize("options", [{}, {"stream": True, "eager": True}], ids=["whole", "eager"])
def test_openais_tool_runner(served, options):
    client, ran = openai.OpenAI(base_url=f"{served.url}/v1", **served.options), []
    functions = [
        RegisteredFunction(declare("responses", name), lambda _, name=name: ran.append(name) or "ok") for name in TOOLS
    ]
    refusal = ResponsesToolRunner(functions=functions).run(client, {"model": "gpt", "input": [ASKING]}, **options)
    assert refusal.output_text.startswith(REJECTED)
    assert refusal.shutgate["tool_calls"][0]["reason"] == "approval_rejected"
    history = [*served.provider.received[-1].body["input"], *refusal.output, THANKS]
    assert client.responses.create(model="gpt", input=history).output_text == "done"
    assert ran == ["look", "refund"]


def test_openais_chat_stream_helper(served):
    client, messages, ran = openai.OpenAI(base_url=f"{served.url}/v1", **served.options), [ASKING], []
    while len(served.provider.received) < 4:
        with client.chat.completions.stream(model="gpt", messages=messages) as stream:
            ran += [event.name for event in stream if event.type == "tool_calls.function.arguments.done"]
            message = stream.get_final_completion().choices[0].message
        results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in message.tool_calls or ()]
        messages += [message, *(results or [THANKS])]
    assert (ran, message.content) == (["look", "refund"], "done")


@pytest.mark.parametrize("options", [{}, {"stream": True, "run_tools_eagerly": True}], ids=["whole", "eager"])
def test_anthropics_tool_runner(served, options):
    client, ran = anthropic.Anthropic(base_url=served.url, **served.options), []
    tools = [
        anthropic.beta_tool(lambda order, name=name: ran.append(name) or "ok", name=name, input_schema=SCHEMA)
        for name in TOOLS
    ]
    asking = {"model": "claude", "max_tokens": 100}
    refusal = client.beta.messages.tool_runner(**asking, tools=tools, messages=[ASKING], **options).until_done()
    assert (refusal.content[0].text[: len(REJECTED)], refusal.stop_reason) == (REJECTED, "end_turn")
    said = {"role": "assistant", "content": refusal.content}
    history = [*served.provider.received[-1].body["messages"], said, THANKS]
    assert client.messages.create(**asking, messages=history).content[0].text == "done"
    assert ran == ["look", "refund"]
    # The runner marks only errors, so its other results count for `after`.
    results = [each for each in served.project.records(event="result") if each["tool"]][-2:]
    assert [(each["status"], each.get("unconfirmed")) for each in results] == [("ok", None)] * 2


def test_vercels_ai_sdk(served):
    served.provider.answer = Turns(*(turn for _ in range(6) for turn in conversation()))
    script = Path(__file__).with_name("judged_loop.mjs")
    command = [program("node"), script, npm_modules(*VERCEL), served.url, token("bot")]
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": os.environ["PATH"]})
    assert done.returncode == 0, done.stderr
    seen = [(each["ran"], each["refusal"][: len(REJECTED)], each["answer"]) for each in json.loads(done.stdout)]
    assert seen == [(["look", "refund"], REJECTED, "done")] * 6
    assert "item_reference" in json.dumps(served.provider.received[3].body)


@pytest.mark.parametrize("streams", [False, True])
def test_smolagents_which_has_no_adapter(served, monkeypatch, streams):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import smolagents

    ran = []

    class Recording(smolagents.Tool):
        description, output_type = "Acts on an order.", "string"
        inputs = {"order": {"type": "string", "description": "Its number."}}  # noqa: RUF012

        def __init__(self, name):
            self.name = name
            super().__init__()

        def forward(self, order):
            ran.append(self.name)
            return "ok"

    # Its second look is over the limit for one run, although smolagents names no run and sends calls back as text.
    turns = conversation()
    # It would also run a call that it found in the text of a reply that has no other.
    in_text = json.dumps({"name": "wipe", "arguments": {"order": "A1"}})
    turns = [*turns[:3], turns[0], [in_text], [in_text, turns[0][1]], [Asked("final_answer", {"answer": "done"})]]
    # It drops all the calls of a step in which one fails.
    served.provider.answer = Turns([*turns[0], Asked("final_answer", {"wrong": 1})], *turns)
    client = {"http_client": served.options["http_client"]}
    model = smolagents.OpenAIModel("gpt", api_base=f"{served.url}/v1", api_key=token("bot"), client_kwargs=client)
    tools = [Recording(name) for name in TOOLS]
    agent = smolagents.ToolCallingAgent(tools, model, verbosity_level=-1, stream_outputs=streams)
    assert (agent.run("Refund my order."), ran) == ("done", ["look", "refund"])


@pytest.mark.parametrize("model_type", ["OpenAIChatCompletionsModel", "OpenAIResponsesModel"])
def test_openai_agents_keeps_its_run_when_a_handoff_turns_its_history_into_text(served, model_type):
    import agents

    ran, asked = [], Asked("look", {"order": "A1"})

    @agents.function_tool
    def look(order: str) -> str:
        ran.append(order)
        return "ok"

    async def converse():
        options = {**served.options, "http_client": httpx2.AsyncClient(trust_env=False)}
        async with openai.AsyncOpenAI(base_url=f"{served.url}/v1", **options) as client:
            clerk = agents.Agent("clerk", tools=[look], model=getattr(agents, model_type)("gpt", client))
            config = agents.RunConfig(nest_handoff_history=True, tracing_disabled=True)
            return await agents.Runner.run(clerk.clone(name="desk", handoffs=[clerk]), "Look.", run_config=config)

    served.provider.answer = Turns([asked], [Asked("transfer_to_clerk", {}, "call_1")], [asked])
    assert "limit_exceeded" in asyncio.run(converse()).final_output
    assert ran == ["A1"]


def test_claude_codes_own_tools_have_the_names_that_hooks_give_them(served, tmp_path):
    served.provider.answer = Turns([Asked("Bash", {"command": f"touch {name}"}, name) for name in ("refused", "made")])
    agent, words = ClaudeCode(tmp_path / "home", tmp_path / "work"), ["--allowedTools", "Bash", "--model", "claude"]
    done = agent.run(served.url, "hi", *words, key=token("bot"))
    assert (json.loads(done.stdout)["result"], os.listdir(agent.folder)) == ("done", ["made"])
    assert [tool["name"] for tool in served.provider.received[0].body["tools"]] == ["Bash"]


def test_so_have_those_of_codex(served, tmp_path):
    calls = [Asked("exec_command", {"cmd": f"touch {name}"}, f"call_{name}") for name in ("refused", "made")]
    served.provider.answer = Turns(calls)
    agent = Codex(tmp_path / "home", tmp_path / "work")
    agent.settings["web_search"] = "disabled"
    done = agent.run(served.url, "hi", "-s", "workspace-write", "--model", "gpt", key=token("bot"))
    assert (done.stdout, [path.name for path in agent.folder.glob("[a-z]*")]) == ("done\n", ["made"]), done.stderr
    assert [tool["name"] for tool in served.provider.received[0].body["tools"]] == ["exec_command"]


@pytest.mark.parametrize(("streams", "filler"), [(False, " "), (True, ": hold\n\n")])
def test_a_reply_that_is_held_keeps_its_connection_alive(served, streams, filler):
    served.provider.answer = Turns(conversation()[1])
    body = request("chat", stream=streams)
    text = served.gateway.http.post("/v1/chat/completions", json=body, headers=bearer("bot")).text
    assert "human_approved" in text
    assert filler in text if streams else text.startswith(filler)
