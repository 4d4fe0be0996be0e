"""Passes a streamed reply on as it comes, and settles its send."""

from msgspec.structs import replace

from shutgate.gate.model_call import ModelCall
from shutgate.gate.settlement import CALLER_LEFT, Ending
from shutgate.llm import errors
from shutgate.llm.estimates import Progress
from shutgate.transport.events import Event, EventParser, EventTooLarge
from shutgate.transport.exchange import Broken, Exchange, MakeRoom

ENDED_EARLY = "stream_ended_early"
_ENDED_EARLY_ERROR = errors.error_body(502, ENDED_EARLY, "The provider's stream ended before the reply was finished.")


class Stream:
    """Read it until it gives nothing, and close it whatever happens."""

    def __init__(self, send: ModelCall, exchange: Exchange, make_room: MakeRoom | None = None) -> None:
        self._send = send
        self._exchange = exchange
        self._make_room = make_room
        self._parser = EventParser()
        self.meter = send.plan.stream_meter()
        self._secrets = send.plan.secrets
        self._closed = False
        self._input_is_known = False

    async def read(self) -> bytes:
        """The next whole events. The send is settled before the last of them is given."""
        meter = self.meter
        while not self._closed:
            reported = None if self._input_is_known else meter.reported_so_far()
            if reported and not meter.whole:  # The event that reported the input has been passed on by now.
                self._input_is_known = True
                await self._send.shrink(reported)
            events, ended = await self._next_events()
            passed = b"".join([event.raw for event in events if meter.passes(event)])
            if ended or meter.over:
                await self.close(ENDED_EARLY)
                if not (meter.whole or meter.failed):
                    passed += meter.error_event(_ENDED_EARLY_ERROR)
            if passed:
                return self._secrets.redact(passed, is_answer=not meter.failed)
        return b""

    async def close(self, why: str = CALLER_LEFT) -> None:
        """`why` is the error to record if the reply is unfinished."""
        meter = self.meter
        self._closed = True
        self._exchange.close(nearly_over=meter.over)
        await self._send.settle(self._ending(why))

    def _ending(self, why: str) -> Ending:
        meter = self.meter
        ending = Ending(meter.tokens(), served_by=meter.served_by, items=meter.items)
        reported = meter.reported_so_far()
        progress = Progress(meter.estimate_output(self._send.seconds_since_sent), reported)
        if meter.failed:
            has_begun = reported is not None or meter.output_bytes > 0
            is_free = not has_begun and errors.declines_stream(meter.error)
            return replace(ending, error="stream_error", free=is_free, progress=progress)
        if not meter.whole:
            return replace(ending, error=why, progress=progress)
        # A caller may leave between the last word and the usage. Usage that never comes is assumed to be the worst.
        return replace(ending, progress=progress) if why == CALLER_LEFT else ending

    async def _next_events(self) -> tuple[list[Event], bool]:
        """The events that the provider's next bytes complete, and whether its stream has ended."""
        if self._make_room:
            await self._make_room(self._parser.unfinished_bytes)
        try:
            chunk = await self._exchange.read()
            if chunk:
                return self._parser.feed(chunk), False
            # Some servers leave out the blank line after their last event.
            return [event for event in self._parser.feed(b"\n\n") if _is_complete(event)], True
        except (Broken, EventTooLarge):
            return [], True


def _is_complete(event: Event) -> bool:
    return event.data is not None and (event.data == b"[DONE]" or type(errors.read(event.data)) is dict)
