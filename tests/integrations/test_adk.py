import asyncio

import pytest
from google.adk.agents import LlmAgent
from google.adk.code_executors import BuiltInCodeExecutor, UnsafeLocalCodeExecutor
from google.adk.tools import AgentTool, FunctionTool, ToolContext, google_search
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from google.adk.workflow import Workflow
from mcp import StdioServerParameters

from tests.integrations.shop import LARGE, LOOKUP, MCP_REASONS, MCP_SERVER, MCP_TURNS, RESHIP, SMALL, WIPE, stopped
from tests.rigs.frameworks import Script
from tests.rigs.frameworks.adk import Agent, Model

DELEGATE = ("delegate", {"request": "Help."})


def root(shop, on_deny="stop", **fields):
    rig = Agent(shop.gate, [], agent="bot", on_deny=on_deny)
    rig.use(LlmAgent(name="support", model=Model(script=rig.script), **fields))
    return rig


def helper(shop, *turns, name="delegate", **fields):
    return LlmAgent(name=name, model=Model(script=Script(list(turns))), tools=shop.tools, **fields)


def test_mcp_tools_are_judged_and_their_errors_are_failures(shop):
    params = StdioConnectionParams(server_params=StdioServerParameters(**MCP_SERVER), timeout=60)
    rig = root(shop, "tell", tools=[McpToolset(connection_params=params)])
    rig.script.turns = list(MCP_TURNS)

    async def session():
        async with rig.runner:
            await rig.arun(resume=False)

    asyncio.run(session())
    assert [reason for _, reason in shop.decisions()] == MCP_REASONS
    assert rig.script.offered[0] == ["lookup", "reship"]


def test_arguments_that_a_later_callback_rewrites_are_judged_as_rewritten(shop):
    rig = root(shop, tools=shop.tools, before_tool_callback=lambda tool, args, tool_context: args.update(amount=9000))
    assert (stopped(rig.ask, [SMALL]).reason, shop.ran) == ("argument_not_allowed", [])


@pytest.mark.parametrize("result", [{"error": "No such order."}, {"status": "error"}])
def test_a_returned_error_is_no_prerequisite(shop, result):
    def lookup(order_id: str, tool_context: ToolContext) -> dict:
        return result

    assert stopped(root(shop, tools=[lookup, shop.reship]).ask, [LOOKUP], [RESHIP]).reason == "prerequisite_missing"


def test_a_confirmation_that_says_no_runs_nothing(shop):
    rig = root(shop, tools=shop.tools)
    shop.gate.approve(*rig.ask([LARGE]))
    rig.confirmed = False
    assert (rig.resume(), shop.ran) == ([], [])


def test_a_tool_that_asks_for_confirmation_itself_is_counted_once(shop):
    def delegate(tool_context: ToolContext) -> str:
        if not tool_context.tool_confirmation:
            tool_context.request_confirmation(hint="Sure?")
            tool_context.actions.skip_summarization = True
        return "done"

    rig = root(shop, tools=[delegate])
    rig.ask([("delegate", {})])
    rig.resume()
    assert shop.results() == [("delegate", "ok")]


def careful_refund(shop):
    def refund(tool_context: ToolContext, order_id: str, amount: float, currency: str = "USD") -> str:
        if tool_context.tool_confirmation:
            return shop.refund(order_id, amount)
        tool_context.request_confirmation(hint="Sure?")
        tool_context.actions.skip_summarization = True
        return "asked"

    return refund


def test_resuming_the_gates_pause_does_not_answer_the_tools_own_question(shop):
    rig = root(shop, tools=[careful_refund(shop)])
    shop.gate.approve(*rig.ask([LARGE]))
    assert (rig.resume([LARGE]), shop.ran) == ([], [])
    assert "same call again" in rig.script.read[-1]
    assert [pause.args["toolConfirmation"]["hint"] for pause in rig.pauses] == ["Sure?"]
    assert (rig.resume(), shop.ran, shop.results()) == ([], [("refund", 150)], [("refund", "ok")])


def test_a_workflows_tool_asks_its_own_question_after_the_gates(shop):
    def order():
        return LARGE[1]

    rig = root(shop)
    rig.use(Workflow(name="flow", edges=[("START", order, FunctionTool(careful_refund(shop)))]))
    shop.gate.approve(*rig.ask())
    rig.resume()
    assert (len(rig.pauses), shop.ran) == (1, [])
    rig.resume()
    assert shop.ran == [("refund", 150)]


def test_a_tool_that_requires_confirmation_is_asked_about_first_and_once(shop):
    rig = root(shop, tools=[FunctionTool(shop.refund, require_confirmation=True)])
    rig.ask([LARGE])
    shop.gate.approve(stopped(rig.resume).approval_id)
    assert (rig.resume(), shop.ran) == ([], [("refund", 150)])


def test_a_tool_is_unchanged_for_a_runner_without_the_plugin(shop):
    rig = root(shop, tools=[FunctionTool(shop.wipe)])
    stopped(rig.ask, [WIPE])
    rig.runner.plugin_manager.plugins.clear()
    rig.ask([WIPE])
    assert shop.ran == [("wipe",)]


def test_a_workflows_tool_node_is_judged(shop):
    def order():
        return LOOKUP[1]

    def nothing():
        return {}

    rig = root(shop)
    rig.use(
        Workflow(name="flow", edges=[("START", order, FunctionTool(shop.lookup), nothing, FunctionTool(shop.wipe))])
    )
    assert (stopped(rig.ask).reason, shop.ran) == ("tool_not_allowed", [("lookup", "ord_1")])


def test_a_transfer_is_judged_and_so_is_the_agent_after_it(shop):
    shop.grant("transfer_to_agent: {args: {agent_name: [billing], transfer_reason: any}}")
    rig = root(shop, sub_agents=[helper(shop, [LARGE], [WIPE], name="billing"), helper(shop, name="admin")])
    assert stopped(rig.ask, [("transfer_to_agent", {"agent_name": "admin"})]).reason == "argument_not_allowed"
    shop.gate.approve(*rig.ask([("transfer_to_agent", {"agent_name": "billing"})]))
    assert (stopped(rig.resume).reason, shop.ran) == ("tool_not_allowed", [("refund", 150)])


def test_an_agent_tool_shares_the_run_and_cannot_pause(shop):
    decision = stopped(root(shop, tools=[AgentTool(helper(shop, [SMALL], [LARGE]))]).ask, [DELEGATE])
    assert (decision.reason, shop.ran, len(shop.run_ids())) == ("write_needs_approval", [("refund", 40)], 1)


def test_an_agent_tool_that_leaves_the_plugins_out_is_refused(shop):
    rig = root(shop, tools=[AgentTool(helper(shop, [WIPE]), include_plugins=False)])
    assert ("include_plugins" in stopped(rig.ask, [DELEGATE]).detail, shop.ran) == (True, [])


@pytest.mark.parametrize("mode", ["task", "single_turn"])
def test_a_delegation_needs_a_grant(shop, mode):
    rig = root(shop, sub_agents=[helper(shop, [SMALL], name="clerk", mode=mode)])
    assert (stopped(rig.ask, [("clerk", DELEGATE[1])]).reason, shop.ran) == ("tool_not_allowed", [])


@pytest.mark.parametrize("mode", ["task", "single_turn"])
def test_a_delegate_can_pause_and_is_counted_once(shop, mode):
    rig = root(shop, sub_agents=[helper(shop, [LARGE], mode=mode)])
    shop.gate.approve(*rig.ask([DELEGATE]))
    rig.resume()
    assert (shop.ran, len(shop.run_ids())) == ([("refund", 150)], 1)
    assert ("delegate", "limit_exceeded") not in shop.decisions()


@pytest.mark.parametrize("mode", ["task", "single_turn"])
def test_a_delegates_denial_stops_the_whole_run(shop, mode):
    rig = root(shop, tools=shop.tools, sub_agents=[helper(shop, [WIPE], mode=mode)])
    assert (stopped(rig.ask, [DELEGATE], [SMALL]).reason, shop.ran) == ("tool_not_allowed", [])


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"tools": [google_search]}, "builtin.google_search"),
        ({"code_executor": BuiltInCodeExecutor()}, "builtin.code_execution"),
        ({"code_executor": UnsafeLocalCodeExecutor()}, "builtin.code_execution"),
    ],
)
def test_a_tool_that_no_hook_sees_needs_a_grant_by_name(shop, fields, name):
    assert f"`{name}` is not granted" in stopped(root(shop, **fields).ask).detail
    shop.grant(name)
    root(shop, **fields).ask()
    assert shop.decisions()[1:] == [(name, "policy_ok")]
