"""One attempt at a model call, as the code that sends it sees it."""

import os
import threading
import time
from functools import partial

from msgspec.structs import replace

from shutgate.gate.context import RunContext
from shutgate.gate.decision_point import DecisionPoint
from shutgate.gate.model_authorization import authorize_model_call
from shutgate.gate.model_request import BatchLine, Cost, RouteRequest, StandbyReason
from shutgate.gate.send_records import DecidedModelCall
from shutgate.gate.settlement import CALLER_LEFT, UNSENT, Ending, SendCost, cost_of, settle_send, shrink_hold
from shutgate.llm import pricing
from shutgate.llm.errors import REQUEST_FAULTS
from shutgate.llm.estimates import remaining_worst_nanousd
from shutgate.llm.prices import TokenCounts
from shutgate.llm.pricing import PricedRequest
from shutgate.llm.requests import ModelRequest
from shutgate.llm.stored_items import referenced_ids
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.decision import Decision
from shutgate.state import item_sizes
from shutgate.state.ledger import leases
from shutgate.state.limits.check import Reserved, give_back
from shutgate.store import StoreError

_LEAST_WORTH_FREEING_NANOUSD = 10**7  # a cent; freeing it takes a transaction


class ModelCall:
    """`authorize` it; if that allows, send exactly `plan`; then `settle` it, whatever happens.

    With `blocking`, its coroutines never suspend, so one path serves callers with and without an event loop.
    """

    decided: DecidedModelCall  # set by `authorize`

    def __init__(
        self,
        decision_point: DecisionPoint,
        context: RunContext,
        request: ModelRequest,
        blocking: bool = False,
        problem: str | None = None,
        batch_line: BatchLine | None = None,
        large: bool = False,
    ) -> None:
        """`problem` has it denied as `invalid_request`.

        A `large` request is priced on another thread, so that it does not hold up the event loop.
        """
        self.decision_point = decision_point
        self.context = context
        self.request = request
        self.blocking = blocking
        self.id = f"send_{os.urandom(10).hex()}"
        self.attempt = 1
        self.standby_reason: StandbyReason | None = None  # set if this attempt goes to the standby
        self.ending: Ending | None = None  # known once it is settled
        self.cost: SendCost | None = None  # known once it is settled, if the route has a price
        self.spent = False  # whether this attempt or an earlier one may have been billed
        self._following: ModelCall | None = None  # the attempt on the standby, if there is one
        self._problem = problem
        self._batch_line = batch_line
        self._large = large
        self._allowed_at = 0.0
        self._shrunk_to: int | None = None
        self._releasable: list[Reserved] = []  # what this attempt and an earlier one give back if the call fails
        self._settled = threading.Lock()  # taken, and never released, by whoever settles the call

    @property
    def decision(self) -> Decision:
        return self.decided.outcome.decision

    @property
    def name(self) -> str:
        """The route that was used, as the log has it."""
        return self.decided.name

    @property
    def plan(self) -> PricedRequest:
        return self.decided.priced

    @property
    def lacks_money(self) -> bool:
        return self.decided.outcome.lacks_money

    @property
    def seconds_since_sent(self) -> float:
        return time.monotonic() - self._allowed_at

    async def authorize(self) -> None:
        store = self.decision_point.store
        # A batch's line must cost what its plan said, and the plan is made from the policy alone.
        item_ids = set() if self._batch_line else referenced_ids(self.request.body)
        reads_remote_store = bool(item_ids) and store.is_remote
        request = RouteRequest(
            context=self.context,
            id=self.id,
            asked=self.request.route,
            # A method of this object would make a cycle, which keeps the body in memory until the next collection.
            price=partial(_price, self.decision_point, self.request, item_ids),
            problem=self._problem,
            standby_reason=self.standby_reason,
            attempt=self.attempt,
            batch_line=self._batch_line,
            large=self._large or reads_remote_store,
        )
        api = self.request.api.name
        self.decided = await authorize_model_call(self.decision_point, request, self.blocking, self._undo, api)
        self._allowed_at = time.monotonic()
        outcome = self.decided.outcome
        self._releasable += [each for each in outcome.reserved if each.release_on_error and each.measure != "usd"]
        if outcome.hold:
            leases.keep(store, outcome.hold, owner=self)
        elif outcome.decision.outcome != "allow" and self._releasable:  # the standby of a failed attempt is refused
            await self.decision_point.anote(partial(give_back, reserved=self._releasable), self.blocking)

    async def shrink(self, reported: TokenCounts) -> None:
        """Frees what the send can no longer cost, now that the provider has reported its input."""
        decided, worst = self.decided, remaining_worst_nanousd(self.plan, reported)
        hold = decided.outcome.hold
        if hold is None or worst is None or self._shrunk_to is not None or self._settled.locked():
            return
        if hold.amount - worst >= _LEAST_WORTH_FREEING_NANOUSD:
            self._shrunk_to = worst
            await self.decision_point.anote(partial(shrink_hold, call=decided, nanousd=worst), self.blocking)

    async def settle(self, ending: Ending, is_last_attempt: bool = True) -> None:
        """Only the first call counts. If the result cannot be recorded, the hold lapses and is charged in full."""
        decided = self.decided
        if decided.receipt is None or not self._settled.acquire(blocking=False):
            return
        leases.drop(self.id)
        self.ending, self.cost = ending, cost_of(decided, ending, self.seconds_since_sent, self._shrunk_to)
        self.spent = self.spent or not ending.free
        # A call that was abandoned may yet have been answered.
        has_failed = is_last_attempt and ending.error not in (None, CALLER_LEFT)
        work = partial(
            settle_send,
            call=decided,
            ending=ending,
            cost=self.cost,
            released=self._releasable if has_failed else (),
            was_shrunk=self._shrunk_to is not None,
            item_tokens=self._item_tokens(ending) if decided.outcome.hold else None,
        )
        await self.decision_point.anote(work, self.blocking)

    def is_retried_after(self, ending: Ending, fallback: StandbyReason | None) -> bool:
        """Whether another attempt may follow: on the standby, or by a batch that sends its line again."""
        if fallback and self.decided.has_standby:
            return True
        is_unbilled = ending.free and not self.spent
        return self._batch_line is not None and is_unbilled and ending.http_status not in REQUEST_FAULTS

    def standby(self, reason: StandbyReason | None = None) -> "ModelCall | None":
        """The attempt to make after this one was denied, or failed for `reason`. None means a hard stop."""
        reason = reason or self.decided.outcome.standby_reason
        if reason is None or not self.decided.has_standby:
            return None
        line = self._batch_line and replace(self._batch_line, was_billed=self.spent)
        following = ModelCall(
            self.decision_point, self.context, self.request, self.blocking, batch_line=line, large=self._large
        )
        following.standby_reason, following.spent = reason, self.spent
        following.attempt = self.attempt + 1 if self.decision.outcome == "allow" else self.attempt
        if line is None or self.spent:  # or the batch may send the line again, as the same call
            following._releasable = list(self._releasable)
        self._following = following
        return following

    def attempts(self) -> list["ModelCall"]:
        """This attempt and the one on the standby, as far as they were sent and have been settled."""
        return [each for each in (self, self._following) if each and each.ending]

    def _item_tokens(self, ending: Ending) -> dict[bytes, int]:
        sizes: dict[bytes, int] = {}
        for item in ending.items:
            tokens = item.most_tokens(ending.tokens.output if ending.tokens else None)
            if tokens is not None:
                key = _item_key(self.decision_point, self.plan.route.provider, item.id)
                sizes[key] = max(tokens, sizes.get(key, 0))
        return sizes

    def _undo(self, decided: DecidedModelCall) -> None:
        self.decision_point.note(partial(settle_send, call=decided, ending=UNSENT, cost=SendCost(0)))


def _price(
    decision_point: DecisionPoint,
    request: ModelRequest,
    item_ids: set[str],
    policy: CompiledPolicy,
    route: str,
    counts_spend: bool,
    now: float,
) -> Cost | Decision:
    if item_ids:
        provider = policy.rules.routes[route].provider
        ids_by_key = {_item_key(decision_point, provider, item_id): item_id for item_id in item_ids}
        try:
            found = item_sizes.find(decision_point.store, list(ids_by_key))
        except StoreError as error:
            return decision_point.unavailable(error)
        request = replace(request, item_tokens={ids_by_key[key]: tokens for key, tokens in found.items()})
    priced = pricing.plan(policy, route, request, counts_spend, now)
    return priced if isinstance(priced, Decision) else Cost(priced.worst_nanousd, priced)


def _item_key(decision_point: DecisionPoint, provider: str, item_id: str) -> bytes:
    return decision_point.redactor.key(f"item {provider} {item_id}".encode(errors="backslashreplace"))
