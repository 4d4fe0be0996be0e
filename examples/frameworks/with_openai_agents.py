"""python with_openai_agents.py gpt-5-mini"""

import sys

from agents import Agent, Runner, function_tool
from shop import NAMES, TASK, TOOLS, wait_for

from shutgate import Gate
from shutgate.integrations.openai_agents import guard, waiting


def main(model):
    with Gate("shutgate.yaml") as gate:
        agent = Agent("support", model=model, tools=[function_tool(tool) for tool in TOOLS])
        guard(agent, gate, agent="support-bot", names=NAMES)

        result = Runner.run_sync(agent, TASK)
        while result.interruptions:
            for decision in waiting(result).values():
                wait_for(decision.approval_id)
            state = result.to_state()
            for item in result.interruptions:
                state.approve(item)
            result = Runner.run_sync(agent, state)
        print(result.final_output)


if __name__ == "__main__":
    main(sys.argv[1])
