"""What a function's signature adds to a call, which must be judged with it."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from shutgate.gate.context import RunContext
from shutgate.gate.decision_point import DecisionPoint
from shutgate.text import did_you_mean

_Parameter = inspect.Parameter
_ARGUMENT_TYPES = (dict, Mapping, type(None))  # `dict` is much quicker to test for than `Mapping`
_known_defaults: WeakKeyDictionary[object, dict[str, Any]] = WeakKeyDictionary()


class DecoratedTool(NamedTuple):
    """What the decorator leaves on a function, as `shutgate_tool`, so that whoever calls it can judge it alike."""

    tool: str
    signature: "ToolSignature"


class ToolSignature:
    """A function's parameters, sorted by how a call may fill them."""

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
        unknown = self.ignored - self.names
        if unknown and not self.open_ended:
            name = min(unknown)
            raise TypeError(f"`ignore` names `{name}`, which is no parameter. {did_you_mean(name, self.names)}")
        # These are ignored only as a method's first parameter. Anywhere else a model could fill them.
        if not static and _is_unbound_method(function):
            self.ignored |= {"self", "cls"}.intersection(self.positional[:1])
        self.visible = [p.name for p in parameters if p.name not in self.ignored]


def _is_unbound_method(function: object) -> bool:
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(owner) and not owner.endswith("<locals>") and not inspect.ismethod(function)


def decorated_tool(function: object) -> DecoratedTool | None:
    decorated = getattr(function, "shutgate_tool", None)
    return decorated if isinstance(decorated, DecoratedTool) else None


class BoundArguments(NamedTuple):
    judged: object
    given: dict[str, Any] | None = None  # what the caller passed, where that is not what is judged

    def for_function(self, judged_copy: dict[str, Any]) -> dict[str, Any]:
        """The arguments to call the function with: the gate's copy of each one that it judged."""
        if self.given is None:
            return judged_copy
        return {name: judged_copy.get(name, value) for name, value in self.given.items()}


def bind_arguments(
    decision_point: DecisionPoint, context: RunContext, tool: str, function: object, args: object
) -> BoundArguments:
    """Adds the function's defaults to `args`.

    A decorated function is judged as its decorator would judge it. Another function's defaults may be clients or
    secrets, so only those that a grant has a condition on are judged.
    """
    if function is None or type(tool) is not str or not isinstance(args, _ARGUMENT_TYPES):
        return BoundArguments(args)
    decorated = decorated_tool(function)
    if decorated and decorated.tool == tool:
        ignored, defaults = decorated.signature.ignored, decorated.signature.defaults
    else:
        ignored, defaults = set(), _defaults(function)
        if not defaults:
            return BoundArguments(args)
        conditioned = _conditioned(decision_point, context, tool)
        defaults = {name: defaults[name] for name in conditioned if name in defaults}
    given = dict(args or {})
    filled = {name: value for name, value in defaults.items() if name not in given}
    return BoundArguments({name: value for name, value in (given | filled).items() if name not in ignored}, given)


def _defaults(function: Any) -> dict[str, Any]:
    key = getattr(function, "__func__", function)
    try:
        return _known_defaults[key]
    except (KeyError, TypeError):
        defaults = {}
    with suppress(TypeError, ValueError):  # a builtin has no signature, and not everything can be a weak key
        parameters = inspect.signature(function).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty and p.default is not None}
        _known_defaults[key] = defaults
    return defaults


def _conditioned(decision_point: DecisionPoint, context: RunContext, tool: str) -> list[str]:
    """The arguments that this run's grants of the tool, and its `only`, have conditions on."""
    policy = decision_point.current_policy().policy
    grants = [compiled.grant for compiled in policy.grants_of(tool, context.principal(policy))]
    narrowing = [scope.grant(tool) for scope in context.scopes]
    return [name for grant in (*grants, *narrowing) if grant for name in grant.args or ()]
