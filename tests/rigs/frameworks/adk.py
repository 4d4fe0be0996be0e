import asyncio

from google.adk import Runner
from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

from shutgate.integrations.adk import GatePlugin
from tests.rigs.frameworks import Rig

# How an agent and a workflow ask, and where each puts the confirmation's payload.
ASKS = {
    "adk_request_confirmation": lambda args: args["toolConfirmation"].get("payload"),
    "adk_request_input": lambda args: args["payload"].get("confirmation_payload"),
}


class Model(BaseLlm):
    model: str = "gemini-2.5-flash"  # built-in tools look at the name
    script: object

    async def generate_content_async(self, llm_request, stream=False):
        offered = [each.name for tool in llm_request.config.tools or () for each in tool.function_declarations or ()]
        parts = [part for content in llm_request.contents for part in content.parts]
        reply = self.script.reply(
            offered, [part.function_response.response for part in parts if part.function_response]
        )
        calls = [types.Part(function_call=types.FunctionCall(name=n, args=args, id=id)) for n, args, id in reply]
        content = types.Content(role="model", parts=calls or [types.Part(text="done")])
        usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=1, candidates_token_count=1)
        yield LlmResponse(content=content, usage_metadata=usage)


class LateTools(BaseToolset):
    def __init__(self):
        super().__init__()
        self._use_invocation_cache = False
        self.late = []

    async def get_tools(self, readonly_context=None):
        return self.late


class Agent(Rig):
    confirmed = True
    pauses_again = False

    def build(self, gate, tools, options):
        self._plugin, self._late = GatePlugin(gate, **options), LateTools()
        self.use(LlmAgent(name="support", model=Model(script=self.script), tools=[*tools, self._late]))

    def use(self, agent, *plugins):
        self.agent = agent
        app = App(name="shop", root_agent=agent, plugins=[self._plugin, *plugins])
        self.runner = Runner(app=app, session_service=InMemorySessionService())

    def add(self, function):
        self._late.late.append(FunctionTool(function))

    def run(self, resume):
        return self._waiting(list(self.runner.run(**asyncio.run(self._input(resume)))))

    async def arun(self, resume):
        return self._waiting([event async for event in self.runner.run_async(**await self._input(resume))])

    async def _input(self, resume):
        if resume:
            answer = {"name": self.pauses[0].name, "response": {"confirmed": self.confirmed}}
            parts = [types.Part(function_response=types.FunctionResponse(id=c.id, **answer)) for c in self.pauses]
        else:
            self._session = await self.runner.session_service.create_session(app_name="shop", user_id="u1")
            parts = [types.Part(text="Hello")]
        return {"user_id": "u1", "session_id": self._session.id, "new_message": types.Content(role="user", parts=parts)}

    def _waiting(self, events):
        self.pauses = [call for event in events for call in event.get_function_calls() if call.name in ASKS]
        payloads = [ASKS[call.name](call.args) for call in self.pauses]
        return [payload["shutgate"]["approval_id"] for payload in payloads if payload]
