"""`ToolExecution`: runs around the tool of an allowed call, and records how it ended."""

from collections.abc import Awaitable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Protocol, Self, TypeVar

from shutgate.gate.decision_point import DecisionPoint
from shutgate.gate.tool_call import ToolCall
from shutgate.library.run_stack import RunBlock, RunStack
from shutgate.policy.decision import refusal

T = TypeVar("T")

_GENERATORS = (GeneratorType, AsyncGeneratorType)
_UNAWAITED = "This tool returned a coroutine. Use `await run.acall(...)`, or make the tool itself an `async def`."


class CallingRun(Protocol):
    """What an execution needs of its `Run`."""

    decision_point: DecisionPoint
    stack: RunStack[Any]

    def narrowest(self, outer: RunBlock[Any] | None) -> Any: ...


class ToolExecution:
    """Use it with `with` or `async with`. Inside it, the call's run is in force."""

    def __init__(self, run: CallingRun, call: ToolCall, claimable: bool = True) -> None:
        """Raises Denied or ApprovalRequired unless the call is allowed.

        If it is `claimable`, a decorated function that carries out the call is not authorized a second time.
        """
        if call.decision.outcome != "allow":
            raise refusal(call.decision)
        self._run = run
        self._call = call
        self._claimable = claimable
        self._reported: tuple[bool | None, str] | None = None  # whether it succeeded, and the name of its error
        self._pause_token: str | None = None
        self._value: object = None  # what the tool returned

    def fail(self) -> None:
        """Records a failure, for a tool that reports one by returning it."""
        self._reported = False, "ToolError"

    def leave_unfinished(self) -> None:
        """Records that the work goes on elsewhere. It satisfies no `after`, and gives nothing back to a limit."""
        self._reported = None, "Unfinished"

    def returned(self, result: T) -> T:
        """Passes the result on. One that stands for work still to be done is not recorded as a success."""
        if isinstance(result, CoroutineType):
            result.close()
            raise TypeError(_UNAWAITED)
        is_future = hasattr(type(result), "add_done_callback")
        if is_future or isinstance(result, _GENERATORS):
            self.leave_unfinished()
        self._value = result
        return result

    def pause(self, token: str) -> None:
        """Records that the tool has asked something. Its repeat with this token is not counted or approved again."""
        self._pause_token = token

    def __enter__(self) -> Self:
        outer = self._run.stack.current()
        self._block = RunBlock(self._run.narrowest(outer), outer, self._call if self._claimable else None)
        self._run.stack.push(self._block)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        ok, error = self._leave(kind)
        if self._pause_token is None:
            self._run.decision_point.finish(self._call, ok, error, self._value)
        else:
            self._run.decision_point.pause(self._call, self._pause_token)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    def __aexit__(self, kind: type[BaseException] | None, *_: object) -> Awaitable[None]:
        ok, error = self._leave(kind)
        if self._pause_token is None:
            return self._run.decision_point.afinish(self._call, ok, error, self._value)
        return self._run.decision_point.apause(self._call, self._pause_token)

    def _leave(self, kind: type[BaseException] | None) -> tuple[bool | None, str | None]:
        """Ends the block. Returns whether the call succeeded (None if that is unknown) and the name of its error."""
        self._run.stack.pop(self._block)
        if self._reported is not None:
            return self._reported
        if kind is None:
            return True, None
        if issubclass(kind, Exception):
            return False, kind.__name__
        return None, kind.__name__  # after a cancellation or an interrupt, the action may well have taken effect
