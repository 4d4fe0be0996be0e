"""Follows a streamed reply, event by event, for its end and its usage. There is no I/O here."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import msgspec

from shutgate.llm.prices import TokenCounts
from shutgate.llm.stored_items import OutputItem
from shutgate.llm.usage import UsageReport
from shutgate.policy.values import Json
from shutgate.transport.events import Event

# A model may reason for minutes and stream none of it. This is faster than such models write.
HIDDEN_TOKENS_PER_SECOND = 300
UNDELIVERED_TOKENS = 64  # those that were on their way when the stream stopped

UsageReader = Callable[[UsageReport], TokenCounts | None]


class StreamMeter(ABC):
    """Each API that streams has a subclass. Usage counts only once the reply is whole."""

    def __init__(self, request_body: dict[str, Json], read_usage: UsageReader) -> None:
        self.whole = False  # the provider has said that the reply is finished
        self.over = False  # the provider has nothing more to say
        self.failed = False  # the provider has reported an error, which the caller has been given
        self.error: Any = None  # that error's object, with its `type` or `code`
        self.output_bytes = 0  # of the text, reasoning and tool calls that have come
        self.served_by: str | None = None  # the provider that an aggregator says it passed the request to
        self.items: list[OutputItem] = []  # the finished parts that a later request may give by id
        self._read_usage = read_usage
        self._latest_report: UsageReport | None = None
        self._counted_report: UsageReport | None = None  # the report that `_counts` was read from
        self._counts: TokenCounts | None = None
        self._report_is_current = False  # no output has come since the latest report

    def passes(self, event: Event) -> bool:
        """Notes the event, and says whether the caller gets it."""
        if self.over:
            return False
        if event.data is None:
            return True
        try:
            return self._note(event.data, event.name)
        except (ValueError, RecursionError, msgspec.MsgspecError):
            return True

    def tokens(self) -> TokenCounts | None:
        """What the whole reply used, or None if it was not finished or did not say."""
        reported = self.reported_so_far() if self.whole and self._report_is_current else None
        if reported and self.output_bytes and not reported.output:  # a server that does not count its output
            return None
        return reported

    def reported_so_far(self) -> TokenCounts | None:
        """The latest usage that was reported. Its input can be relied on, but more output may have followed it."""
        if self._latest_report is not self._counted_report:
            self._counted_report = self._latest_report
            self._counts = self._read_usage(self._latest_report) if self._latest_report else None
        return self._counts

    def estimate_output(self, seconds: float) -> int:
        """A generous estimate of the output tokens so far, `seconds` after the request was sent."""
        reported = self.reported_so_far()
        seen = max(self.output_bytes, reported.output if reported else 0)
        return seen + unseen_output(seconds)

    @abstractmethod
    def error_event(self, error_body: bytes) -> bytes:
        """An event that makes this API's clients raise this error."""

    @abstractmethod
    def _note(self, data: bytes, name: bytes | None) -> bool:
        """Reads one event, and says whether the caller gets it. One that cannot be read may raise ValueError."""


def unseen_output(seconds: float) -> int:
    """A generous estimate of the tokens that a model has written, and not sent, `seconds` after it was asked."""
    return UNDELIVERED_TOKENS + int(seconds * HIDDEN_TOKENS_PER_SECOND)


def text_bytes(value: Any) -> int:
    """The size of all the strings in a value."""
    if type(value) is str:
        return len(value) if value.isascii() else len(value.encode(errors="replace"))
    if type(value) is dict:
        total = 0
        for name, inner in value.items():
            if name not in ("type", "role", "signature"):
                total += text_bytes(inner)
        return total
    if type(value) is list:
        return sum(map(text_bytes, value))
    return 0
