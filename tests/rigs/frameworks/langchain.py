import uuid

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from shutgate.integrations.langchain import GateMiddleware
from tests.rigs.frameworks import Rig

HELLO = {"messages": [("user", "Hello")]}


class Model(BaseChatModel):
    script: object

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(names=[str(each) if isinstance(each, dict) else each.name for each in tools])

    def _generate(self, messages, stop=None, run_manager=None, names=()):
        reply = self.script.reply(names, [message.content for message in messages if message.type == "tool"])
        calls = [{"name": name, "args": args, "id": id} for name, args, id in reply]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "done", tool_calls=calls))])


def as_tool(function):
    return tool(function, description="A tool.")


class LateTools(AgentMiddleware):
    def __init__(self):
        self.late = {}

    def wrap_model_call(self, request, handler):
        return handler(request.override(tools=[*request.tools, *self.late.values()]))

    def wrap_tool_call(self, request, handler):
        return handler(request.override(tool=self.late.get(request.tool_call["name"], request.tool)))

    async def awrap_model_call(self, request, handler):
        return await self.wrap_model_call(request, handler)

    async def awrap_tool_call(self, request, handler):
        return await self.wrap_tool_call(request, handler)


class Agent(Rig):
    def build(self, gate, tools, options):
        self._late = LateTools()
        middleware = [self._late, GateMiddleware(gate, **options)]
        model = Model(script=self.script)
        self.agent = create_agent(model, list(map(as_tool, tools)), middleware=middleware, checkpointer=InMemorySaver())

    def add(self, function):
        self._late.late[function.__name__] = as_tool(function)

    def run(self, resume):
        return self._waiting(self.agent.invoke(*self._input(resume)))

    async def arun(self, resume):
        return self._waiting(await self.agent.ainvoke(*self._input(resume)))

    def _input(self, resume):
        if not resume:
            self._thread = {"configurable": {"thread_id": uuid.uuid4()}}
        return Command(resume={pause.id: True for pause in self._pauses}) if resume else HELLO, self._thread

    def _waiting(self, result):
        self._pauses = result.get("__interrupt__", [])
        return [pause.value["shutgate"]["approval_id"] for pause in self._pauses]
