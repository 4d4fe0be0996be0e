"""python with_pydantic_ai.py openai:gpt-5-mini"""

import sys

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from shop import NAMES, TASK, TOOLS, wait_for

from shutgate import Gate
from shutgate.integrations.pydantic_ai import GateCapability


def main(model):
    with Gate("shutgate.yaml") as gate:
        capabilities = [GateCapability(gate, agent="support-bot", names=NAMES)]
        agent = Agent(model, tools=TOOLS, capabilities=capabilities, output_type=[str, DeferredToolRequests])

        result = agent.run_sync(TASK)
        while isinstance(result.output, DeferredToolRequests):
            for pause in result.output.metadata.values():
                wait_for(pause["shutgate"]["approval_id"])
            answers = DeferredToolResults(approvals={call.tool_call_id: True for call in result.output.approvals})
            result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=answers)
        print(result.output)


if __name__ == "__main__":
    main(sys.argv[1])
