import pydantic_ai
from pydantic_ai import DeferredToolRequests, DeferredToolResults, FunctionToolset
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from shutgate.integrations.pydantic_ai import GateCapability
from tests.rigs.frameworks import Rig


def model(script):
    async def reply(messages, info):
        parts = [part for message in messages for part in message.parts]
        read = [part.content for part in parts if part.part_kind in ("tool-return", "retry-prompt")]
        calls = script.reply([tool.name for tool in info.function_tools], read)
        return ModelResponse([ToolCallPart(*call) for call in calls] or [TextPart("done")])

    return FunctionModel(reply)


class Agent(Rig):
    def build(self, gate, tools, options):
        self._toolset = FunctionToolset(tools)
        self.agent = pydantic_ai.Agent(
            model(self.script),
            toolsets=[self._toolset],
            output_type=[str, DeferredToolRequests],
            capabilities=[GateCapability(gate, **options)],
        )

    def add(self, function):
        self._toolset.add_function(function)

    def run(self, resume):
        return self._waiting(self.agent.run_sync(**self._input(resume)))

    async def arun(self, resume):
        return self._waiting(await self.agent.run(**self._input(resume)))

    def _input(self, resume):
        if not resume:
            return {"user_prompt": "Hello"}
        answers = DeferredToolResults(approvals={call.tool_call_id: True for call in self.result.output.approvals})
        history = ModelMessagesTypeAdapter.validate_json(self.result.all_messages_json())
        return {"message_history": history, "deferred_tool_results": answers}

    def _waiting(self, result):
        self.result = result
        pauses = result.output.metadata.values() if isinstance(result.output, DeferredToolRequests) else ()
        return [pause["shutgate"]["approval_id"] for pause in pauses if pause]
