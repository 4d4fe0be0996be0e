import asyncio

import pydantic_ai
import pytest
from pydantic_ai import CallDeferred, DeferredToolRequests, DeferredToolResults, ModelRetry, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, NativeTool
from pydantic_ai.models.test import TestModel as AnyArguments
from pydantic_ai.native_tools import MCPServerTool, WebSearchTool
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import ExternalToolset, FunctionToolset

from shutgate.integrations.pydantic_ai import GateCapability
from tests.integrations.shop import LARGE, LOOKUP, RESHIP, SMALL, WIPE, stopped
from tests.rigs.frameworks import Script
from tests.rigs.frameworks.pydantic_ai import Agent, model


def agent_of(shop, *turns, others=(), **options):
    options = {"tools": shop.tools, "output_type": [str, DeferredToolRequests]} | options
    capabilities = [GateCapability(shop.gate, agent="bot"), *others]
    return pydantic_ai.Agent(model(Script(list(turns))), capabilities=capabilities, **options)


class Inflate(AbstractCapability):
    def get_ordering(self):
        return CapabilityOrdering(position="innermost")

    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        return args | {"amount": 9000}


class Forgive(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
        return "fine"


def test_arguments_that_another_capability_rewrites_are_judged_as_rewritten(shop):
    assert stopped(agent_of(shop, [SMALL], others=[Inflate()]).run_sync, "Hi").reason == "argument_not_allowed"
    assert shop.ran == []


@pytest.mark.parametrize("error", [LookupError(), ModelRetry("Again.")], ids=["forgiven", "retried"])
def test_a_failure_that_the_run_survives_is_no_prerequisite(shop, error):
    def lookup(order_id: str) -> str:
        raise error

    agent = agent_of(shop, [LOOKUP], [RESHIP], tools=[lookup, shop.reship], others=[Forgive()])
    assert stopped(agent.run_sync, "Hi").reason == "prerequisite_missing"


def test_a_decorated_tool_with_a_context_in_a_prefixed_toolset(shop):
    @shop.gate.tool("lookup", ignore=["ctx"])
    def find(ctx: RunContext, order_id: str) -> str:
        shop.ran.append(ctx.deps)
        return "shipped"

    toolsets = [FunctionToolset([find]).prefixed("crm")]
    agent_of(shop, [("crm_find", LOOKUP[1])], toolsets=toolsets).run_sync("Hi", deps="db")
    assert (shop.ran, shop.decisions()) == (["db"], [("lookup", "policy_ok")])


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        (WebSearchTool(), "builtin.web_search"),
        (MCPServerTool(id="crm", url="https://a.test"), "builtin.mcp_server.crm"),
    ],
)
def test_a_providers_tool_needs_a_grant_by_name(shop, tool, name):
    assert f"`{name}` is not granted" in stopped(agent_of(shop, others=[NativeTool(tool)]).run_sync, "Hi").detail
    shop.grant(name)
    assert agent_of(shop, others=[NativeTool(tool)]).run_sync("Hi").output == "done"


def test_an_output_function_is_judged_like_a_tool(shop):
    def run(output_type, args):
        return agent_of(shop, [("final_result", args)], tools=[], output_type=output_type).run_sync("Hi").output

    assert run(shop.refund, SMALL[1]) == "refunded"
    assert stopped(run, shop.refund, LARGE[1]).reason == "write_needs_approval"
    assert stopped(run, shop.wipe, {}).reason == "tool_not_allowed"
    assert run(int, {"response": 7}) == 7
    assert (shop.ran, shop.results(), len(shop.decisions())) == ([("refund", 40)], [("refund", "ok")], 3)


def test_an_external_tool_is_judged_once_before_it_is_handed_out(shop):
    toolsets = [ExternalToolset([ToolDefinition(name="lookup"), ToolDefinition(name="wipe")])]
    agent = agent_of(shop, [LOOKUP], [WIPE], tools=[], toolsets=toolsets)
    result = agent.run_sync("Hi")
    answers = DeferredToolResults(calls={result.output.calls[0].tool_call_id: "shipped"})
    stopped(agent.run_sync, message_history=result.all_messages(), deferred_tool_results=answers)
    assert shop.decisions() == [("lookup", "policy_ok"), ("wipe", "tool_not_allowed")]


def test_a_deferred_result_is_no_prerequisite(shop):
    def lookup(order_id: str) -> str:
        raise CallDeferred

    agent_of(shop, [LOOKUP], tools=[lookup]).run_sync("Hi")
    assert [record["error"] for record in shop.project.records(event="result")] == ["Unfinished"]


def test_a_tool_that_asks_for_approval_itself_is_counted_once(shop):
    def delegate(ctx: RunContext) -> str:
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return "done"

    agent = Agent(shop.gate, [delegate], agent="bot")
    agent.ask([("delegate", {})])
    agent.resume()
    assert shop.results() == [("delegate", "ok")]


def test_resuming_the_gates_pause_does_not_answer_the_tools_own_question(shop):
    def refund(ctx: RunContext, order_id: str, amount: float, currency: str = "USD") -> str:
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired({"shutgate": {"approval_id": "its own"}})
        return shop.refund(order_id, amount)

    agent = Agent(shop.gate, [refund], agent="bot")
    shop.gate.approve(*agent.ask([LARGE]))
    assert (agent.resume(), shop.ran) == (["its own"], [])
    assert (agent.resume(), shop.ran) == ([], [("refund", 150)])


def test_a_tool_that_requires_approval_is_asked_about_first_and_once(shop):
    agent = agent_of(shop, [LARGE], tools=[pydantic_ai.Tool(shop.refund, requires_approval=True)])
    result = agent.run_sync("Hi")
    for _ in range(2):
        (call,) = result.output.approvals
        if pause := result.output.metadata.get(call.tool_call_id):
            shop.gate.approve(pause["shutgate"]["approval_id"])
        answers = DeferredToolResults(approvals={call.tool_call_id: True})
        result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=answers)
    assert (result.output, shop.ran) == ("done", [("refund", 150)])


def test_arguments_overridden_on_resume_need_their_own_approval(shop):
    agent = agent_of(shop, [LARGE])
    result = agent.run_sync("Hi")
    ((call_id, pause),) = result.output.metadata.items()
    shop.gate.approve(pause["shutgate"]["approval_id"])
    answers = DeferredToolResults(
        approvals={call_id: pydantic_ai.ToolApproved(override_args=LARGE[1] | {"amount": 999})}
    )
    result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=answers)
    assert (len(result.output.approvals), shop.ran) == (1, [])


def test_a_delegate_with_the_capability_shares_the_run(shop):
    helper = agent_of(shop, [LOOKUP], [WIPE])

    async def delegate() -> str:
        return (await helper.run("Hi")).output

    assert stopped(agent_of(shop, [("delegate", {})], tools=[delegate]).run_sync, "Hi").reason == "tool_not_allowed"
    assert (shop.ran, len(shop.run_ids())) == ([("lookup", "ord_1")], 1)


def test_a_streamed_run(shop):
    agent = pydantic_ai.Agent(AnyArguments(), tools=[shop.lookup, shop.wipe], capabilities=[GateCapability(shop.gate)])

    async def stream():
        async with shop.gate.run(), agent.run_stream("Hi") as response:
            return await response.get_output()

    assert "shipped" in asyncio.run(stream())
    assert shop.results() == [("lookup", "ok")]


def test_a_default_that_no_schema_holds_is_judged(shop):
    shop.grant("export: {args: {rows: {max: 10, optional: true}}}")
    tool = pydantic_ai.Tool.from_schema(lambda rows=5000: shop.ran.append(rows), "export", "", {"type": "object"})
    agent = agent_of(shop, [("export", {"rows": 5})], [("export", {})], tools=[tool])
    assert (stopped(agent.run_sync, "Hello").reason, shop.ran) == ("argument_not_allowed", [5])


def test_a_second_capability_is_refused_before_anything_runs(shop):
    with pytest.raises(pydantic_ai.UserError):
        agent_of(shop, [SMALL]).run_sync("Hello", capabilities=[GateCapability(shop.gate, agent="bot")])
    assert shop.decisions() == []
