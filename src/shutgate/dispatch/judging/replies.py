"""Takes the tool calls of one reply to the gate, and gives the caller those that it allows."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from shutgate.dispatch.judging.names import ToolNames
from shutgate.dispatch.sending import Reply
from shutgate.gate.context import RunContext
from shutgate.gate.conversations import Conversation, ReleasedCall, must_decide_again
from shutgate.gate.model_call import ModelCall
from shutgate.gate.tool_call import ToolCall
from shutgate.gate.tool_request import CallOptions
from shutgate.known_items import KnownItem
from shutgate.llm import errors
from shutgate.llm.call_ids import id_as_text
from shutgate.llm.reply_filter import (
    UNFINISHED,
    ProposedCall,
    ReplyFilter,
    UnreadableReply,
    estimate_memory,
    read_object,
)
from shutgate.llm.tool_format import ToolName, ToolSelection
from shutgate.policy.values import Json, encode_json
from shutgate.store import StoreError, Transaction
from shutgate.text import mention

T = TypeVar("T")

UNJUDGEABLE = "unjudgeable_reply"
_WHOLE_REPLY = "reply"  # stands in the log for the tool, when a reply that cannot be read has shown no call
_BESIDE_A_BAD_CALL = "Another call in the same reply could not be read, so none of them is released."
_UNDECLARED_NAMESPACE = "The request did not declare this tool in the namespace that the call gives it."
_LOOKALIKE = "The request did not declare this name, but one like it. Use the name exactly as it was declared."
_SMOLAGENTS_TOOL = ToolName("final_answer")
_LARGE_REPLY_BYTES = 2**18  # reading more would hold up an event loop
_HELD_SECONDS = 0.1  # after this long, a reply's earlier decisions may be out of date


class ReplyJudge:
    """With a blocking `send`, its coroutines never suspend."""

    def __init__(
        self,
        send: ModelCall,
        reply_filter: ReplyFilter,
        conversation: Conversation,
        tool_names: ToolNames,
        selection: ToolSelection,
        changed_tools: dict[str, str],
        wait_seconds: float,
    ) -> None:
        """`changed_tools` has the fingerprint of each tool that the request declared otherwise than the lock does."""
        self.filter = reply_filter
        # A gateway sets this, to be told the memory that the reply needs so far. It raises UnreadableReply if that
        # does not fit the caller's quota.
        self.count_memory: Callable[[int], None] = lambda memory_bytes: None
        self._decision_point = send.decision_point
        self._blocking = send.blocking
        self._conversation = conversation
        self._tool_names = tool_names
        self._selection = selection
        self._changed_tools = changed_tools
        self._wait_seconds = wait_seconds
        self._is_decided = False

    async def judge_whole(self, reply: Reply) -> Reply:
        """The reply as the caller is to get it. An error is returned as it is, and so is a stream."""
        if reply.error or reply.stream:
            return reply
        try:
            is_large = len(reply.body) > _LARGE_REPLY_BYTES
            self.count_memory(await self._work(lambda: estimate_memory(reply.body), in_thread=is_large))
            await self._work(lambda: self.filter.read_whole(read_object(reply.body)), in_thread=is_large)
            report = await self.decide()
        except UnreadableReply as error:
            await self.refuse_all(str(error))
            body, headers = unjudgeable_error(error), {**reply.headers, "x-should-retry": "false"}
            return replace(reply, status=502, body=body, headers=headers, error=UNJUDGEABLE)
        return reply if report is None else replace(reply, body=encode_json(self.filter.write_whole(report)))

    async def decide(self) -> Json:
        """Decides the calls that the filter has found. Returns the decisions for the caller, or None if there are none.

        If this raises, nothing is released, and whatever had been allowed is given back.
        """
        self._is_decided = True
        proposed = self.filter.calls
        decided: list[ToolCall] = []
        try:
            await self._decide_each(decided)
            for each, call in zip(proposed, decided, strict=True):
                each.refusal = None if call.decision.outcome == "allow" else _refusal_sentence(call)
            await self._record_reply(decided)
        except BaseException:
            for call in decided:
                self._decision_point.give_back(call)
            raise
        if not proposed:
            return None
        return {"run_id": self._conversation.run.id, "tool_calls": list(map(_reported, proposed, decided))}

    async def refuse_all(self, problem: str, even_without_calls: bool = True) -> None:
        """Records that none of the reply's calls is released, unless they have been decided already."""
        if self._is_decided:
            return
        self._is_decided = True
        for proposed in self.filter.calls:
            await self._decide_one(proposed, problem)
        if even_without_calls and not self.filter.calls:
            await self._authorize(self._conversation.run, _WHOLE_REPLY, {}, {"door": "reply", "problem": problem})
        await self._record_reply([])

    async def _decide_each(self, decided: list[ToolCall]) -> None:
        """The calls are decided in the order that the caller would run them. They share one wait for approvals."""
        proposed, started = self.filter.calls, time.monotonic()
        shared_problem = None
        if not self.filter.is_finished:
            shared_problem = UNFINISHED
        elif any(each.problem for each in proposed):
            shared_problem = _BESIDE_A_BAD_CALL
        times = []
        for each in proposed:
            problem = (each.problem or shared_problem) if self.filter.is_finished else shared_problem
            decided.append(await self._decide_one(each, problem, started + self._wait_seconds - time.monotonic()))
            times.append(time.monotonic())
        for position, call in enumerate(decided[:-1]):
            was_held = call.decision.outcome == "allow" and times[-1] - times[position] > _HELD_SECONDS
            if was_held and await self._is_out_of_date(call):
                del decided[position]  # so that it cannot be given back twice
                self._decision_point.give_back(call)
                decided.insert(position, await self._decide_one(proposed[position], None))

    async def _is_out_of_date(self, call: ToolCall) -> bool:
        return await self._work(lambda: must_decide_again(self._decision_point, call), in_thread=True)

    async def _decide_one(self, proposed: ProposedCall, problem: str | None, wait_seconds: float = 0.0) -> ToolCall:
        call = self._tool_names.call(proposed.name, proposed.args)
        options: CallOptions = {
            "door": "reply",
            "problem": problem or self._name_problem(proposed.name) or call.problem,
            "fingerprint": self._changed_tools.get(call.tool),
            "cwd": call.cwd,
        }
        if call.more_args or call.shown is not None:
            options |= {"more_args": call.more_args, "shown": call.shown, "effects": call.effects}
        run = self._conversation.run  # which belongs to this reply alone
        run.wait_seconds = max(0.0, wait_seconds)
        return await self._authorize(run, call.tool, call.args, options)

    def _name_problem(self, name: ToolName) -> str | None:
        """Many clients ignore a call's namespace or repair its name, and would run another tool than was judged."""
        if self._tool_names.client_heeds_namespaces:
            return None
        if not self._selection.has_namespace_of(name):
            return _UNDECLARED_NAMESPACE
        return _LOOKALIKE if self._selection.has_lookalike_of(name) else None

    async def _authorize(self, run: RunContext, tool: str, args: Json, options: CallOptions) -> ToolCall:
        if self._blocking:
            return self._decision_point.authorize(run, tool, args, **options)
        return await self._decision_point.aauthorize(run, tool, args, **options)

    async def _record_reply(self, decided: list[ToolCall]) -> None:
        """Stores the ids that the caller is about to get, for its next request. Raises UnreadableReply."""
        pairs = zip(self.filter.calls, decided, strict=False)
        allowed = [(each, call) for each, call in pairs if each.refusal is None]
        released = [ReleasedCall(call, each.id, each.item_id) for each, call in allowed]
        items = {item_id: KnownItem(kind) for item_id, kind in self.filter.items.items()}
        for each in self.filter.calls:
            if each.refusal_id and each.refusal:
                items[each.refusal_id] = KnownItem("refusal", each.refusal)
        repeats_id = bool(released) and self._conversation.starts_a_run and self._client_may_drop_calls()
        if repeats_id and self.filter.added_text_id:
            items[self.filter.added_text_id] = KnownItem("refusal", id_as_text(released[0].id or "call"))
        if not released and not items:
            return

        def record(tx: Transaction) -> list[ReleasedCall]:
            return self._conversation.record_reply(tx, released, items)

        store = self._decision_point.store
        try:
            stored = store.write(record) if self._blocking else await store.awrite(record)
        except StoreError as error:
            denial = self._decision_point.unavailable(error)
            if released:  # the conversation could otherwise leave its run and its labels behind
                raise UnreadableReply(denial.detail) from None
            return
        for (each, _), call in zip(allowed, stored, strict=True):
            each.id, each.item_id = call.id, call.item_id
        if repeats_id and stored[0].id:
            self.filter.added_text = id_as_text(stored[0].id)

    def _client_may_drop_calls(self) -> bool:
        """smolagents keeps only the text of a step in which any call failed, and a model can make one fail."""
        return self.filter.is_call_required and self._selection.was_declared(_SMOLAGENTS_TOOL)

    async def _work(self, work: Callable[[], T], in_thread: bool) -> T:
        if in_thread and not self._blocking:
            return await asyncio.to_thread(work)
        return work()


def unjudgeable_error(error: UnreadableReply) -> bytes:
    return errors.error_body(502, UNJUDGEABLE, f"No tool call of this reply was released. {error}")


def _refusal_sentence(call: ToolCall) -> str:
    """Some frameworks run a call that they find in text, so this holds no argument, and no name that is not plain."""
    decision = call.decision
    return f"The call of {mention(call.tool, 'a tool')} was not made ({decision.reason}). {decision.detail}"


def _reported(proposed: ProposedCall, call: ToolCall) -> dict[str, Json]:
    decision = call.decision
    return {
        "id": proposed.id,
        "tool": call.name,
        "outcome": decision.outcome,
        "reason": decision.reason,
        "detail": decision.detail,
        "approval_id": decision.approval_id,
    }
