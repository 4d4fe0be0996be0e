"""python with_langchain.py openai:gpt-5-mini"""

import sys

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from shop import NAMES, TASK, TOOLS, wait_for

from shutgate import Gate
from shutgate.integrations.langchain import GateMiddleware


def main(model):
    with Gate("shutgate.yaml") as gate:
        middleware = [GateMiddleware(gate, agent="support-bot", names=NAMES)]
        agent = create_agent(model, TOOLS, middleware=middleware, checkpointer=InMemorySaver())

        thread = {"configurable": {"thread_id": "ticket-7"}}
        result = agent.invoke({"messages": [("user", TASK)]}, thread)
        while pauses := result.get("__interrupt__"):
            for pause in pauses:
                wait_for(pause.value["shutgate"]["approval_id"])
            result = agent.invoke(Command(resume={pause.id: True for pause in pauses}), thread)
        print(result["messages"][-1].text)


if __name__ == "__main__":
    main(sys.argv[1])
