import asyncio

import agents
from agents import Runner, RunState, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from shutgate.integrations.openai_agents import guard, waiting
from tests.rigs.frameworks import Rig

agents.set_tracing_disabled(True)


def model(script, turns=100):
    def reply(call):
        offered = [tool.name for tool in call.tools] + [handoff.tool_name for handoff in call.handoffs]
        read = [item["output"] for item in call.input if item.get("type") == "function_call_output"]
        calls = [function_call(name, args, call_id=id) for name, args, id in script.reply(offered, read)]
        return calls or [assistant_message("done")]

    return ScriptedModel([ModelStep(responder=reply)] * turns)


class Agent(Rig):
    pauses_again = False

    def build(self, gate, tools, options):
        tools = [function_tool(tool, strict_mode=False) for tool in tools]
        self.agent = guard(agents.Agent("support", model=model(self.script), tools=tools), gate, **options)

    def add(self, function):
        self.agent.tools.append(function_tool(function))

    def run(self, resume):
        return self._waiting(Runner.run_sync(self.agent, asyncio.run(self._input(resume))))

    async def arun(self, resume):
        return self._waiting(await Runner.run(self.agent, await self._input(resume)))

    async def _input(self, resume):
        if not resume:
            return "Hello"
        state = await RunState.from_string(self.agent, self.result.to_state().to_string())
        for item in state.get_interruptions():
            state.approve(item)
        return state

    def _waiting(self, result):
        self.result = result
        return [decision.approval_id for decision in waiting(result).values()]
