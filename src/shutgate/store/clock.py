"""A clock that does not follow brief jumps of the system's, or of the database server's."""

import sys
import time
from functools import partial
from typing import Protocol

MAX_DRIFT_SECONDS = 5.0  # a change up to this size is followed at once
JUMP_IGNORED_SECONDS = 10.0  # a larger one is followed once it has lasted this long
Jump = tuple[float, float]  # an offset that is not yet believed, and the uptime at which it was first seen

# Nobody can set these clocks, and they go on counting while the machine sleeps.
_UPTIME_CLOCK = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC


uptime = partial(time.clock_gettime, _UPTIME_CLOCK)


class JumpFilter:
    """Follows the offset of a settable clock from `uptime`."""

    def __init__(self) -> None:
        self.offset: float | None = None
        self.jump: Jump | None = None

    def resume(self, offset: float, jump: Jump | None) -> None:
        """Goes on from where another process's filter was."""
        self.offset, self.jump = offset, jump

    def believed_offset(self, offset: float, seen_at: float) -> float:
        """Takes the offset that was seen at this uptime, and returns the one to use."""
        believed, jump = self.offset, self.jump
        if believed is not None and abs(offset - believed) > MAX_DRIFT_SECONDS:
            if jump is None or abs(offset - jump[0]) > MAX_DRIFT_SECONDS:
                self.jump = (offset, seen_at)
                return believed
            if seen_at < jump[1] + JUMP_IGNORED_SECONDS:
                return believed
        self.offset, self.jump = offset, None
        return offset


class Clock(Protocol):
    filter: JumpFilter

    def resume(self, offset: float, jump: Jump | None) -> None:
        """Goes on from where another process of this machine was."""


class SystemClock:
    def __init__(self) -> None:
        self.filter = JumpFilter()
        self.now()

    def now(self) -> float:
        seen_at = uptime()
        return seen_at + self.filter.believed_offset(time.time() - seen_at, seen_at)

    def resume(self, offset: float, jump: Jump | None) -> None:
        self.filter.resume(offset, jump)
