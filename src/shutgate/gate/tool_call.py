"""A tool call that has been decided, and the transaction that decides and records it."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from shutgate.alerts.spikes import Spikes
from shutgate.audit.redaction import Redactor
from shutgate.gate.active_policy import ActivePolicy
from shutgate.gate.approval_check import Permission
from shutgate.gate.checks import could_not_judge
from shutgate.gate.context import RunContext
from shutgate.gate.decide_tool import ToolOutcome, decide_tool
from shutgate.gate.recording import alert_changed, count_denial, record_decision
from shutgate.gate.tool_request import Findings, PreparedCall, ToolRequest, prepare_call
from shutgate.policy.decision import Decision
from shutgate.policy.grants import GrantMatch
from shutgate.policy.lock import UNCOMPARED
from shutgate.policy.matching import BEST_FIRST
from shutgate.policy.values import Arguments
from shutgate.state.open_calls import OpenCall
from shutgate.store import Receipt, Store, Transaction

_MAX_LOGGED_PARTS = 32


class LoggedCall(Struct, frozen=True):
    """A call as the log may keep it."""

    name: str
    args: dict[str, Any]


class ToolCall(Struct, frozen=True):
    """Run the tool with `args`, and only if `decision.outcome` is `allow`."""

    prepared: PreparedCall
    name: str  # the tool, as the log has it
    outcome: ToolOutcome
    receipt: Receipt | None = None  # of the decision's record; None if that could not be committed

    @property
    def decision(self) -> Decision:
        return self.outcome.decision

    @property
    def resumed(self) -> bool:
        return self.outcome.resumed

    @property
    def tool(self) -> str:
        return self.prepared.request.tool

    @property
    def args(self) -> dict[str, Any]:
        """The copy of the arguments that was judged, in the caller's own types."""
        return self.prepared.request.args

    @property
    def plain(self) -> Arguments:
        """The same copy as JSON values."""
        return self.prepared.request.plain

    @property
    def context(self) -> RunContext:
        return self.prepared.request.context

    @property
    def active_policy(self) -> ActivePolicy:
        return self.prepared.active_policy

    @property
    def asks_user(self) -> bool:
        """Whether the call waits for an approval that the end user may give."""
        if self.decision.outcome != "approval_required":
            return False
        for findings in self.prepared.all_findings:
            satisfied = [each for each in findings.candidates if each.match.decision.outcome != "deny"]
            applying = [each for each in findings.labels if each.match.name in self.outcome.labels]
            if not Permission.of(findings, satisfied, applying).released_by_user():
                return False
        return True

    def open_call(self) -> OpenCall:
        """For a call that proceeds: what is needed to record its result."""
        assert self.receipt is not None
        prepared, outcome = self.prepared, self.outcome
        return OpenCall(
            prepared.header,
            self.name,
            self.receipt.seq,
            prepared.marks,
            outcome.reserved,
            outcome.used_approval,
            outcome.ticket,
            prepared.result_sources,
            prepared.labels.keys,
        )


def prepare_for_commit(
    request: ToolRequest, active_policy: ActivePolicy, redactor: Redactor, store: Store, now: float
) -> tuple[PreparedCall, LoggedCall]:
    prepared = prepare_call(request, active_policy, redactor.key, store.read, now)
    best = _best_match(prepared.findings)
    name = request.tool if best else redactor.name(request.tool, active_policy.policy)
    try:
        kept = _logged_arguments(prepared, best, redactor)
        # An edit that has not been accepted must not make the log keep more.
        if prepared.accepted and kept != _logged_arguments(prepared, _best_match(prepared.accepted), redactor):
            kept = _logged_arguments(prepared, None, redactor)
        return prepared, LoggedCall(name, kept)
    except Exception as error:  # an error must end in a recorded refusal
        return replace(prepared, invalid=could_not_judge(error)), LoggedCall(name, {})


def _best_match(findings: Findings | None) -> GrantMatch | None:
    matches = findings.match.matches if findings else []
    if len(matches) == 1:
        return matches[0]
    return min(matches, key=lambda match: BEST_FIRST.index(match.decision.outcome), default=None)


def _logged_arguments(prepared: PreparedCall, match: GrantMatch | None, redactor: Redactor) -> dict[str, Any]:
    query = prepared.query
    kept = redactor.arguments(query.args, match)
    if query.more_args:
        kept["(parts)"] = [redactor.arguments(args, match) for args in query.more_args[:_MAX_LOGGED_PARTS]]
    return kept


def commit_tool_call(prepared: PreparedCall, logged: LoggedCall, spikes: Spikes, tx: Transaction) -> ToolCall:
    """Decides a call and records the decision. Neither happens without the other."""
    active_policy = prepared.active_policy
    if not active_policy.announced:
        active_policy.announce(tx)
    outcome = decide_tool(tx, prepared)
    record = prepared.header.record("decision", tool=logged.name, args=logged.args)
    record.data = _notes(outcome) or None
    receipt = record_decision(tx, record, outcome.decision)
    if outcome.decision.outcome == "deny":
        count_denial(tx, spikes, active_policy, record)
    fingerprint = prepared.query.fingerprint
    if outcome.decision.reason == "tool_changed" and fingerprint and fingerprint != UNCOMPARED:
        alert_changed(tx, active_policy, prepared.query.tool, fingerprint)
    return ToolCall(prepared, logged.name, outcome, receipt)


def _notes(outcome: ToolOutcome) -> dict[str, Any]:
    """The fields that only some decisions' records have."""
    notes: dict[str, Any] = {}
    if outcome.labels:
        notes["labels"] = sorted(outcome.labels)
    if outcome.had_ticket:
        notes["counted_earlier"] = True
    if outcome.proceeds and outcome.decision.outcome != "allow":
        notes["asked_in_client"] = True
    return notes
