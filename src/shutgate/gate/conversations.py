"""Follows a conversation from one model request to the next: its run, its labels and the results of its calls.

A request is tied to earlier replies by the ids in it, so any worker can take any request.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from shutgate.gate.active_policy import ActivePolicy
from shutgate.gate.context import RunContext
from shutgate.gate.decide_tool import check_operator_blocks
from shutgate.gate.decision_point import DecisionPoint
from shutgate.gate.run_memory import run_labels
from shutgate.gate.tool_call import ToolCall
from shutgate.known_items import KnownItem
from shutgate.llm.call_ids import MAX_PROVIDER_ID_CHARACTERS, ProviderIds, dated_id, new_call_id, time_part
from shutgate.llm.tool_format import History, ToolResult
from shutgate.policy.decision import Denied
from shutgate.policy.labels import labels_brought_by
from shutgate.policy.values import encode_json
from shutgate.state import labels, open_calls, reply_items, seen_values
from shutgate.state.open_calls import CallResult
from shutgate.state.reply_items import FoundItem, ReplyItem
from shutgate.store import StoreError, Transaction


class ReleasedCall(Struct, frozen=True):
    """An allowed call, with the ids that the provider gave it."""

    call: ToolCall
    id: str | None
    item_id: str | None


class Conversation:
    """What the gate knows of the conversation in one request."""

    def __init__(self, decision_point: DecisionPoint, active_policy: ActivePolicy, context: RunContext) -> None:
        self._decision_point = decision_point
        self._active_policy = active_policy
        self._context = context
        self._header = context.header(active_policy.policy, active_policy.policy_version)
        self._caller = encode_json(("reply", self._header.agent, self._header.tenant, self._header.user))
        self.found: dict[str, FoundItem] = {}  # by id
        self.labels: frozenset[str] = frozenset()  # those that it carries into its run
        self._in_fields: list[ReplyItem] = []  # the items whose run the request may go on with, oldest first
        self._in_text: list[ReplyItem] = []  # the same, for the ids that only its text holds
        self._can_be_followed = True  # False if later requests will have no id to know it by

    def look_up(self, history: History) -> None:
        """Raises StoreError."""
        keys = {each: self._key(each) for each in dict.fromkeys([*history.ids_in_text, *history.ids])}
        found = reply_items.find(self._decision_point.store.read, list(keys.values()))
        self.found = {each: found[key] for each, key in keys.items() if key in found}
        self._in_fields = [item for item in self._stored(history.ids) if item.joins_run]
        self._in_text = [item for item in self._stored(history.ids_in_text) if item.is_random]
        self._can_be_followed = history.calls_have_ids

    def provider_ids(self) -> ProviderIds:
        by_random_id = {name: each.stored.provider_id for name, each in self.found.items() if each.stored.is_random}
        return ProviderIds(by_random_id, are_in_text=bool(self._in_text))

    @property
    def starts_a_run(self) -> bool:
        """Whether later requests can find their run only by an id from this request's reply."""
        return self._can_be_followed and not (self._context.is_named or self._in_fields or self._in_text)

    @cached_property
    def run(self) -> RunContext:
        """The run of the reply's tool calls. A caller who names none gets one for each conversation."""
        if self.starts_a_run:
            run_id = dated_id("conversation")
        elif self._context.is_named or not self._can_be_followed:  # a new run at each turn would reach no limit
            run_id = self._context.id
        elif self._in_fields:
            run_id = self._in_fields[-1].run_id
        else:  # the model can add to the text, so the first id decides
            run_id = self._in_text[0].run_id
        context = self._context.in_run(run_id, self._context.is_named)
        context.labels |= self.labels
        context.remembers |= not context.is_named and run_id != self._context.id
        return context

    def find_labels(self, tools: Iterable[str | None]) -> None:
        """Finds the labels of the conversation's earlier runs, and those that these tools' results bring.

        None stands for a result whose tool is not known, which may be any. Raises StoreError.
        """
        if not self._active_policy.has_labels:
            return
        in_force = [each.written.rules for each in self._active_policy.all_in_force()]
        defined = {name: label for rules in in_force for name, label in rules.labels.items()}
        carried = self._labels_of_earlier_runs() & defined.keys()
        for tool in set(tools):
            if tool is None:
                carried |= {name for name, label in defined.items() if label.sources or label.all_but is not None}
            else:
                carried |= {name for rules in in_force for name in labels_brought_by(rules, tool)}
        self.labels = frozenset(carried)

    def awaits(self, result: ToolResult) -> bool:
        """Whether this is the result of a call that the gate released, and has not been recorded."""
        found = self.found.get(result.call_id or "")
        return result.is_final and found is not None and found.is_open

    def record_results(self, tx: Transaction, results: Sequence[ToolResult]) -> None:
        for result in results:
            call = open_calls.take(tx, self._key(result.call_id or ""))
            if call is None:  # another request has brought it first
                continue
            if result.ok is False:
                ending = CallResult(False, "ToolError")
            else:
                ending = CallResult(True, value=result.value, unconfirmed=result.ok is None)
            digests = open_calls.digest_result(call, ending, self._decision_point.redactor.key)
            open_calls.record_result(tx, call, ending, digests)

    def record_reply(
        self, tx: Transaction, released: Sequence[ReleasedCall], items: dict[str, KnownItem]
    ) -> list[ReleasedCall]:
        """Stores a reply's ids, and leaves its calls open for their results. Returns the calls with the ids to use.

        Each call gets a random id. Its item keeps the provider's id, unless the caller has had that before.
        """
        run = self.run
        self._carry_sent_values(tx)
        for other_id, item in items.items():
            self._add_other_item(tx, other_id, ReplyItem(item, run.id, run.is_named))
        renamed = []
        for each in released:
            stored = ReplyItem(KnownItem("call"), run.id, run.is_named, each.call.tool)
            call_id = self._add_under_random_id(tx, each.id, stored)
            open_calls.keep(tx, self._key(call_id), each.call.open_call())
            item_id = each.item_id
            if item_id is not None and item_id == each.id:
                item_id = call_id
            elif item_id is not None:
                # A request for approval has no call id, and is answered by the id of its item.
                under_item_id = replace(stored, stands_alone=each.id is None)
                if not reply_items.add(tx, self._key(item_id), under_item_id):
                    item_id = self._add_under_random_id(tx, item_id, stored)
            renamed.append(ReleasedCall(each.call, call_id, item_id))
        return renamed

    def _add_under_random_id(self, tx: Transaction, provider_id: str | None, item: ReplyItem) -> str:
        if provider_id is not None and len(provider_id) > MAX_PROVIDER_ID_CHARACTERS:
            provider_id = None
        random_id = new_call_id(provider_id)
        reply_items.add_random(tx, self._key(random_id), replace(item, is_random=True, provider_id=provider_id))
        return random_id

    def _add_other_item(self, tx: Transaction, item_id: str, item: ReplyItem) -> None:
        """A compaction takes the place of earlier calls, so it keeps their run.

        Its id has been streamed to the caller already. If another conversation has had the same, it keeps neither run.
        """
        is_compaction = item.item.kind == "compaction"
        is_new = reply_items.add(tx, self._key(item_id), replace(item, stands_alone=is_compaction))
        if is_compaction and not is_new and item_id not in self.found:
            reply_items.overwrite(tx, self._key(item_id), item)

    def _stored(self, ids: list[str]) -> list[ReplyItem]:
        return [self.found[each].stored for each in ids if each in self.found]

    def _labels_of_earlier_runs(self) -> set[str]:
        keys: set[bytes] = set()
        for run_id, is_named in {(each.stored.run_id, each.stored.is_named) for each in self.found.values()}:
            keys.update(self._label_keys(run_id, is_named))
        held = labels.read(self._decision_point.store.read, sorted(keys))
        return {label.name for of_run in held.values() for label in of_run}

    def _carry_sent_values(self, tx: Transaction) -> None:
        """What a labelled conversation has sent follows it into another run, where no result may vouch for it.

        The run of its latest call has been given what the runs before that one sent.
        """
        earlier = self._in_fields or self._in_text
        if earlier and self.labels:
            earlier_keys = self._label_keys(earlier[-1].run_id, earlier[-1].is_named)
            seen_values.copy_sent(tx, earlier_keys, self._label_keys(self.run.id, self.run.is_named))

    def _label_keys(self, run_id: str, is_named: bool) -> Sequence[bytes]:
        run = self._context.in_run(run_id, is_named)
        header = run.header(self._active_policy.policy, self._active_policy.policy_version)
        return run_labels(run, self._active_policy, header, self._decision_point.redactor.key).keys

    def _key(self, item_id: str) -> bytes:
        digest = self._decision_point.redactor.key(self._caller + item_id.encode(errors="backslashreplace"))
        return time_part(item_id) + digest


def must_decide_again(decision_point: DecisionPoint, call: ToolCall) -> bool:
    """Whether a block or an edit of the policy has come since this call was allowed, while its reply was held."""
    if decision_point.current_policy() is not call.active_policy:
        return True
    try:
        decision_point.store.rehearse(lambda tx: check_operator_blocks(tx, call.prepared))
    except (Denied, StoreError):
        return True
    return False
