"""The records of a model call: its decision, and the send or the reservation that follows."""

from typing import Any

from msgspec import Struct

from shutgate.alerts.spikes import Spikes
from shutgate.audit.records import append
from shutgate.gate.decide_model import ModelOutcome, decide_model
from shutgate.gate.model_request import Cost, PreparedModelCall
from shutgate.gate.recording import count_denial, record_decision
from shutgate.llm.pricing import PricedRequest, host_of
from shutgate.state.ledger.money import usd
from shutgate.store import Receipt, Transaction, facts
from shutgate.text import format_time


class DecidedModelCall(Struct, frozen=True):
    prepared: PreparedModelCall
    name: str  # the route, as the log has it
    outcome: ModelOutcome
    receipt: Receipt | None = None  # of the `send` or `reserve` record, if the call was allowed

    @property
    def priced(self) -> PricedRequest:
        """What an allowed send is to send."""
        cost = self.prepared.cost
        assert isinstance(cost, Cost) and cost.priced is not None
        return cost.priced

    @property
    def has_standby(self) -> bool:
        """Whether a standby may follow this attempt. A standby's own standby is not followed."""
        prepared, request = self.prepared, self.prepared.request
        if prepared.cost is None or request.standby_reason or request.job:
            return False
        if request.batch_line and request.batch_line.standby is None:
            return False
        return prepared.active_policy.policy.rules.routes[request.asked].standby is not None


def commit_model_call(
    tx: Transaction, prepared: PreparedModelCall, name: str, api: str | None, spikes: Spikes, may_wait: bool
) -> DecidedModelCall:
    """Decides a send or a reservation, and records it. Neither happens without the other.

    A call that is to wait for money has not been decided yet, so nothing is recorded of it.
    """
    active_policy = prepared.active_policy
    if not active_policy.announced:
        active_policy.announce(tx)
    outcome = decide_model(tx, prepared)
    if may_wait and outcome.would_fit:
        return DecidedModelCall(prepared, name, outcome)
    record = prepared.header.record("decision", route=name)
    call = DecidedModelCall(prepared, name, outcome)
    goes_to_standby = outcome.decision.outcome == "deny" and outcome.standby_reason is not None and call.has_standby
    if goes_to_standby:
        record.data = {**(record.data or {}), "to_standby": True}
    record_decision(tx, record, outcome.decision)
    if outcome.decision.outcome == "allow":
        receipt = _record_reservation(tx, call) if prepared.request.job else _record_send(tx, call, api)
        return DecidedModelCall(prepared, name, outcome, receipt)
    is_optional = prepared.request.job and prepared.request.standby_reason  # a batch goes on without its standby
    if not (goes_to_standby or is_optional):
        count_denial(tx, spikes, active_policy, record)
    return call


def _record_send(tx: Transaction, call: DecidedModelCall, api: str | None) -> Receipt:
    request = call.prepared.request
    data = destination(call) | {"api": api, "attempt": request.attempt}
    if call.outcome.hold:
        data["reserved_usd"] = usd(call.outcome.hold.amount)
    if request.batch_line:
        data["batch_line"] = request.batch_line.key.hex()
    receipt = append(tx, call.prepared.header.record("send", route=call.name, data=data))
    if request.standby_reason:
        message = f"Calls of `{request.asked}` are going to its standby `{call.name}` ({request.standby_reason})."
        alert_hourly(tx, call, "standby_used", message)
    return receipt


def _record_reservation(tx: Transaction, call: DecidedModelCall) -> Receipt:
    job, hold = call.prepared.request.job, call.outcome.hold
    assert job is not None and hold is not None
    data = {
        "reservation": hold.id,
        "provider": hold.provider,
        "calls": job.calls,
        "reserved_usd": usd(hold.amount),
        "until": job.ends and format_time(job.ends),
    }
    return append(tx, call.prepared.header.record("reserve", route=call.name, data=data))


def destination(call: DecidedModelCall) -> dict[str, Any]:
    request, priced = call.prepared.request, call.priced
    route, provider = priced.route, priced.provider
    data: dict[str, Any] = {
        "send_id": request.id,
        "provider": route.provider,
        "host": host_of(provider.base_url),
        "secret": provider.secret and provider.secret.reference,
        "model": route.model,
    }
    if call.outcome.labels:
        data["labels"] = call.outcome.labels
    if request.standby_reason:
        data["standby_for"], data["standby_reason"] = request.asked, request.standby_reason
    return data


def alert_hourly(tx: Transaction, call: DecidedModelCall, kind: str, message: str) -> None:
    """Raises each kind of alert at most once an hour for a route."""
    hour = str(int(tx.now // 3600))
    if facts.swap(tx, f"{kind} {call.name}", hour) != hour:
        alerter, provider = call.prepared.active_policy.alerter, call.priced.route.provider
        alerter.emit(tx, kind, message, "/providers", route=call.name, provider=provider)
