"""LangChain agents and LangGraph tool nodes."""

import copy
import os
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired, Unpack, cast
from weakref import WeakKeyDictionary

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ToolCallRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.pydantic import get_fields
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.types import Command, interrupt

from shutgate.gate.call import Call
from shutgate.integrations.adapter import Adapter, Options, Step, Stopping
from shutgate.library.gate import Gate
from shutgate.library.run import Run, Running
from shutgate.policy.decision import ApprovalRequired, Denied

_NOT_LAST = "GateMiddleware must come last in `middleware=[...]`: one after it could swap or add a tool unseen."
_ALONE = "The call was not made. It needs a person's approval, so make it again by itself, with no other call."


class _State(AgentState[Any]):
    shutgate_run: NotRequired[Annotated[str, PrivateStateAttr]]


# LangGraph's error handling and LangChain's retries let a GraphBubbleUp pass, where they would swallow the stop.
class _Denied(Denied, GraphBubbleUp):
    pass


class _ApprovalRequired(ApprovalRequired, GraphBubbleUp):
    pass


_stopping = Stopping(_Denied, _ApprovalRequired)
_unlisted: WeakKeyDictionary[type, set[str]] = WeakKeyDictionary()  # for each schema, its injected fields


class GateMiddleware(AgentMiddleware[_State, Any]):
    """Judges every tool call of an agent. Put it last in `middleware`.

    In a graph of your own, give its `wrap_tool_call` and `awrap_tool_call` to the `ToolNode`. An option that is a
    function gets LangGraph's runtime, which has `.context`.
    """

    state_schema = _State

    def __init__(self, gate: Gate, **options: Unpack[Options]) -> None:
        self._adapter = Adapter(gate, options)

    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        """Names the run of an invocation that has no thread."""
        return {"shutgate_run": f"run_{os.urandom(8).hex()}"}

    async def abefore_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        run = self._run(request, handler)
        request, builtins = self._offer(run, request)
        with _stopping:
            for name in builtins:
                self._adapter.admit_builtin(run, name)
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        run = self._run(request, handler)
        request, builtins = self._offer(run, request)
        with _stopping:
            for name in builtins:
                await self._adapter.aadmit_builtin(run, name)
        return await handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        step = self._step(request, handler)
        if request.tool is not None:
            return handler(_gated(step, request))
        with _stopping:
            told = step.turn_away(request.tool_call["args"])
        return _message(request, told) if told else handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        step = self._step(request, handler)
        if request.tool is not None:
            return await handler(_gated(step, request))
        with _stopping:
            told = await step.aturn_away(request.tool_call["args"])
        return _message(request, told) if told else await handler(request)

    def _run(self, request: ModelRequest[Any] | ToolCallRequest, handler: object) -> Run:
        if getattr(handler, "__qualname__", "").startswith("_chain_"):  # a link to more of create_agent's middleware
            raise ValueError(_NOT_LAST)
        thread = getattr(request.runtime.execution_info, "thread_id", None)
        state: Any = request.state
        invocation = state.get("shutgate_run") if isinstance(state, dict) else None
        return self._adapter.run(request.runtime, invocation if thread is None else str(thread))

    def _step(self, request: ToolCallRequest, handler: object) -> Step:
        # By the tool that will run: another middleware may have put it in place of the one that the model named.
        name = request.tool.name if request.tool else request.tool_call["name"]
        return self._adapter.step(self._run(request, handler), name, _function(request.tool), request.tool_call["id"])

    def _offer(self, run: Run, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], list[str]]:
        """The request without the tools that have no grant, and the names of those that the provider runs."""
        kept, builtins = [], []
        for tool in request.tools:
            name = _declared_name(tool) if isinstance(tool, dict) else tool.name
            if name is None:
                builtins += _builtin_names(cast(dict[str, Any], tool))
            if name is None or self._adapter.step(run, name, _function(tool)).is_offered():
                kept.append(tool)
        return request.override(tools=kept), builtins


class _Running(Running):
    """Knows the ways in which a LangGraph tool can end."""

    def __init__(self, step: Step, call: Call) -> None:
        super().__init__(step.run, call)
        self._step = step

    def noted(self, result: Any) -> Any:
        for item in result if isinstance(result, list) else [result]:
            update = item.update if isinstance(item, Command) else [item]
            messages = update.get("messages", ()) if isinstance(update, dict) else update
            if isinstance(messages, list) and any(getattr(each, "status", None) == "error" for each in messages):
                self.fail()
        return result

    def _leave(self, kind: type[BaseException] | None) -> tuple[bool | None, str | None]:
        if kind and issubclass(kind, GraphInterrupt):
            self.pause(self._step.token)
        elif kind and issubclass(kind, ParentCommand):
            self.leave_unfinished()
        return super()._leave(kind)


class _GatedTool:
    """Stands in for a tool inside the `ToolNode`, to judge its arguments once they are injected and validated."""

    def __init__(self, step: Step, request: ToolCallRequest, tool: BaseTool) -> None:
        self._step = step
        self._request = request
        self._tool = tool

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    def invoke(self, tool_call: dict[str, Any], config: RunnableConfig) -> Any:
        step = self._step
        with _stopping:
            try:
                args, injected = self._validate(tool_call)
            except Exception as error:
                told = step.turn_away(self._request.tool_call["args"])
                return self._told(told) if told else self._rejecting(error).invoke(tool_call, config)
            call = step.admit(self._with_defaults(args), _is_resuming(config))
            if told := self._hold(call, config):
                return self._told(told)
            values = step.arguments(call, args) | injected
            try:
                with _Running(step, call) as running:
                    return running.noted(self._fixed(values).invoke({**tool_call, "args": values}, config))
            except Exception as error:
                return self._told(step.adapter.tell_error(error))

    async def ainvoke(self, tool_call: dict[str, Any], config: RunnableConfig) -> Any:
        step = self._step
        with _stopping:
            try:
                args, injected = self._validate(tool_call)
            except Exception as error:
                told = await step.aturn_away(self._request.tool_call["args"])
                return self._told(told) if told else await self._rejecting(error).ainvoke(tool_call, config)
            call = await step.aadmit(self._with_defaults(args), _is_resuming(config))
            if told := self._hold(call, config):
                return self._told(told)
            values = step.arguments(call, args) | injected
            try:
                async with _Running(step, call) as running:
                    return running.noted(await self._fixed(values).ainvoke({**tool_call, "args": values}, config))
            except Exception as error:
                return self._told(step.adapter.tell_error(error))

    def _validate(self, tool_call: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments as the tool will get them: the model's, and apart from those, what LangGraph injects."""
        tool, asked, given = self._tool, self._request.tool_call["args"], tool_call["args"]
        values = cast(dict[str, Any], tool._parse_input(dict(given), tool_call["id"]))
        hidden = {name for name, value in given.items() if name not in asked or asked[name] is not value}
        if isinstance(schema := tool.args_schema, type):
            if schema not in _unlisted:
                _unlisted[schema] = get_fields(schema).keys() - get_fields(cast(Any, tool.tool_call_schema)).keys()
            hidden |= _unlisted[schema]
        args = {name: value for name, value in values.items() if name not in hidden}
        return args, {name: value for name, value in values.items() if name in hidden}

    def _with_defaults(self, args: dict[str, Any]) -> object:
        """A schema need not hold all of its function's defaults."""
        return self._step.run.bind(self._step.tool, _function(self._tool) or self._tool._run, args)[0]

    def _fixed(self, values: dict[str, Any]) -> BaseTool:
        return self._parsing(lambda *_: values)

    def _rejecting(self, error: Exception) -> BaseTool:
        """So that the tool's own `handle_validation_error` and callbacks still see the error."""

        def reject(*_: object) -> None:
            raise error

        twin = self._parsing(reject)
        vars(twin)["_to_args_and_kwargs"] = reject
        return twin

    def _parsing(self, parse: Callable[..., Any]) -> BaseTool:
        """The tool with its validation done: a second one could give other values than were judged."""
        twin = copy.copy(self._tool)
        vars(twin).update(_parse_input=parse, _run=self._tool._run, _arun=self._tool._arun)
        return twin

    def _hold(self, call: Call, config: RunnableConfig) -> str | None:
        """Pauses, stops, or returns what to tell the model; None if the call is allowed."""
        decision = call.decision
        if decision.outcome == "deny":
            return self._step.adapter.tell(decision)
        if decision.outcome == "allow":
            if decision.approval_id and not call.resumed:
                _forget_resume_values(config)
            return None
        if not _is_alone(self._request, config):
            return _ALONE
        _forget_resume_values(config)
        while True:
            interrupt({"shutgate": self._step.request(decision)})

    def _told(self, text: str) -> ToolMessage:
        return _message(self._request, text)


def _gated(step: Step, request: ToolCallRequest) -> ToolCallRequest:
    gated: Any = _GatedTool(step, request, cast(BaseTool, request.tool))
    return request.override(tool=gated)


def _function(tool: object) -> object:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None)


def _message(request: ToolCallRequest, text: str) -> ToolMessage:
    return ToolMessage(text, name=request.tool_call["name"], tool_call_id=request.tool_call["id"], status="error")


def _declared_name(tool: dict[str, Any]) -> str | None:
    """The name of a dict that only declares a function, whose calls come back to the tool node."""
    kind = tool.get("type")
    if kind not in (None, "function", "custom", "object"):
        return None
    return cast(str | None, tool.get("function", tool).get("name") or tool.get("title"))


def _builtin_names(tool: dict[str, Any]) -> list[str]:
    """OpenAI and Anthropic give a `type`; Google gives each tool a key."""
    if tool.get("type") == "mcp":
        return [f"mcp.{tool.get('server_label')}"]
    return [str(tool.get("name") or tool["type"])] if tool.get("type") else list(tool)


def _is_alone(request: ToolCallRequest, config: RunnableConfig) -> bool:
    """A resumed node starts over, so pausing one that holds other calls would run those a second time."""
    if config.get("metadata", {}).get("langgraph_path", ("",))[0] == "__pregel_push":
        return True  # `create_agent` sends each call to a node of its own
    state: Any = request.state
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    batches = (message.tool_calls for message in reversed(messages or []) if hasattr(message, "tool_calls"))
    return len(next(batches, ())) == 1


def _is_resuming(config: RunnableConfig) -> bool:
    return bool(config.get("configurable", {}).get("__pregel_resuming"))


def _forget_resume_values(config: RunnableConfig) -> None:
    """The value that resumes the gate's pause means nothing, and must not answer an `interrupt` of the tool's own."""
    if scratchpad := config.get("configurable", {}).get("__pregel_scratchpad"):
        scratchpad.get_null_resume(True)
        scratchpad.resume.clear()
