"""A connection that crosses a fork loses records: the child believes that it holds the parent's locks."""

import os
import threading
import weakref
from typing import Protocol


class Forkable(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self, child: bool) -> None: ...


_open: "weakref.WeakSet[Forkable]" = weakref.WeakSet()
_forking: list[Forkable] = []
_lock = threading.Lock()
guard = _open.add


def _before() -> None:
    _lock.acquire()
    for store in list(_open):
        store.before_fork()
        _forking.append(store)


def _after(child: bool) -> None:
    while _forking:
        _forking.pop().after_fork(child)
    _lock.release()


os.register_at_fork(before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True))
