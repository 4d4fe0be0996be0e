"""Sets aside the worst case of all of a job's calls before the first is made, or refuses the job."""

import os
from collections.abc import Callable

from shutgate.gate.context import RunContext
from shutgate.gate.decide_model import ModelOutcome, decide_model
from shutgate.gate.decision_point import DecisionPoint
from shutgate.gate.model_authorization import authorize_model_call
from shutgate.gate.model_request import Cost, PreparedModelCall, ReservedCalls, RouteRequest, prepare_model_call
from shutgate.gate.send_records import DecidedModelCall
from shutgate.llm import pricing
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.decision import Decision, deny
from shutgate.state import holds
from shutgate.state.ledger import leases
from shutgate.state.ledger.book import Hold, read_hold
from shutgate.store import Transaction

DEFAULT_TTL_SECONDS = 3600
MAX_TTL_SECONDS = 7 * 86400
_MAX_COUNT = 10**9
_MAX_NANOUSD = 10**17


class BudgetReservation:
    """`authorize` it, and its run's calls of the route draw on it until it is released."""

    def __init__(
        self,
        decision_point: DecisionPoint,
        context: RunContext,
        route: str,
        calls: int,
        *,
        max_input_tokens: int = 0,
        known_cost: Cost | Decision | None = None,
        ttl_seconds: int | None = DEFAULT_TTL_SECONDS,
        id: str | None = None,
        outlives_process: bool = False,
        problem: str | None = None,
        on_standby: bool = False,
    ) -> None:
        """If the requests are known, give their `known_cost`, or why they are refused. Two jobs never share an `id`.

        `on_standby` reserves on the route's standby, as if the route had failed.
        """
        problem = problem or _range_problem("calls", calls, 1 if known_cost is None else 0, _MAX_COUNT)
        problem = problem or _range_problem("max_input_tokens", max_input_tokens, 0, _MAX_COUNT)
        if ttl_seconds is not None:
            problem = problem or _range_problem("ttl", ttl_seconds, 1, MAX_TTL_SECONDS)
        self.id = id or f"res_{os.urandom(12).hex()}"
        self.ends = decision_point.store.now() + ttl_seconds if ttl_seconds and not problem else None
        self.nanousd = 0  # the worst case, once it has been worked out
        self.hold: Hold | None = None
        self._decision_point = decision_point
        self._max_input_tokens = max_input_tokens
        self._known_cost = known_cost
        self._job = ReservedCalls(calls, self.ends, None if outlives_process else leases.this_process())
        self._request = RouteRequest(
            context=context,
            id=self.id,
            asked=route,
            price=self._price,
            problem=problem,
            job=self._job,
            standby_reason="server_error" if on_standby else None,
        )

    async def authorize(self, blocking: bool) -> ModelOutcome:
        """With `blocking`, this never suspends."""
        decided = await authorize_model_call(self._decision_point, self._request, blocking, self._undo)
        self.hold = decided.outcome.hold
        if self.hold and self._job.process:
            leases.keep(self._decision_point.store, self.hold)
        return decided.outcome

    def rehearse(self, after: "BudgetReservation | None" = None) -> ModelOutcome:
        """What `authorize` would decide, perhaps once another reservation is made. Nothing is recorded or held."""
        prepared = [each._prepare() for each in (after, self) if each]
        return self._decision_point.store.rehearse(lambda tx: [decide_model(tx, each) for each in prepared][-1])

    async def release(self, blocking: bool) -> None:
        leases.drop(self.id)
        hold = self.hold
        if hold:
            await self._decision_point.anote(lambda tx: holds.release(tx, hold, "released"), blocking)

    def _prepare(self) -> PreparedModelCall:
        point = self._decision_point
        return prepare_model_call(self._request, point.current_policy(), point.redactor.key, point.store.now())

    def _price(self, policy: CompiledPolicy, route: str, counts_spend: bool, now: float) -> Cost | Decision:
        cost = self._known_cost
        if cost is None:
            one_call = pricing.plan_unseen(policy, route, self._max_input_tokens, counts_spend, now)
            cost = one_call if isinstance(one_call, Decision) else Cost((one_call.worst_nanousd or 0) * self._job.calls)
        if isinstance(cost, Decision):
            return cost
        self.nanousd = cost.worst_nanousd or 0
        if self.nanousd > _MAX_NANOUSD:
            return deny("cost_unbounded", "These calls could cost more than any balance holds.")
        return cost

    def _undo(self, decided: DecidedModelCall) -> None:
        hold = decided.outcome.hold
        if hold:
            self._decision_point.note(lambda tx: holds.release(tx, hold, "released"))


def release_for(agent: str, reservation_id: str) -> Callable[[Transaction], Hold | None]:
    """The work that ends one of this agent's reservations, made in any process."""

    def release(tx: Transaction) -> Hold | None:
        rows = tx.rows("SELECT body FROM holds WHERE id = ?", (reservation_id,))
        hold = read_hold(rows[0][0]) if rows else None
        if hold and hold.run_key and hold.process is None and hold.header.agent == agent:
            return holds.release(tx, hold, "released")
        return None

    return release


def _range_problem(name: str, value: object, least: int, most: int) -> str | None:
    if type(value) is int and least <= value <= most:
        return None
    return f"`{name}` must be a whole number from {least} to {most}."
