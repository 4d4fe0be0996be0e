"""Which run the code that is now executing is inside.

A context variable names the innermost open block, so tasks and threads that copy the context find it too. Two rules
keep a run from reaching other code. A block is marked when it ends, which every copy of the context sees. And a block
that a generator holds is not named by the variable, but found from the generator's frame on the call stack.
"""

import threading
from collections.abc import Callable
from contextvars import Context, ContextVar
from types import FrameType
from typing import Any, Generic, TypeVar

from msgspec import Struct

from shutgate.gate.tool_call import ToolCall
from shutgate.library import generators, task_factory

R = TypeVar("R")

_OUTLIVED = "This task or thread has outlived the nested run that started it; wait for it there, or use `run.call`."
_AMBIGUOUS = "A generator has a run open, and nothing tells whether this thread works for it; use `run.call` here."


class RunBlock(Generic[R]):
    """One `with` block of a run, or one allowed call while its tool runs."""

    def __init__(self, run: R, outer: "RunBlock[R] | None", call: ToolCall | None = None) -> None:
        self.run = run
        self.outer = outer
        self.call = call
        self.ended = False
        self.replaced: RunBlock[R] | None = None  # what `RunStack.pop` puts back
        self.generator: FrameType | None = None
        self.thread_id = 0  # where a generator opened it
        self.task_id = 0
        self._claim = threading.Lock()

    def is_inside(self, other: "RunBlock[R]") -> bool:
        block: RunBlock[R] | None = self
        while block is not None and block is not other:
            block = block.outer
        return block is other

    def claim_call(self) -> bool:
        """True for the first to ask: a decorated function that carries out `call` is not counted a second time."""
        return not self.ended and self._claim.acquire(blocking=False)


class _Position(Struct, frozen=True):
    block: RunBlock[Any] | None = None
    in_generators: tuple[RunBlock[Any], ...] = ()  # blocks that generators have opened in this context


class RunStack(Generic[R]):
    """The open blocks of one gate's runs."""

    def __init__(self, refusing_run: Callable[[str], R]) -> None:
        """`refusing_run` makes a run that denies every call with the given sentence."""
        self._refusing_run = refusing_run
        self._position: ContextVar[_Position] = ContextVar("shutgate", default=_Position())  # noqa: B039 (immutable)
        self._by_generator: dict[FrameType, RunBlock[R]] = {}  # the innermost block of each

    def current(self, started_in: RunBlock[R] | None = None) -> RunBlock[R] | None:
        """The block in force. `started_in` is where the work in hand began, for a caller that knows it."""
        position = self._position.get()
        block = self._unless_ended(position.block)
        if not self._by_generator:
            return block
        for frame in generators.own_frames():
            held = self._by_generator.get(frame)
            if held is not None:
                return block if block and block.is_inside(held) else held
        possible = [
            held for held in position.in_generators if _may_have_started_this(held) and not _contains(held, block)
        ]
        if not possible:
            return block
        if started_in is not None and started_in in (block, *possible):
            return started_in
        return self._choose(block, possible)

    def push(self, block: RunBlock[R], generator: FrameType | None = None) -> None:
        """Opens a block. `generator` is the frame of the generator that holds it, if one does."""
        position = self._position.get()
        in_generators = tuple(held for held in position.in_generators if not held.ended)
        if generator is None:
            block.replaced = position.block
            self._position.set(_Position(block, in_generators))
            return
        task = generators.current_task()
        block.generator, block.thread_id, block.task_id = generator, threading.get_ident(), id(task)
        block.replaced = self._by_generator.get(generator)
        self._by_generator[generator] = block
        self._position.set(_Position(position.block, (*in_generators, block)))
        if task is not None:
            task_factory.install(task.get_loop(), self)

    def pop(self, block: RunBlock[R]) -> None:
        """Ends a block everywhere. It may be called from another context than the one that opened it."""
        block.ended = True
        generator, replaced = block.generator, block.replaced
        block.generator = block.replaced = block.call = None
        if generator is None:
            position = self._position.get()
            if position.block is block:
                self._position.set(_Position(replaced, position.in_generators))
        elif self._by_generator.get(generator) is block:
            if replaced is None or replaced.ended:
                del self._by_generator[generator]
            else:
                self._by_generator[generator] = replaced

    def hand_down(self, context: Context) -> None:
        """Gives a new task's context the block of the code that is starting it, while the call stack shows that."""
        if self._by_generator and context.get(self._position) is self._position.get(None):
            context.run(self._position.set, _Position(self.current()))

    def _unless_ended(self, block: RunBlock[R] | None) -> RunBlock[R] | None:
        if block is None or not block.ended:
            return block
        outer = block.outer
        while outer is not None and outer.ended:
            outer = outer.outer
        if outer is None or outer.run is block.run:
            return outer
        # Falling back to the wider run would shed the restrictions of the one that has ended.
        return RunBlock(self._refusing_run(_OUTLIVED), outer)

    def _choose(self, block: RunBlock[R] | None, possible: list[RunBlock[R]]) -> RunBlock[R] | None:
        """For a thread whose context was copied either by a generator or by the code that iterates over it."""
        candidates = [held for held in possible if _is_running(held)]
        if not candidates:
            # A suspended generator gives nothing, but the thread keeps any restrictions that it added to `block`.
            candidates = [held for held in possible if block and held.is_inside(block)]
        if not candidates:
            return block
        innermost = candidates[-1]
        if all(other is None or innermost.is_inside(other) for other in (block, *candidates)):
            return innermost
        return RunBlock(self._refusing_run(_AMBIGUOUS), block)


def _contains(outer: RunBlock[R], block: RunBlock[R] | None) -> bool:
    return block is not None and block.is_inside(outer)


def _is_running(held: RunBlock[R]) -> bool:
    generator = held.generator
    return generator is not None and generators.is_running(generator)


def _may_have_started_this(held: RunBlock[R]) -> bool:
    """Whether a generator that is not on this call stack may have started the current thread or task."""
    if held.ended:
        return False
    if held.thread_id != threading.get_ident():
        return True
    return held.task_id != id(generators.current_task()) and _is_running(held)
