"""Counts a reply that is held for judging against its agent's share of memory."""

from shutgate.llm.reply_filter import UnreadableReply
from shutgate.server.quotas import MemoryCharge, Throttled


class ReplyMemory(MemoryCharge):
    def grow_to(self, memory_bytes: int) -> None:
        """A reply that outgrows the quota releases no call."""
        try:
            super().grow_to(memory_bytes)
        except Throttled as throttled:
            raise UnreadableReply(throttled.message) from None
