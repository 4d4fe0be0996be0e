"""`@gate.tool`: binds a function's arguments by name, and calls it with the copy that was judged."""

import functools
import inspect
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

from shutgate.gate.context import RunContext
from shutgate.gate.keeper import Keeper
from shutgate.library.run import Frame, Run, Running, finished
from shutgate.policy.arguments import BadArguments, copy_arguments
from shutgate.policy.values import canonical
from shutgate.text import did_you_mean

_OUTSIDE = "The tool was called outside a run; call it inside `with gate.run(...)`, or use `run.call` from a thread."
_Parameter = inspect.Parameter


class Label(NamedTuple):
    """What the decorator leaves on a function, as `shutgate_label`, for an adapter to judge it in the same way."""

    tool: str
    ignored: frozenset[str]


class Invocation:
    """One call of a function, with its arguments by name."""

    __slots__ = ("_ignored", "_shape", "judged", "problem")

    def __init__(self, shape: "Shape", args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._shape = shape
        self.problem: str | None = None
        given = dict(zip(shape.positional, args, strict=False))
        if shape.variadic:
            given[shape.variadic] = args[len(shape.positional) :]
        names = given.keys() | kwargs.keys()
        clash = len(names) < len(given) + len(kwargs) or not shape.positional_only.isdisjoint(kwargs)
        surplus = len(args) > len(shape.positional) and not shape.variadic
        if clash or surplus or not names >= shape.required or not (shape.open_ended or names <= shape.names):
            self.problem = f"The arguments do not fit the function, which takes ({', '.join(shape.visible)})."
        # In the signature's order, which is how an approver reads them.
        self.judged: dict[str, Any] = (shape.defaults if self.problem else shape.blank) | given | kwargs
        self._ignored = {name: self.judged.pop(name) for name in shape.ignored if name in self.judged}

    def unbind(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        shape, named = self._shape, values | self._ignored
        args = [named.pop(name) for name in shape.positional]
        if shape.variadic:
            args += named.pop(shape.variadic)
        return args, named

    def apply(self, values: dict[str, Any]) -> Any:
        args, named = self.unbind(values)
        return self._shape.function(*args, **named)

    def already_allowed(self, frame: Frame | None, tool: str) -> dict[str, Any] | None:
        """The arguments to run with, if this very call was allowed by an adapter or `run.call` around it."""
        outer = frame.unclaimed[0] if frame and frame.unclaimed else None
        if frame is None or outer is None or outer.tool != tool or self.problem:
            return None
        try:
            own, plain = copy_arguments(self.judged)
            allowed = {name: value for name, value in outer.plain.items() if name not in self._ignored}
            # A framework may fill in the function's own defaults; anything else makes it a different call.
            filled = {name: self._shape.defaults[name] for name in plain if name not in allowed}
            same = canonical(plain) == canonical(allowed | copy_arguments(filled)[1])
            return own if same and frame.unclaimed.pop() else None
        except (BadArguments, LookupError):
            return None


class Shape:
    def __init__(self, function: Callable[..., Any], ignore: Iterable[str], static: bool = False) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        named = [p for p in parameters if p.kind not in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)]
        self.function = function
        self.positional = [p.name for p in named if p.kind is not _Parameter.KEYWORD_ONLY]
        self.positional_only = {p.name for p in named if p.kind is _Parameter.POSITIONAL_ONLY}
        self.variadic = next((p.name for p in parameters if p.kind is _Parameter.VAR_POSITIONAL), None)
        self.open_ended = any(p.kind is _Parameter.VAR_KEYWORD for p in parameters)
        self.names = {p.name for p in parameters}
        self.defaults = {p.name: p.default for p in named if p.default is not _Parameter.empty}
        self.blank: dict[str, Any] = {p.name: self.defaults.get(p.name) for p in named}
        self.required = {p.name for p in named} - self.defaults.keys()
        self.ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        for name in () if self.open_ended else self.ignored - self.names:
            raise TypeError(f"`ignore` names `{name}`, which is no parameter. {did_you_mean(name, self.names)}")
        # Only as a method's first parameter: anywhere else these are ordinary names, which a model could fill.
        if not static and _is_unbound_method(function):
            self.ignored |= {"self", "cls"}.intersection(self.positional[:1])
        self.visible = [p.name for p in parameters if p.name not in self.ignored]


def _is_unbound_method(function: object) -> bool:
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(owner) and not owner.endswith("<locals>") and not inspect.ismethod(function)


def guard(
    keeper: Keeper,
    frames: ContextVar[Frame | None],
    tool: str,
    function: Any,
    ignore: Iterable[str],
    static: bool = False,
) -> Any:
    if isinstance(function, staticmethod | classmethod):
        static = isinstance(function, staticmethod)
        return type(function)(guard(keeper, frames, tool, function.__func__, ignore, static))
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("A generator runs after its call has returned, out of the gate's sight. Return a list.")
    shape = Shape(function, ignore, static)

    def situate(frame: Frame | None, invocation: Invocation) -> tuple[Run, str | None]:
        return (frame.run, invocation.problem) if frame else (Run(keeper, RunContext(), frames), _OUTSIDE)

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        invocation, frame = Invocation(shape, args, kwargs), frames.get()
        if (allowed := invocation.already_allowed(frame, tool)) is not None:
            return invocation.apply(allowed)
        run, problem = situate(frame, invocation)
        call = keeper.admit(run.context, tool, invocation.judged, problem=problem)
        with Running(run, call, claimable=False):
            return finished(invocation.apply(call.args))

    @functools.wraps(function)
    async def aguarded(*args: Any, **kwargs: Any) -> Any:
        invocation, frame = Invocation(shape, args, kwargs), frames.get()
        if (allowed := invocation.already_allowed(frame, tool)) is not None:
            return await invocation.apply(allowed)
        run, problem = situate(frame, invocation)
        call = await keeper.aadmit(run.context, tool, invocation.judged, problem=problem)
        async with Running(run, call, claimable=False):
            return await invocation.apply(call.args)

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    wrapper = aguarded if is_async else guarded
    vars(wrapper)["shutgate_label"] = Label(tool, frozenset(shape.ignored))
    return wrapper
