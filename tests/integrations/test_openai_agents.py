import asyncio
from types import SimpleNamespace

import agents
import pytest
from agents import AgentHooks, FunctionTool, RunContextWrapper, Runner, function_tool, handoff
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message
from openai.types.responses import ResponseOutputItem
from pydantic import BaseModel, TypeAdapter

from shutgate import Denied
from shutgate.integrations.openai_agents import guard
from tests.integrations.shop import LARGE, LOOKUP, MCP_REASONS, MCP_SERVER, MCP_TURNS, RESHIP, SMALL, WIPE, stopped
from tests.rigs.frameworks import Script
from tests.rigs.frameworks.openai_agents import Agent, model

TRANSFER = ("transfer_to_billing", {})


def plain(name, functions, *turns, **options):
    options = {"tools": list(map(function_tool, functions))} | options
    return agents.Agent(name, model=model(Script(list(turns))), **options)


def run(agent, **options):
    return asyncio.run(Runner.run(agent, "Hello", **options))


def test_mcp_tools_are_judged_and_their_errors_are_failures(shop):
    async def session():
        async with MCPServerStdio(MCP_SERVER, client_session_timeout_seconds=60) as server:
            agent = plain("support", [], *MCP_TURNS, mcp_servers=[server])
            await Runner.run(guard(agent, shop.gate, agent="bot", on_deny="tell"), "Hello")

    asyncio.run(session())
    assert [reason for _, reason in shop.decisions()] == MCP_REASONS


@pytest.mark.parametrize("on_deny", ["stop", "tell"])
def test_a_handoff_needs_a_grant(shop, on_deny):
    agent = Agent(shop.gate, [], agent="bot", on_deny=on_deny)
    agent.agent.handoffs.append(plain("billing", shop.tools, [SMALL]))
    if on_deny == "stop":
        assert stopped(agent.ask, [TRANSFER]).reason == "tool_not_allowed"
        assert agent.script.offered == [[]]
    else:
        agent.ask([TRANSFER])
        assert "tool_not_allowed" in agent.script.read[0]
    assert (shop.ran, shop.decisions()) == ([], [("transfer_to_billing", "tool_not_allowed")])


def test_the_agent_after_a_handoff_is_guarded_in_the_same_run(shop):
    shop.grant("transfer_to_billing")
    agent = Agent(shop.gate, [shop.lookup], agent="bot")
    billing = plain("billing", shop.tools, [LARGE], [RESHIP], [WIPE], handoffs=[agent.agent])
    agent.agent.handoffs = [billing]
    (approval,) = agent.ask([LOOKUP], [TRANSFER])
    shop.gate.approve(approval)
    assert stopped(agent.resume).reason == "tool_not_allowed"
    assert ([each[0] for each in shop.ran], len(shop.run_ids())) == (["lookup", "refund", "reship"], 1)


def test_a_handoffs_input_is_judged_before_its_callback_runs(shop):
    class Why(BaseModel):
        reason: str

    shop.grant("transfer_to_billing: {args: {reason: [late]}}")
    to_billing = handoff(plain("billing", []), input_type=Why, on_handoff=lambda _, why: shop.ran.append(why))
    agent = plain("support", [], [("transfer_to_billing", {"reason": "bored"})], handoffs=[to_billing])
    with pytest.raises(Denied, match="argument_not_allowed"):
        run(guard(agent, shop.gate, agent="bot"))
    assert shop.ran == []


def test_an_agent_used_as_a_tool_is_guarded_and_can_pause_and_stop_the_run(shop):
    agent = Agent(shop.gate, [], agent="bot")
    agent.agent.tools.append(plain("helper", shop.tools, [LARGE], [WIPE]).as_tool("delegate", "Helps."))
    (approval,) = agent.ask([("delegate", {"input": "Refund it."})])
    shop.gate.approve(approval)
    assert stopped(agent.resume).reason == "tool_not_allowed"
    assert (shop.ran, len(shop.run_ids())) == ([("refund", 150)], 1)


def test_clones_stay_guarded_and_an_agents_own_hooks_still_run(shop):
    class Hooks(AgentHooks):
        async def on_llm_end(self, *_):
            shop.ran.append("reply")

        async def on_tool_start(self, *_):
            shop.ran.append("start")

    agent = guard(plain("support", [shop.lookup], [LOOKUP], [WIPE], hooks=Hooks()), shop.gate, agent="bot")
    clone = agent.clone(tools=[*agent.tools, function_tool(shop.wipe)])
    assert stopped(run, clone).reason == "tool_not_allowed"
    assert shop.ran == ["reply", "start", ("lookup", "ord_1"), "reply"]


def test_an_agent_cannot_be_guarded_for_two_callers(shop):
    shared = plain("billing", [])
    support = guard(plain("support", [], handoffs=[shared]), shop.gate, tenant="acme")
    assert guard(support, shop.gate, tenant="acme") is support
    with pytest.raises(ValueError, match="`support` is already guarded"):
        guard(support, shop.gate, tenant="globex")
    with pytest.raises(ValueError, match="`billing` is already guarded"):
        guard(plain("sales", [], handoffs=[shared]), shop.gate, tenant="globex")


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        (agents.WebSearchTool(), "builtin.web_search"),
        (agents.HostedMCPTool({"type": "mcp", "server_label": "crm"}), "builtin.mcp.crm"),
        (agents.ShellTool(environment={"type": "container_auto"}), "builtin.shell"),
    ],
)
def test_a_tool_that_no_hook_sees_needs_a_grant_by_name(shop, tool, name):
    def ask():
        return run(guard(plain("support", [], tools=[tool]), shop.gate, agent="bot")).final_output

    assert f"`{name}` is not granted" in stopped(ask).detail
    shop.grant(name)
    assert ask() == "done"


def local_tool(name, ran):
    """The tool, a grant of it for the text "ok", and the model's call of it with some text."""

    def note(text):
        ran.append(text)
        return "noted"

    if name == "sql":
        tool = agents.CustomTool("sql", "", lambda _, text: note(text))
        return tool, "{input: [ok]}", lambda text: {"type": "custom_tool_call", "name": "sql", "input": text}
    if name == "shell":
        tool = agents.ShellTool(lambda request: note(*request.data.action.commands))
        return tool, "{commands: {each: [ok]}}", lambda text: {"type": "shell_call", "action": {"commands": [text]}}
    if name == "local_shell":
        tool = agents.LocalShellTool(lambda request: note(*request.data.action.command))
        action = {"type": "exec", "env": {}}
        grant = "{command: {each: [ok]}, env: any, user: any, working_directory: any}"
        return tool, grant, lambda text: {"type": "local_shell_call", "action": action | {"command": [text]}}
    tool = agents.ApplyPatchTool(SimpleNamespace(delete_file=lambda operation: note(operation.path)))
    grant = "{type: any, path: [ok], diff: any, move_to: any}"
    return tool, grant, lambda text: {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": text}}


@pytest.mark.parametrize("on_deny", ["stop", "tell"])
@pytest.mark.parametrize("name", ["sql", "shell", "local_shell", "apply_patch"])
def test_other_local_tools_are_judged_call_by_call(shop, name, on_deny):
    tool, grant, call = local_tool(name, shop.ran)
    shop.grant(f"{name}: {{args: {grant}}}")
    items = [call(text) | {"id": text, "call_id": text, "status": "completed"} for text in ("ok", "bad")]
    turns = [[TypeAdapter(ResponseOutputItem).validate_python(item)] for item in items]
    scripted = ScriptedModel([*turns, [assistant_message("done")]])
    agent = guard(agents.Agent("support", model=scripted, tools=[tool]), shop.gate, agent="bot", on_deny=on_deny)
    if on_deny == "stop":
        assert (stopped(run, agent).reason, len(scripted.calls)) == ("argument_not_allowed", 2)
    else:
        assert run(agent).final_output == "done"
        assert "argument_not_allowed" in str(scripted.calls[-1].input)
    assert (shop.ran, shop.results()) == (["ok"], [(name, "ok")])


def test_a_tool_built_by_hand_cannot_be_given_a_key_twice(shop):
    async def invoke(context, text):
        shop.ran.append(text)

    text = '{"order_id": "ord_1", "order_id": "ord_2"}'
    tool = FunctionTool("lookup", "", {"type": "object", "properties": {}}, invoke)
    agent = guard(plain("support", [], [LOOKUP], [("lookup", text)], tools=[tool]), shop.gate, agent="bot")
    assert (stopped(run, agent).reason, shop.ran) == ("invalid_request", ['{"order_id":"ord_1"}'])


def test_a_decorated_tool_with_a_context(shop):
    @shop.gate.tool("lookup", ignore=["context"])
    def find(context: RunContextWrapper[str], order_id: str) -> str:
        shop.ran.append((context.context, order_id))

    agent = guard(plain("support", [find], [("find", LOOKUP[1])]), shop.gate, tenant=lambda wrapper: wrapper.context)
    run(agent, context="acme")
    assert shop.ran == [("acme", "ord_1")]
    assert [(r["tool"], r["tenant"]) for r in shop.project.records(event="decision")] == [("lookup", "acme")]


def test_the_sdks_own_checks_come_first_and_use_up_nothing(shop):
    async def always(*_):
        return True

    reject = agents.tool_input_guardrail(lambda _: agents.ToolGuardrailFunctionOutput.reject_content("No."))
    tools = [
        function_tool(shop.refund, tool_input_guardrails=[reject]),
        function_tool(shop.lookup, needs_approval=always),
    ]
    result = run(guard(plain("support", [], [SMALL], [LOOKUP], tools=tools), shop.gate, agent="bot"))
    assert (len(result.interruptions), shop.ran, shop.decisions()) == (1, [], [])


def test_a_streamed_run(shop):
    async def stream():
        agent = guard(plain("support", shop.tools, [SMALL], [WIPE]), shop.gate, agent="bot")
        return [event async for event in Runner.run_streamed(agent, "Hello").stream_events()]

    assert (stopped(asyncio.run, stream()).reason, shop.ran) == ("tool_not_allowed", [("refund", 40)])
