"""Counts a model's reply against its agent's share of memory."""

from shutgate.llm.reply_filter import UnreadableReply
from shutgate.server.quotas import AgentQuota, MemoryCharge, Throttled

_FREE_BYTES = 16 * 2**10  # The fixed cost of a request covers this much.
_COPIES = 2  # of what has been read, while its parts are joined


class ReplyMemory:
    """Call `release` when the reply has been passed on."""

    def __init__(self, quota: AgentQuota) -> None:
        self._overflow = quota.reply_overflow
        self._is_overflowing = False
        self._for_reading = MemoryCharge(quota.memory, quota.agent)
        self._for_judging = MemoryCharge(quota.memory, quota.agent)

    async def make_room(self, read_bytes: int) -> None:
        """Returns when more may be read. A reply has been paid for, so one that does not fit is not refused.

        It waits until no other reply of the agent is over the quota, and then goes over it alone.
        """
        if read_bytes <= _FREE_BYTES:
            self._stop_counting_reads()
            return
        if not self._is_overflowing:
            try:
                self._for_reading.grow_to(_COPIES * read_bytes)
            except Throttled:
                self._is_overflowing = await self._overflow.acquire()
        self._for_reading.set(_COPIES * read_bytes)

    def hold_for_judging(self, memory_bytes: int) -> None:
        """A reply that outgrows the quota here releases no call."""
        try:
            self._for_judging.grow_to(memory_bytes)
        except Throttled as throttled:
            raise UnreadableReply(throttled.message) from None

    def hold_whole_for_judging(self, memory_bytes: int) -> None:
        """For a reply that has been read to its end. The estimate includes the bytes that were read."""
        self._stop_counting_reads()
        self.hold_for_judging(memory_bytes)

    def release(self) -> None:
        self._for_judging.set(0)
        self._stop_counting_reads()

    def _stop_counting_reads(self) -> None:
        self._for_reading.set(0)
        if self._is_overflowing:
            self._is_overflowing = False
            self._overflow.release()
