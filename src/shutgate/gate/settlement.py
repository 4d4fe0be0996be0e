"""Replaces the money that was set aside for a send with what it cost, and records how the send ended."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from shutgate.audit.records import append
from shutgate.gate.decide_model import Draw
from shutgate.gate.model_request import StandbyReason
from shutgate.gate.send_records import DecidedModelCall, alert_hourly, destination
from shutgate.gate.spend_warnings import warn_of_filling_limits
from shutgate.llm.estimates import Progress, assumed_nanousd
from shutgate.llm.prices import TokenCounts
from shutgate.llm.stored_items import OutputItem
from shutgate.llm.stream_meter import unseen_output
from shutgate.state import assumed_charges, holds, item_sizes
from shutgate.state.ledger import accounts, batch_lines
from shutgate.state.ledger.book import Hold, Ledger
from shutgate.state.ledger.money import dollars, usd
from shutgate.state.ledger.traffic import NO_CONNECTION
from shutgate.state.limits.check import Reserved, amend, give_back, with_amount
from shutgate.store import Transaction

OUT_OF_CREDIT: StandbyReason = "out_of_credit"
CALLER_LEFT = "caller_left"


class Ending(Struct, frozen=True):
    """How a send ended."""

    tokens: TokenCounts | None = None  # what the provider says that the whole reply used
    error: str | None = None  # a code, never a message
    free: bool = False  # it never left, or the provider declined it
    http_status: int | None = None
    cause: str | None = None  # the mistake in the set-up for which no connection was made
    progress: Progress | None = None  # set if the provider's work is known to have stopped early
    served_by: str | None = None  # the provider that an aggregator says it passed the request to
    items: Sequence[OutputItem] = ()  # the parts of the reply that a later request may give by id


UNSENT = Ending(error=NO_CONNECTION, free=True)


class SendCost(Struct, frozen=True):
    nanousd: int
    is_assumed: bool = False


def cost_of(
    call: DecidedModelCall, ending: Ending, seconds_since_sent: float, shrunk_to: int | None = None
) -> SendCost | None:
    """None if the route has no price."""
    if ending.free:
        return SendCost(0)
    priced, progress = call.priced, ending.progress
    if priced.price_schedule and ending.tokens:
        return SendCost(priced.price_schedule.cost_nanousd(ending.tokens))
    if progress is None and priced.worst_nanousd is None:  # it is not metered, so nothing was reserved
        progress = Progress(priced.outgoing.output_tokens or unseen_output(seconds_since_sent))
    assumed = assumed_nanousd(priced, progress)
    if assumed is None:
        return None
    if ending.progress is None and shrunk_to is not None:
        assumed = shrunk_to
    return SendCost(assumed, is_assumed=assumed > 0)


def shrink_hold(tx: Transaction, call: DecidedModelCall, nanousd: int) -> None:
    """Frees the part of a send's worst case that it can no longer cost. It is done at most once for a send."""
    assert call.outcome.hold is not None
    hold = tx.draft(Ledger).stored(call.outcome.hold)
    if hold is None:
        return
    tx.draft(Ledger).resize(hold, nanousd - hold.amount)
    _return_to_reservation(tx, call.outcome.draw, nanousd)
    amend(tx, [(each, usd(nanousd)) for each in call.outcome.reserved if each.measure == "usd"])


def settle_send(
    tx: Transaction,
    call: DecidedModelCall,
    ending: Ending,
    cost: SendCost | None,
    released: Sequence[Reserved] = (),
    was_shrunk: bool = False,
    item_tokens: Mapping[bytes, int] | None = None,
) -> None:
    """`released` is what the call gives back to limits because it failed. `item_tokens` sizes the reply's parts."""
    if was_shrunk:
        call = _as_now_held(tx, call)
    request, hold = call.prepared.request, call.outcome.hold
    if hold and not tx.draft(Ledger).remove(hold):
        _settle_lapsed(tx, call, ending, cost)
    else:
        _append_result(tx, call, ending, cost)
        if cost:
            _charge(tx, call, ending, cost)
    if hold and cost and cost.nanousd > hold.amount:
        over = f"cost {dollars(cost.nanousd)}, more than the {dollars(hold.amount)} reserved for it"
        alert_hourly(tx, call, "cost_overrun", f"A call of `{call.name}` {over}. Check the route's caps and fields.")
    if released:
        give_back(tx, released)
    if item_tokens:
        item_sizes.remember(tx, item_tokens)
    if request.batch_line and ending.free and not request.batch_line.was_billed:
        batch_lines.unmark(tx, [request.batch_line.key])
    if ending.error == OUT_OF_CREDIT:
        provider = call.priced.route.provider
        fix = f"Top it up, then correct the balance with `shutgate credit {provider} USD --set`."
        alert_hourly(tx, call, OUT_OF_CREDIT, f"`{provider}` says that the account is out of credit. {fix}")


def _as_now_held(tx: Transaction, call: DecidedModelCall) -> DecidedModelCall:
    """Only the store knows whether `shrink_hold` was committed."""
    outcome = call.outcome
    hold = tx.draft(Ledger).stored(outcome.hold) if outcome.hold else None
    if hold is None:
        return call
    draw = outcome.draw and replace(outcome.draw, nanousd=min(outcome.draw.nanousd, hold.amount))
    reserved = with_amount([each for each in outcome.reserved if each.measure == "usd"], usd(hold.amount))
    return replace(call, outcome=replace(outcome, hold=hold, draw=draw, reserved=reserved))


def _charge(tx: Transaction, call: DecidedModelCall, ending: Ending, cost: SendCost) -> None:
    prepared, hold = call.prepared, call.outcome.hold
    if hold and hold.prepaid and cost.nanousd:
        accounts.charge(tx, prepared.active_policy.alerter, hold.provider, cost.nanousd)
    _return_to_reservation(tx, call.outcome.draw, cost.nanousd)
    spend_counters = [each for each in call.outcome.reserved if each.measure == "usd"]
    amend(tx, [(each, usd(cost.nanousd)) for each in spend_counters])
    if spend_counters and cost.nanousd:
        warn_of_filling_limits(tx, call)
    if cost.is_assumed:
        unmetered = Hold(prepared.request.id, prepared.header, call.name, call.priced.route.provider, False, 0, None)
        assumed_charges.remember(tx, hold or unmetered, cost.nanousd, ending.error or "no_usage")


def _settle_lapsed(tx: Transaction, call: DecidedModelCall, ending: Ending, cost: SendCost | None) -> None:
    """The hold was charged in full, as assumed, when it lapsed. A cost that is now known corrects that."""
    _append_result(tx, call, ending, SendCost(0))
    if cost and not cost.is_assumed:
        alerter = call.prepared.active_policy.alerter
        with suppress(assumed_charges.NoSuchCharge):
            assumed_charges.correct(tx, alerter, call.prepared.request.id, cost.nanousd, by="A late report")


def _return_to_reservation(tx: Transaction, draw: Draw | None, needed_nanousd: int) -> None:
    if draw is None or draw.nanousd <= needed_nanousd:
        return
    reservation = holds.current(tx, draw.reservation)
    if reservation:
        holds.resize(tx, reservation, draw.nanousd - needed_nanousd)


def _append_result(tx: Transaction, call: DecidedModelCall, ending: Ending, cost: SendCost | None) -> None:
    data: dict[str, Any] = {"send_id": call.prepared.request.id, "provider": call.priced.route.provider}
    if ending.error == NO_CONNECTION or ending.served_by:  # `exposure` joins these to their sends by these fields
        data = destination(call)
    known = {
        "usage": ending.tokens,
        "http_status": ending.http_status,
        "error": ending.error,
        "cause": ending.cause,
        "served_by": ending.served_by,
    }
    data |= {name: value for name, value in known.items() if value is not None}
    if cost:
        data["cost_usd"] = usd(cost.nanousd)
        data["charge"] = "assumed" if cost.is_assumed else "reported"
    assert call.receipt is not None
    status = "error" if ending.error else "ok"
    append(tx, call.prepared.header.record("result", route=call.name, call=call.receipt.seq, status=status, data=data))
