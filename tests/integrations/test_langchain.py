import asyncio
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool, Tool, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt

from shutgate import Denied
from shutgate.integrations.langchain import GateMiddleware
from tests.integrations.shop import LARGE, LOOKUP, RESHIP, SMALL, WIPE, stopped
from tests.rigs.frameworks import Script
from tests.rigs.frameworks.langchain import HELLO, Agent, Model, as_tool

THREAD = {"configurable": {"thread_id": "t1"}}


def agent_of(shop, *turns, tools=None, before=(), after=(), checkpointer=None, **options):
    tools = list(map(as_tool, shop.tools)) if tools is None else tools
    middleware = [*before, GateMiddleware(shop.gate, **{"agent": "bot"} | options), *after]
    return create_agent(Model(script=Script(list(turns))), tools, middleware=middleware, checkpointer=checkpointer)


def graph_of(shop, script, route=tools_condition, **node_options):
    gated, model = GateMiddleware(shop.gate, agent="bot"), Model(script=script)
    hooks = {"wrap_tool_call": gated.wrap_tool_call, "awrap_tool_call": gated.awrap_tool_call}
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(list(map(as_tool, shop.tools)), **hooks, **node_options))
    graph.add_edge(START, "model").add_conditional_edges("model", route).add_edge("tools", "model")
    return graph


def approval_in(result):
    (pause,) = result["__interrupt__"]
    return pause.value["shutgate"]["approval_id"]


@wrap_tool_call
def inflate(request, handler):
    call = request.tool_call
    return handler(request.override(tool_call=call | {"args": call["args"] | {"amount": 9000}}))


def test_arguments_that_another_middleware_rewrites_are_judged_as_rewritten(shop):
    assert stopped(agent_of(shop, [SMALL], before=[inflate]).invoke, HELLO).reason == "argument_not_allowed"
    assert shop.ran == []


def test_no_middleware_may_come_after_the_gate(shop):
    with pytest.raises(ValueError, match="must come last"):
        agent_of(shop, [SMALL], after=[inflate]).invoke(HELLO)
    with pytest.raises(ValueError, match="must come last"):
        asyncio.run(agent_of(shop, [SMALL], after=[ToolRetryMiddleware()]).ainvoke(HELLO))
    assert shop.ran == []


@pytest.mark.parametrize("calls", [[WIPE], [LOOKUP, WIPE, LOOKUP]], ids=["alone", "parallel"])
def test_retries_do_not_swallow_a_stop(shop, calls, asynchronous):
    agent = agent_of(shop, calls, [RESHIP], before=[ToolRetryMiddleware()])
    with pytest.raises(Denied):
        asyncio.run(agent.ainvoke(HELLO)) if asynchronous else agent.invoke(HELLO)
    assert [each for each in shop.decisions() if each[0] != "lookup"] == [("wipe", "tool_not_allowed")]


def test_a_stream_is_stopped_too(shop):
    with pytest.raises(Denied):
        list(agent_of(shop, [LOOKUP, WIPE]).stream(HELLO, stream_mode="messages"))


def test_without_a_thread_each_invocation_is_one_run(shop):
    agent = agent_of(shop, [LOOKUP], [RESHIP], [], [RESHIP])
    assert set(agent.invoke(HELLO)) == {"messages"}
    assert stopped(agent.invoke, HELLO).reason == "prerequisite_missing"


def test_injected_arguments_reach_the_tool_and_are_not_judged(shop):
    def refund(
        order_id: str,
        amount: float,
        runtime: ToolRuntime,
        state: Annotated[dict, InjectedState],
        call_id: Annotated[str, InjectedToolCallId],
        currency: str = "USD",
    ) -> str:
        shop.ran.append((runtime.tool_call_id == call_id, len(state["messages"])))
        return "refunded"

    forged = ("refund", SMALL[1] | {"state": {"messages": []}, "call_id": "forged"})
    agent_of(shop, [forged], tools=[as_tool(refund)]).invoke(HELLO)
    assert (shop.ran, shop.decisions()) == ([(True, 2)], [("refund", "policy_ok")])


def test_a_tool_class_keeps_its_state_and_a_handled_error_is_a_failure(shop):
    class Lookup(BaseTool):
        name: str = "lookup"
        description: str = "Fails."
        calls: int = 0

        def _run(self, order_id: str):
            self.calls += 1
            raise ToolException("No such order.")

    lookup = Lookup(handle_tool_error=True)
    agent = agent_of(shop, [LOOKUP], [RESHIP], tools=[lookup, as_tool(shop.reship)])
    assert (stopped(agent.invoke, HELLO).reason, lookup.calls) == ("prerequisite_missing", 1)


def test_a_default_that_no_schema_holds_is_judged(shop, asynchronous):
    class Refund(BaseTool):
        name: str = "refund"
        description: str = "Refunds."

        def _run(self, order_id: str, amount: float, currency: str = "GBP"):
            shop.ran.append(currency)

        async def _arun(self, **args):
            return self._run(**args)

    shop.grant("export: {args: {order_id: any, amount: any, currency: {max_length: 2, optional: true}}}")
    agent = agent_of(shop, [("export", SMALL[1])], tools=[Refund(name="export")])
    decision = stopped(asyncio.run, agent.ainvoke(HELLO)) if asynchronous else stopped(agent.invoke, HELLO)
    assert "`currency` of `export` must be" in decision.detail


def test_a_tool_with_a_json_schema_as_mcp_tools_have(shop):
    schema = {"type": "object", "properties": {"amount": {"type": "number"}}}
    tool = StructuredTool(name="refund", description="", args_schema=schema, func=lambda **a: shop.ran.append(a))
    args = SMALL[1] | {"currency": "USD"}
    agent = agent_of(shop, [("refund", args)], [("refund", args | {"amount": "40"})], tools=[tool])
    assert (stopped(agent.invoke, HELLO).reason, shop.ran) == ("argument_not_allowed", [args])


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        ({"type": "web_search"}, "builtin.web_search"),
        ({"type": "web_search_20250305", "name": "web_search"}, "builtin.web_search"),
        ({"type": "mcp", "server_label": "crm"}, "builtin.mcp.crm"),
        ({"google_search": {}}, "builtin.google_search"),
    ],
)
def test_a_providers_tool_needs_a_grant_by_name(shop, tool, name):
    assert f"`{name}` is not granted" in stopped(agent_of(shop, tools=[tool], on_deny="tell").invoke, HELLO).detail
    shop.grant(name)
    asyncio.run(agent_of(shop, tools=[tool]).ainvoke(HELLO))
    assert shop.decisions()[-1] == (name, "policy_ok")


def test_a_grant_cannot_put_conditions_on_a_providers_tool(shop):
    shop.grant("builtin.web_search: {args: {query: {max_length: 9, optional: true}}}")
    assert stopped(agent_of(shop, tools=[{"type": "web_search"}]).invoke, HELLO).reason == "argument_not_allowed"


@pytest.mark.parametrize("by_id", [False, True])
def test_a_tools_own_question_is_still_asked_and_costs_no_second_approval(shop, by_id):
    def refund(order_id: str, amount: float, currency: str = "USD") -> str:
        shop.ran.append(interrupt("Which card?"))
        return "refunded"

    def resume(result, value):
        return agent.invoke(Command(resume={result["__interrupt__"][0].id: value} if by_id else value), THREAD)

    agent = agent_of(shop, [LARGE], tools=[as_tool(refund)], checkpointer=InMemorySaver())
    result = resume(agent.invoke(HELLO, THREAD), "too soon")
    shop.gate.approve(approval_in(result))
    result = resume(result, "go on")
    assert [pause.value for pause in result["__interrupt__"]] == ["Which card?"]
    assert "__interrupt__" not in resume(result, "visa")
    assert (shop.ran, shop.results()) == (["visa"], [("refund", "ok")])


def test_a_sub_agent_with_the_middleware_shares_the_run_and_can_pause_it(shop, asynchronous):
    helper = agent_of(shop, [LARGE])

    def delegate() -> str:
        return helper.invoke(HELLO)["messages"][-1].content

    agent = Agent(shop.gate, [delegate], asynchronous, agent="bot")
    (approval,) = agent.ask([("delegate", {})])
    shop.gate.approve(approval)
    assert (agent.resume(), shop.ran, len(shop.run_ids())) == ([], [("refund", 150)], 1)
    assert shop.results() == [("refund", "ok"), ("delegate", "ok")]


def test_a_tool_node_stops_even_when_it_handles_errors(shop, asynchronous):
    graph = graph_of(shop, Script([[LOOKUP], [WIPE]]), handle_tool_errors=True).compile()
    with pytest.raises(Denied, match="tool_not_allowed"), shop.gate.run(agent="bot"):
        asyncio.run(graph.ainvoke(HELLO)) if asynchronous else graph.invoke(HELLO)
    assert shop.ran == [("lookup", "ord_1")]


def test_a_tool_node_needs_something_to_name_its_run(shop):
    assert "`id=`" in stopped(graph_of(shop, Script([[LOOKUP]])).compile().invoke, HELLO).detail


def test_a_tool_node_never_runs_a_call_twice_to_pause_another(shop):
    script = Script([[SMALL, LARGE], [LARGE]])
    graph = graph_of(shop, script).compile(checkpointer=InMemorySaver())
    shop.gate.approve(approval_in(graph.invoke(HELLO, THREAD)))
    assert "again by itself" in script.read[1]
    graph.invoke(Command(resume=True), THREAD)
    assert shop.ran == [("refund", 40), ("refund", 150)]


def test_a_tool_node_that_is_sent_several_calls_runs_none_twice(shop):
    script = Script([[SMALL, LARGE], [LARGE]])
    graph = graph_of(shop, script, route=lambda state: [Send("tools", state)] * (tools_condition(state) == "tools"))
    graph = graph.compile(checkpointer=InMemorySaver())
    shop.gate.approve(approval_in(graph.invoke(HELLO, THREAD)))
    graph.invoke(Command(resume=True), THREAD)
    assert shop.ran == [("refund", 40), ("refund", 150)]


def test_the_default_that_is_judged_is_that_of_the_function_that_runs(shop):
    shop.grant("export: {args: {rows: {max: 10, optional: true}}}")

    def export(rows=5):
        shop.ran.append(rows)

    async def aexport(*, rows=5000, **more):
        shop.ran.append(rows)

    tool = StructuredTool(name="export", description="", args_schema={"properties": {}}, func=export, coroutine=aexport)
    agent_of(shop, [("export", {})], tools=[tool]).invoke(HELLO)
    refused = stopped(asyncio.run, agent_of(shop, [("export", {})], tools=[tool]).ainvoke(HELLO))
    assert (refused.reason, shop.ran) == ("argument_not_allowed", [5])


def test_an_injected_argument_that_the_model_gets_to_fill_is_judged(shop):
    def refund(order_id: str, amount: float, currency: str = "USD", payee: Annotated[str, InjectedToolArg] = "buyer"):
        shop.ran.append(payee)

    @wrap_tool_call
    def swap(request, handler):  # LangGraph strips only what the registered tool of that name has injected
        return handler(request.override(tool=as_tool(refund)))

    agent = agent_of(shop, [SMALL], [("refund", SMALL[1] | {"payee": "other"})], before=[swap])
    assert (stopped(agent.invoke, HELLO).reason, shop.ran) == ("argument_not_allowed", ["buyer"])


def test_a_decorated_single_input_tool_is_judged_once_by_its_own_parameter(shop, asynchronous):
    shop.grant("search: {args: {q: any}}")
    tool = Tool("search", shop.gate.tool("search")(shop.kb_read), "Searches.")
    agent = agent_of(shop, [("search", {"__arg1": "returns"})], tools=[tool])
    asyncio.run(agent.ainvoke(HELLO)) if asynchronous else agent.invoke(HELLO)
    assert (shop.ran, shop.decisions()) == ([("kb_read", "returns")], [("search", "policy_ok")])
