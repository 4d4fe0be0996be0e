"""Gets a request ready to be sent: it follows the conversation, and takes out the tools that are not granted."""

import asyncio
from collections import Counter
from copy import copy
from itertools import chain

from msgspec.structs import replace

from shutgate.dispatch.judging.clients import UNKNOWN_CLIENT, Client
from shutgate.dispatch.judging.names import ToolNames
from shutgate.dispatch.judging.offers import ToolOffers
from shutgate.dispatch.judging.replies import ReplyJudge
from shutgate.gate.active_policy import ActivePolicy
from shutgate.gate.conversations import Conversation
from shutgate.gate.model_call import ModelCall
from shutgate.llm.findings import RequestRefused
from shutgate.llm.tool_format import History, ToolFormat, ToolResult, ToolSelection
from shutgate.policy.decision import Refusal, refuse
from shutgate.policy.judging import Judging, judging_of
from shutgate.policy.values import Json
from shutgate.store import StoreError, Transaction


async def start_judging(
    send: ModelCall, client: Client = UNKNOWN_CLIENT, is_large: bool = False, may_wait: bool = True
) -> ReplyJudge | None:
    """Changes `send` as the policy asks, before it is authorized. Returns None if its reply is to pass unjudged.

    Without `may_wait`, no reply is held for an approval.
    """
    decision_point, context, api = send.decision_point, send.context, send.request.api
    active_policy = decision_point.current_policy() if send.blocking else await decision_point.acurrent_policy()
    judging = judging_of(active_policy.policy.rules, context.caller.agent)
    if judging is None or api.tool_format is None:
        return None
    request = _JudgedRequest(send, active_policy, judging, api.tool_format, client)
    if not send.blocking and (is_large or decision_point.store.is_remote):
        await asyncio.to_thread(request.prepare)
    else:
        request.prepare()
    if request.new_results or request.offers.unrecorded:
        await decision_point.anote(request.record, send.blocking)

    # The model call stays in the caller's own run, where its reservations and its route's limits are.
    if request.conversation.labels or request.refusal:
        send.context = copy(context)
        send.context.labels |= request.conversation.labels
        send.context.invalid = context.invalid or request.refusal
    send.request = replace(send.request, body=request.body)
    if api.filter_type is None:
        return None
    return ReplyJudge(
        send,
        api.filter_type(request.body),
        request.conversation,
        request.tool_names,
        request.selection,
        request.offers.changed,
        wait_seconds=(context.wait_seconds or judging.wait_seconds) if may_wait else 0,
    )


class _JudgedRequest:
    def __init__(
        self,
        send: ModelCall,
        active_policy: ActivePolicy,
        judging: Judging,
        tool_format: ToolFormat,
        client: Client,
    ) -> None:
        self._decision_point = send.decision_point
        self._format = tool_format
        self._client = client
        principal = send.context.principal(active_policy.policy)
        self._refused_anyway = active_policy.invalid or send.context.invalid or principal.refusal
        self.body: dict[str, Json] = dict(send.request.body)
        self.tool_names = ToolNames(active_policy.policy, judging.tool_names, client.coding_agent)
        self.offers = ToolOffers(send.decision_point, active_policy, send.context, self.tool_names)
        self.selection = ToolSelection(self.offers.offer)
        self.conversation = Conversation(send.decision_point, active_policy, send.context)
        self.new_results: list[ToolResult] = []
        self.refusal: Refusal | None = self._refused_anyway

    def prepare(self) -> None:
        if self._refused_anyway:
            return
        try:
            self._refuse_stored_conversation()
            self._follow(self._format.read_history(self.body))
            self._format.remove_tools(self.body, self.selection)
        except RequestRefused as refused:
            self.refusal = refuse(refused.reason, str(refused))
        except StoreError as error:  # the conversation's labels are not known
            self.refusal = Refusal(self._decision_point.unavailable(error))

    def record(self, tx: Transaction) -> None:
        self.conversation.record_results(tx, self.new_results)
        self.offers.record(tx)

    def _refuse_stored_conversation(self) -> None:
        for name in self._format.stored_conversation_fields():
            if self.body.get(name) not in (None, False):
                detail = (
                    f"`{name}` is not permitted while tool calls are judged; send the whole conversation each time."
                )
                raise RequestRefused("field_not_allowed", detail)

    def _follow(self, history: History) -> None:
        conversation = self.conversation
        conversation.look_up(history)
        callers_tools = (tool for each in history.results for tool in self._tools_of(each, history))
        conversation.find_labels(chain(callers_tools, history.provider_tools))
        self.new_results = self._awaited_results(history)
        self._format.restore_items(self.body, {name: each.stored.item for name, each in conversation.found.items()})
        if conversation.found:
            self._format.restore_ids(self.body, conversation.provider_ids())

    def _awaited_results(self, history: History) -> list[ToolResult]:
        """A result that cannot be tied to one call of one tool is recorded as one that says nothing.

        A reply can hold a result of its own, which a client sends back ahead of the real one.
        """
        awaited = [result for result in history.results if self.conversation.awaits(result)]
        if not awaited:
            return []
        counts = Counter(result.call_id for result in awaited)
        results = []
        for result in awaited:
            is_certain = counts[result.call_id] == 1 and len(set(self._tools_of(result, history))) == 1
            ok = True if result.ok is None and self._client.marks_every_error else result.ok
            results.append(replace(result, ok=ok) if is_certain else ToolResult(result.call_id, None))
        return results

    def _tools_of(self, result: ToolResult, history: History) -> list[str | None]:
        """Each tool that the result may have come from: the one that the gate released, and what the request says."""
        named = [result.name] if result.name else history.calls.get(result.call_id or "", ())
        tools = [self.tool_names.tool(name) for name in named]
        found = self.conversation.found.get(result.call_id or "")
        if found:
            tools.append(found.stored.tool)
        return tools or [None]
