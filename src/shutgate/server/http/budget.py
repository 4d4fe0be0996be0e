"""An amount that a worker's connections share."""

from collections import OrderedDict
from typing import Protocol


class Evictable(Protocol):
    def evict(self) -> None: ...


class ConnectionBudget:
    """When the limit is exceeded, the connections that have held their part longest are closed.

    Those with an unfinished head go first. A burst of them can fill the budget in one turn of the event loop, before a
    request that arrived whole has had the chance to sign in.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._total = 0
        self._holders: OrderedDict[Evictable, int] = OrderedDict()
        self._unfinished: OrderedDict[Evictable, None] = OrderedDict()

    def add(self, connection: Evictable, amount: int, has_unfinished_head: bool = False) -> None:
        if not has_unfinished_head:
            self._unfinished.pop(connection, None)
        self._holders[connection] = self._holders.get(connection, 0) + amount
        self._total += amount
        while self._total > self._limit:
            oldest = next(iter(self._unfinished or self._holders))
            self.remove(oldest)
            oldest.evict()
        # This comes after making room, so that a newcomer is not the first to be closed.
        if has_unfinished_head and connection in self._holders:
            self._unfinished[connection] = None

    def remove(self, connection: Evictable) -> None:
        if connection in self._holders:
            self._total -= self._holders.pop(connection)
            self._unfinished.pop(connection, None)
