"""An agent in each framework behind one interface, on a model that follows a script."""

import asyncio
import itertools
import os
from dataclasses import dataclass, field

os.environ["LANGSMITH_TRACING"] = "false"
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "true"

FRAMEWORKS = ["langchain", "pydantic_ai", "openai_agents", "adk"]
_call_ids = itertools.count()


@dataclass
class Script:
    """Each turn is a list of calls, as (name, arguments). With none left the model says "done"."""

    turns: list = field(default_factory=list)
    offered: list = field(default_factory=list)  # for each request, the names of its tools
    read: list = field(default_factory=list)  # the tools' results in the latest request

    def reply(self, offered, read):
        self.offered.append(sorted(offered))
        self.read = [str(result) for result in read]
        turn = self.turns.pop(0) if self.turns else []
        return [(name, args, f"call_{next(_call_ids)}") for name, args in turn]


class Rig:
    """`ask` starts a conversation and `resume` goes on with it. Both return the ids of the approvals it waits for."""

    pauses_again = True  # when it is resumed too soon

    def __init__(self, gate, tools, asynchronous=True, **options):
        self.script = Script()
        self.asynchronous = asynchronous
        self.build(gate, tools, options)

    def ask(self, *turns):
        self.script.turns = list(turns)
        return self._drive(resume=False)

    def resume(self, *turns):
        self.script.turns = list(turns)
        return self._drive(resume=True)

    def _drive(self, resume):
        return asyncio.run(self.arun(resume)) if self.asynchronous else self.run(resume)
