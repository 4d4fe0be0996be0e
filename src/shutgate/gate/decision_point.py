"""Holds the policy in force and the store, and takes each call through them. Every front door comes here."""

import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Unpack

from shutgate.alerts import warn
from shutgate.alerts.spikes import Spikes
from shutgate.audit.records import append
from shutgate.audit.redaction import Redactor
from shutgate.gate.acceptance import AcceptanceCheck
from shutgate.gate.active_policy import ActivePolicy
from shutgate.gate.context import RunContext
from shutgate.gate.decide_tool import ToolOutcome
from shutgate.gate.handover import Handover
from shutgate.gate.maintenance import Maintenance
from shutgate.gate.recording import DecisionEvent, alert_changed
from shutgate.gate.reloader import PolicyReloader
from shutgate.gate.run_memory import run_start, unknown_label
from shutgate.gate.tool_call import LoggedCall, ToolCall, commit_tool_call, prepare_for_commit
from shutgate.gate.tool_request import CallOptions, PreparedCall, ToolRequest, call_key, is_large, read_request
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.decision import Decision, Refusal, deny
from shutgate.policy.source import Source
from shutgate.state import approvals, open_calls, resumptions
from shutgate.state.open_calls import CallResult, OpenCall
from shutgate.store import StoreError, Transaction
from shutgate.store.creation import reserved_location
from shutgate.store.replacement import open_unless_replaced

_POLL_SECONDS = 0.1
_WARN_EVERY_SECONDS = 10.0

Work = Callable[[Transaction], object]


class DecisionPoint:
    """A method whose name starts with `a` does what its twin does, without holding up the event loop."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        store: str | os.PathLike[str] | None = None,
        acceptance: AcceptanceCheck | None = None,
    ) -> None:
        """Raises PolicyError or StoreError: a gate that could not work does not start.

        With `acceptance`, an edit that permits more has no effect until it is accepted, and a new store is made in
        the state folder.
        """
        source = Source.read(path)
        with reserved_location(source.path, store, acceptance.state_folder() if acceptance else None) as location:
            policy = CompiledPolicy(source, store=location)
            self.store = open_unless_replaced(location, source.path, store)
        try:
            self.redactor = Redactor(self.store.digest_key)
            self.reloader = PolicyReloader(policy, self.redactor, self.store, acceptance)
            self.store.write(self.reloader.active_policy.announce)
            self._maintenance = Maintenance(self.reloader, self.store)
        except BaseException:
            self.store.close()
            raise
        self.observers: list[Callable[[DecisionEvent], None]] = []
        self.spikes = Spikes()
        self._warned = -_WARN_EVERY_SECONDS
        self.close = weakref.finalize(self, self._maintenance.stop)

    def current_policy(self) -> ActivePolicy:
        if time.monotonic() > self.reloader.trusted_until:
            self._maintenance.start()  # again, after a fork
            self.reloader.catch_up()
        return self.reloader.active_policy

    async def acurrent_policy(self) -> ActivePolicy:
        if time.monotonic() > self.reloader.trusted_until:
            import asyncio

            return await asyncio.to_thread(self.current_policy)
        return self.reloader.active_policy

    def offers(self, context: RunContext, tool: str) -> bool:
        """Whether the tool belongs in the run's list. Its calls are checked all the same."""
        return self.current_policy().offers(context, tool, self.store.now())

    def authorize(
        self, context: RunContext, tool: str, args: object = None, **options: Unpack[CallOptions]
    ) -> ToolCall:
        """Decides and records a call. An allow has used up its limits and its approval."""
        request = read_request(context, tool, args, options)
        call = self._decide(request)
        deadline = time.monotonic() + context.wait_seconds
        while _is_waiting(call, deadline):
            time.sleep(_pause_seconds(deadline))
            state = self._approval_state(call)
            if state == "expired":
                break
            if state != "pending":
                call = self._decide(request)
        return call

    async def aauthorize(
        self, context: RunContext, tool: str, args: object = None, **options: Unpack[CallOptions]
    ) -> ToolCall:
        import asyncio

        in_thread = is_large(args)  # copying and judging it would hold up the event loop
        if in_thread:
            request = await asyncio.to_thread(read_request, context, tool, args, options)
        else:
            request = read_request(context, tool, args, options)
        call = await self._adecide(request, in_thread)
        deadline = time.monotonic() + context.wait_seconds
        while _is_waiting(call, deadline):
            await asyncio.sleep(_pause_seconds(deadline))
            state = await asyncio.to_thread(self._approval_state, call)
            if state == "expired":
                break
            if state != "pending":
                call = await self._adecide(request, in_thread)
        return call

    def start_run(self, context: RunContext, request: str | None = None) -> None:
        """Stores the labels that a run's caller adds, and what a person asked of it, ahead of its calls.

        A request that cannot be stored only makes `seen_in` fail. Labels that cannot be stored make the run invalid.
        """
        active_policy = self.current_policy()
        if context.invalid or unknown_label(context, active_policy):
            return  # each call of the run is denied, and says why
        start = run_start(context, active_policy, self.redactor.key, request)
        try:
            self.store.write(start.store, durable=bool(context.labels))
        except StoreError as failure:
            denial = self.unavailable(failure)
            context.invalid = Refusal(denial) if context.labels else None

    def finish(self, call: ToolCall, ok: bool | None, error: str | None = None, value: object = None) -> None:
        """Records how an allowed call ended. See `CallResult` for `ok`, `error` and `value`."""
        self.note(self._finishing(call.open_call(), CallResult(ok, error, value)))

    async def afinish(self, call: ToolCall, ok: bool | None, error: str | None = None, value: object = None) -> None:
        await self.anote(self._finishing(call.open_call(), CallResult(ok, error, value)))

    def give_back(self, call: ToolCall) -> None:
        """In place of `finish`, if the tool is known never to have started. Its limits and approval are given back."""
        if call.outcome.proceeds:
            self.note(lambda tx: open_calls.record_not_started(tx, call.open_call()))

    def leave_open(self, call: ToolCall, call_id: str) -> None:
        """In place of `finish`, so that any process can report the result to `finish_by_id`."""
        key = self._open_call_key(call.context, call_id)
        self.note(lambda tx: open_calls.keep(tx, key, call.open_call()))

    def finish_by_id(self, context: RunContext, call_id: str, result: CallResult) -> None:
        """Records the result of a call that was left open in this run. An id that is unknown, or used, is ignored."""
        key = self._open_call_key(context, call_id)

        def record(tx: Transaction) -> None:
            call = open_calls.take(tx, key)
            if call:
                self._finishing(call, result)(tx)

        self.note(record)

    def pause(self, call: ToolCall, token: str) -> None:
        """In place of `finish`, when the tool has asked something. One repeat with `resume=token` may go on."""
        self.note(self._pausing(call, token))

    async def apause(self, call: ToolCall, token: str) -> None:
        await self.anote(self._pausing(call, token))

    async def areport_changed(self, fingerprints: dict[str, str]) -> None:
        """Raises the alert for locked tools that a server now lists differently, before anyone calls them."""
        active_policy = await self.acurrent_policy()

        def report(tx: Transaction) -> None:
            for tool, fingerprint in sorted(fingerprints.items()):
                alert_changed(tx, active_policy, tool, fingerprint)

        await self.anote(report)

    def note(self, work: Work) -> None:
        """Records something that has already happened, so a failure is only a warning."""
        try:
            self.store.write(work)
        except StoreError as failure:
            self.unavailable(failure)

    async def anote(self, work: Work, blocking: bool = False) -> None:
        """With `blocking` this never suspends, for code that serves callers with and without an event loop."""
        if blocking:
            return self.note(work)
        try:
            await self.store.awrite(work, keep=True)
        except StoreError as failure:
            self.unavailable(failure)
        return None

    def unavailable(self, error: Exception) -> Decision:
        """The refusal for a call that could not be recorded. The cause goes to the operator, not to the caller."""
        if time.monotonic() > self._warned + _WARN_EVERY_SECONDS:
            self._warned = time.monotonic()
            warn(f"Records cannot be written. {error if isinstance(error, StoreError) else type(error).__name__}")
        return deny("audit_unavailable", "The call could not be recorded, so it was not made; try again later.")

    def uncommitted(self, error: BaseException, handover: Handover[Any]) -> Decision:
        """The refusal for a decision whose commit has raised. A cancellation or an interrupt is raised again."""
        if isinstance(error, Exception):  # nothing was recorded, so nothing may happen
            return self.unavailable(error)
        handover.abandon()
        raise error

    def observe(self, event: DecisionEvent) -> None:
        for observer in self.observers:
            with suppress(Exception):  # an observer must not change what happens
                observer(event)

    def _decide(self, request: ToolRequest) -> ToolCall:
        started = self.store.now()
        prepared, logged = prepare_for_commit(request, self.current_policy(), self.redactor, self.store, started)
        handover = self._handover(prepared, logged)
        try:
            call = self.store.write(handover.work, prepared.must_sync)
        except BaseException as error:
            call = ToolCall(prepared, logged.name, ToolOutcome(self.uncommitted(error, handover)))
        if self.observers:
            self.observe(DecisionEvent(True, call.name, prepared.header, call.decision, started))
        return call

    async def _adecide(self, request: ToolRequest, in_thread: bool) -> ToolCall:
        import asyncio

        started, active_policy = self.store.now(), await self.acurrent_policy()
        # Preparing reads the store for labels and seen values, which on PostgreSQL is a wait for the network.
        reads_remotely = self.store.is_remote and (active_policy.has_labels or active_policy.value_sources)
        if in_thread or reads_remotely:
            prepared, logged = await asyncio.to_thread(
                prepare_for_commit, request, active_policy, self.redactor, self.store, started
            )
        else:
            prepared, logged = prepare_for_commit(request, active_policy, self.redactor, self.store, started)
        handover = self._handover(prepared, logged)
        try:
            call = await self.store.awrite(handover.work, prepared.must_sync)
        except BaseException as error:
            call = ToolCall(prepared, logged.name, ToolOutcome(self.uncommitted(error, handover)))
        if self.observers:
            self.observe(DecisionEvent(True, call.name, prepared.header, call.decision, started))
        return call

    def _handover(self, prepared: PreparedCall, logged: LoggedCall) -> Handover[ToolCall]:
        return Handover(partial(commit_tool_call, prepared, logged, self.spikes), self.give_back)

    def _finishing(self, call: OpenCall, result: CallResult) -> Work:
        digests = open_calls.digest_result(call, result, self.redactor.key)
        return lambda tx: open_calls.record_result(tx, call, result, digests)

    def _pausing(self, call: ToolCall, token: str) -> Work:
        header = call.prepared.header
        key = call_key(self.redactor.key, call.prepared, token)

        def record_pause(tx: Transaction) -> None:
            resumptions.leave(tx, key, call.decision.approval_id)
            append(tx, header.record("paused", tool=call.name, call=call.open_call().seq))

        return record_pause

    def _open_call_key(self, context: RunContext, call_id: str) -> bytes:
        active_policy = self.reloader.active_policy
        header = context.header(active_policy.policy, active_policy.policy_version)
        return self.redactor.key(header.run_bytes() + call_id.encode(errors="backslashreplace"))

    def _approval_state(self, call: ToolCall) -> approvals.State | None:
        try:
            approval = approvals.get(self.store, call.decision.approval_id or "", arguments=False)
        except StoreError:
            return None  # deciding again gives the refusal
        return approval.state if approval else None


def _is_waiting(call: ToolCall, deadline: float) -> bool:
    return not call.outcome.proceeds and call.decision.outcome == "approval_required" and time.monotonic() < deadline


def _pause_seconds(deadline: float) -> float:
    return max(0.0, min(_POLL_SECONDS, deadline - time.monotonic()))
