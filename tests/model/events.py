"""What can happen in a history. An event is played by calling its `method` on the model and on the real gate."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Result(NamedTuple):
    """How a call was decided. Approvals are numbered from 0, in the order in which they were asked for."""

    outcome: str
    reason: str
    approval: int | None = None


@dataclass(frozen=True)
class Call:
    method = "call"

    runs: list  # the arguments of each `gate.run`, from the outermost inwards
    tool: str
    args: dict
    ending: str = "ok"  # `ok`, `error`, `interrupted`, or `unseen` for `run.authorize`
    seconds: int = 0  # how long the tool takes
    live_description: str | None = None  # the tool's description at its MCP server, if it has one
    server_down: bool = False
    result: object = None  # what the tool returns
    door: str | None = None  # the front door that asks, for a call whose end is not seen
    resource: object = None  # the ReadResource event, where the model treats one as a call


@dataclass(frozen=True)
class ReadResource:
    method = "read_resource"

    runs: list
    server: str
    uri: str


@dataclass(frozen=True)
class ModelCall:
    method = "model_call"

    runs: list
    route: str
    fields: dict = field(default_factory=dict)  # what the request holds besides its messages


@dataclass(frozen=True)
class Earlier:
    """A call that a model's reply once gave to the caller, with the result that a later request holds for it."""

    number: int  # calls that replies gave out are numbered from 0, judged or not
    name: str  # the tool's name in this request
    result: object
    failed: bool


@dataclass(frozen=True)
class Turn:
    """A model call whose reply asks for tool calls."""

    method = "turn"

    runs: list
    route: str
    declared: list  # the names of the request's tools
    answered: list  # of Earlier
    asked: list  # the name and arguments of each call in the reply


class TurnResult(NamedTuple):
    sent: Result  # how the model call was decided
    offered: list = ()  # the declared tools that the provider was shown
    decided: list = ()  # a Result for each call of the reply, if it was judged
    released: list = ()  # the name and arguments of each call that the caller got


@dataclass(frozen=True)
class Answer:
    method = "answer"

    approval: int
    approve: bool
    by: str
    has_token: bool  # whether the person shows the token of the operator of that name
    tenant: str | None = None


@dataclass(frozen=True)
class Block:
    method = "block"

    kind: str
    pattern: str
    seconds: int | None


@dataclass(frozen=True)
class Unblock:
    method = "unblock"

    kind: str
    pattern: str


@dataclass(frozen=True)
class Credit:
    method = "credit"

    provider: str
    usd: str


@dataclass(frozen=True)
class Edit:
    method = "edit"

    policy: dict | None  # None stands for a file that is invalid
    lock: dict | None


@dataclass(frozen=True)
class Wait:
    method = "wait"

    seconds: int


@dataclass(frozen=True)
class Stop:
    method = "stop"


@dataclass(frozen=True)
class Start:
    method = "start"
