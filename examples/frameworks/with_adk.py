"""python with_adk.py gemini-2.5-flash"""

import sys

from google.adk import Agent, Runner
from google.adk.apps import App
from google.adk.sessions import InMemorySessionService
from google.genai.types import Content, FunctionResponse, Part
from shop import NAMES, TASK, TOOLS, wait_for

from shutgate import Gate
from shutgate.integrations.adk import GatePlugin


def main(model):
    with Gate("shutgate.yaml") as gate:
        plugins = [GatePlugin(gate, agent="support-bot", names=NAMES)]
        app = App(name="shop", root_agent=Agent(name="support", model=model, tools=TOOLS), plugins=plugins)
        runner = Runner(app=app, session_service=InMemorySessionService(), auto_create_session=True)

        parts = [Part(text=TASK)]
        while parts:
            events = list(
                runner.run(user_id="u1", session_id="ticket-7", new_message=Content(role="user", parts=parts))
            )
            parts = []
            for call in (call for event in events for call in event.get_function_calls()):
                if call.name == "adk_request_confirmation":
                    wait_for(call.args["toolConfirmation"]["payload"]["shutgate"]["approval_id"])
                    answer = FunctionResponse(id=call.id, name=call.name, response={"confirmed": True})
                    parts.append(Part(function_response=answer))
        print(events[-1].content.parts[0].text)


if __name__ == "__main__":
    main(sys.argv[1])
