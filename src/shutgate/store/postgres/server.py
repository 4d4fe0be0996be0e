"""What a process's connections share about their server: its clock, and when it was last lost."""

import time

_RECHECK_SECONDS = 1.0


class Server:
    def __init__(self, location: str) -> None:
        self.location = location
        self.losses = 0
        self._offset = time.time() - time.monotonic()
        self._checked = (0.0, 0.0)

    def now(self) -> float:
        """The database's clock, carried forward by one that nobody can set."""
        return time.monotonic() + self._offset

    def clock_is_due(self) -> bool:
        # The monotonic clock stands still while a machine is suspended, and the wall clock does not.
        steady, wall = self._checked
        return time.monotonic() - steady > _RECHECK_SECONDS or abs(time.time() - wall) > _RECHECK_SECONDS

    def set_clock(self, reading: float, asked: float) -> None:
        """The reading was taken between `asked` and now. The clock moves only if it disagrees with that."""
        answered = time.monotonic()
        self._offset = min(max(self._offset, reading - answered), reading - asked)
        self._checked = answered, time.time()
