"""The model of the decision. Its checks stand in the order of the reasons in docs/decisions.md."""

import json
from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from decimal import Decimal
from fnmatch import fnmatchcase
from math import inf

from tests.model import provider_tools, replies
from tests.model.counters import Counters, charge
from tests.model.events import Call, ModelCall, Result, TurnResult
from tests.model.grants import Caller, Files, Grant, Refusal, entries, prerequisites, require, scope_entries, unexpired
from tests.model.labels import DOORS, TICKET_SECONDS, Memory, Ticket, brings, result_sources, who_approves, words_in
from tests.model.values import equal

# Every route of a history is priced so that a call reserves the first of these, and then costs the second.
WORST_USD, COST_USD = Decimal("0.01"), Decimal("0.005")


class Unspecified(Exception):
    """The docs do not say what this event does, so it is left out of the history."""


@dataclass
class Person:
    name: str
    proof: str  # `operator` showed a token, `account` is only a name, and `user` is the call's own end user


@dataclass
class Approval:
    call: Call
    caller: Caller
    ends: float
    asks_user: bool
    labels: set  # those that its approver is shown
    state: str = "pending"
    approved_by: list = field(default_factory=list)


@dataclass
class Success:
    """A call that the gate saw succeed. It satisfies only an `after` that was written when the call was made."""

    run: tuple
    tool: str
    args: dict
    awaited: list


@dataclass(eq=False)
class Allowed:
    """A call that was allowed, with what its end will need. The policy of the time of the call counts."""

    call: Call
    run: tuple
    charges: list
    sources: list  # the fields of results that a `seen_in` names
    awaited: list  # the calls that an `after` names
    ticket: Ticket | None
    has_ended: bool = False


@dataclass
class GivenOut:
    name: str  # as the model wrote it
    allowed: Allowed | None  # None if the reply was not judged


@dataclass
class Passage:
    """What the run's labels, and a ticket from an earlier front door, make of a call."""

    labels: set
    entries: dict  # by label, the entry of `to` that lets the call through
    asks: bool
    ticket: Ticket | None


def refusals_as_results(method):
    def decide(self, event):
        run = self.files.caller(event.runs), event.runs[0]["id"]
        before = deepcopy(self.memories[run])
        try:
            self.open_runs(event.runs)
            return method(self, event)
        except Refusal as refusal:
            return Result("deny", *refusal.args)
        except Unspecified:
            self.memories[run] = before
            raise

    return decide


class Reference:
    def __init__(self, folder, policy, lock, now):
        self.files = Files(policy, lock, folder)  # the last that were valid
        self.valid = True
        self.running = True
        self.now = now
        self.blocks = {}  # when each block ends, by its kind and pattern
        self.counters = Counters()
        self.successes = []
        self.approvals = []
        self.balances = Counter()
        self.memories = defaultdict(Memory)
        self.tickets = []
        self.last_allowed = None
        self.given_out = []  # a GivenOut for each call that a reply gave to its caller

    def open_runs(self, runs):
        """A valid run's labels are kept as it is opened. Only the outermost run has a request."""
        for depth, run in enumerate(runs, 1):
            if not (self.running and self._are_valid(runs[:depth])):
                return
            self._memory(runs).labels.update(run.get("labels", []))
            if depth == 1 and "request" in run:
                self._memory(runs).requests.append(run["request"])

    @refusals_as_results
    def call(self, call):
        files, runs, tool, args = self.files, call.runs, call.tool, call.args
        self._check_request(runs, tool, args)
        caller, is_write = files.caller(runs), files.call_writes(runs, tool, args, self.now)
        self._check_blocks(tool, tool=tool, agent=caller.agent, writes="" if is_write else None)
        require(not (is_write and any(run.get("mode") == "incident" for run in runs)), "incident_deny")
        grants = files.tool_grants(runs, tool, args, self.now, call.live_description, self._memory(runs))
        return self._decide_granted(call, grants)

    def _decide_granted(self, call, grants):
        files, memory, caller = self.files, self._memory(call.runs), self.files.caller(call.runs)
        ticket = self._find_ticket(call)
        labels = {name for name in memory.labels if not (ticket and (id(memory), name) in ticket.labels_taken)}
        passage = Passage(
            labels, *files.check_labels(labels, call.runs, call.tool, call.args, self.now, memory), ticket
        )
        grants = require([grant for grant in grants if self._follows(grant, call, passage)], "prerequisite_missing")
        grants = [grant for grant in grants if self._fits(self._charges([grant], call, passage))]
        require(grants, "limit_exceeded")
        require(not call.server_down, "server_unavailable")

        unasked = [grant for grant in grants if files.allows_unasked(grant, caller, call.tool, call.args, memory)]
        if unasked and not passage.asks:
            self._run(call, unasked, passage)
            return Result("allow", "policy_ok")
        return self._consult_approvals(call, caller, grants, passage)

    @refusals_as_results
    def read_resource(self, read):
        files, name = self.files, f"{read.server}.resources/read"
        caller = files.caller(read.runs)

        self._check_request(read.runs, name, {})
        self._check_blocks(name, tool=name, agent=caller.agent)
        files.check_caller(caller)
        held = unexpired(files.held(read.runs, "allowlist", "writes"), self.now)
        has_grant = any(grant.name.startswith(f"{read.server}.") for grant in held)
        require(has_grant or "agents" not in files.policy, "tool_not_allowed")
        prefixes = files.policy["servers"][read.server].get("resources", [])
        require(".." not in read.uri and any(read.uri.startswith(f"{each}/") for each in prefixes), "tool_not_allowed")
        call = Call(read.runs, name, {"name": read.uri}, ending="unseen", resource=read)
        files.check_scopes(call.runs, name, call.args, self.now, self._memory(call.runs))
        return self._decide_granted(call, [Grant(name, {})])

    @refusals_as_results
    def model_call(self, call):
        files, name = self.files, call.route
        caller = files.caller(call.runs)

        if replies.tool_names(files, call.runs) is not None:  # a judged caller is checked before labels and blocks
            self._check_judged_caller(call.runs)
        self._check_request(call.runs, name, {})
        self._check_blocks(name, route=name, agent=caller.agent)
        files.check_caller(caller)
        grants = require(
            [grant for grant in files.held(call.runs, "routes") if grant.name == name], "route_not_allowed"
        )
        route = files.policy["routes"][name]
        grants = require(unexpired(grants, self.now), "grant_expired")
        labels, memory = files.policy.get("labels", {}), self._memory(call.runs)
        is_permitted = provider_tools.fields_needed(call.fields) <= set(route.get("allow_fields", []))
        carried = provider_tools.names(call.fields) if is_permitted else []
        brought = {name for name in labels for tool in carried if brings(labels[name], tool)}
        for label in (labels[each] for each in memory.labels | brought if each in labels):
            require(label["providers"] == "any" or route["provider"] in label["providers"], "label_not_allowed")
            require(all(provider_tools.is_open(label, tool, self.now) for tool in carried), "label_not_allowed")
        # A provider's block leads to the standby, so it comes after the refusals that do not.
        self._check_blocks(name, provider=route["provider"])
        require(is_permitted, "field_not_allowed")

        def charges(counting):
            owned = [(f"route {name}", limit) for grant in counting for limit in grant.keys.get("limits", [])]
            owned += self._overall_limits(caller, call.runs)
            return [charge(*each, caller, call.runs[0]["id"], {}, self.now, WORST_USD) for each in owned]

        grants = require([grant for grant in grants if self._fits(charges([grant]))], "limit_exceeded")
        if files.policy["providers"][route["provider"]].get("prepaid"):
            require(self.balances[route["provider"]] >= WORST_USD, "insufficient_balance")
            self.balances[route["provider"]] -= COST_USD
        taken = charges(grants)
        self.counters.take(taken)
        for each in taken:
            if "usd" in each.limit:
                each.amount = COST_USD
        memory.labels |= brought
        return Result("allow", "policy_ok")

    def turn(self, turn):
        """The request's results and labels count first. Then the model call is decided, and each call of its reply."""
        self.open_runs(turn.runs)
        names = replies.tool_names(self.files, turn.runs)
        is_judged = names is not None
        carried = self._follow_conversation(turn, names) if is_judged and self._is_known(turn.runs) else set()
        sent = self.model_call(ModelCall(turn.runs, turn.route))
        if sent.outcome != "allow":
            return TurnResult(sent)
        if not is_judged:
            self.given_out += [GivenOut(name, None) for name, _ in turn.asked]
            return TurnResult(sent, turn.declared, [], turn.asked)

        offered = [name for name in turn.declared if replies.is_offered(self.files, turn.runs, names[name], self.now)]
        decided, released = [], []
        for position, (name, args) in enumerate(turn.asked):
            try:
                decided.append(self.call(Call(turn.runs, names[name], args, ending="unseen", door="reply")))
            except Unspecified:
                del turn.asked[position:]  # the gate has not played the turn yet, so its reply can end here
                break
            if decided[-1].outcome == "allow":
                released.append((name, args))
                self.given_out.append(GivenOut(name, self.last_allowed))
        if released and carried:
            for latest in self._own_calls(turn)[-1:]:
                self._memory(turn.runs).take_sent(self.memories[latest.run])
        return TurnResult(sent, offered, decided, released)

    def _is_known(self, runs):
        """Whether the gate reads a request of this caller at all."""
        try:
            self._check_judged_caller(runs)
        except Refusal:
            return False
        return True

    def _check_judged_caller(self, runs):
        self._check_request([{**run, "labels": []} for run in runs], "a route", {})
        self.files.check_caller(self.files.caller(runs))

    def _own_calls(self, turn):
        """The judged calls in a request that were given to the same caller."""
        given = [self.given_out[each.number].allowed for each in turn.answered]
        return [each for each in given if each and each.run[0] == self.files.caller(turn.runs)]

    def _follow_conversation(self, turn, names):
        """Records the results in a request. Returns the labels that its run takes on."""
        labels, own = self.files.policy.get("labels", {}), self._own_calls(turn)
        carried = {name for each in own for name in self.memories[each.run].labels if name in labels}
        for earlier in turn.answered:
            allowed, tools = self.given_out[earlier.number].allowed, {names[earlier.name]}
            if allowed in own:
                tools.add(allowed.call.tool)
            carried |= {name for name in labels for tool in tools if brings(labels[name], tool)}
            if allowed in own and not allowed.has_ended:
                is_certain = len(tools) == 1 and own.count(allowed) == 1
                self._end(allowed, *replies.ending(self.files, turn.route, earlier, is_certain))
        if self._are_valid(turn.runs):
            self._memory(turn.runs).labels |= carried
        return carried

    def answer(self, answer):
        approval = self.approvals[answer.approval]
        if approval.state != "pending" or self.now >= approval.ends:
            return "answer refused"
        call = approval.call
        runs = [{key: value for key, value in run.items() if key != "only"} for run in call.runs]
        try:
            if call.resource:
                grants = [Grant(call.tool, {})]
            else:
                grants = self.files.tool_grants(runs, call.tool, call.args, self.now, memory=self._memory(runs))
        except Refusal:
            raise Unspecified from None
        person = self._identify(answer, approval)
        if person is None or not any(self._accepts(grant, person, approval.caller) for grant in grants):
            return "answer refused"
        people = [*approval.approved_by, person]
        if not answer.approve:
            approval.state = "rejected"
        elif any(self._is_released(grant, people, approval.caller) for grant in grants):
            approval.state, approval.approved_by = "approved", people
        elif any(earlier.name == person.name for earlier in approval.approved_by):
            return "answer refused"
        else:
            approval.approved_by = people
        return "answer taken"

    def block(self, block):
        ends = inf if block.seconds is None else self.now + block.seconds
        self.blocks[block.kind, block.pattern] = max(ends, self.blocks.get((block.kind, block.pattern), 0))

    def unblock(self, unblock):
        self.blocks.pop((unblock.kind, unblock.pattern), None)

    def credit(self, credit):
        self.balances[credit.provider] += Decimal(credit.usd)

    def edit(self, edit):
        self.valid = edit.policy is not None
        if self.valid:
            self.files = Files(edit.policy, edit.lock, self.files.folder)

    def wait(self, wait):
        self.now += wait.seconds

    def stop(self, _):
        self.running = False

    def start(self, _):
        self.running = True

    def _check_request(self, runs, name, args):
        require(self.running, "audit_unavailable")
        require(self.valid, "policy_invalid")
        require(name and "NaN" not in json.dumps(args, default=str), "invalid_request")
        require(self._are_valid(runs), "invalid_request")

    def _are_valid(self, runs):
        claims = self.files.caller(runs)._asdict().items()
        known = all(name in self.files.policy.get("labels", {}) for run in runs for name in run.get("labels", []))
        return known and all(run.get(claim, own) == own for claim, own in claims for run in runs[1:])

    def _memory(self, runs):
        return self.memories[self.files.caller(runs), runs[0]["id"]]

    def _check_blocks(self, name, **subjects):
        """`subjects` gives the text that a block of each kind is matched with."""
        require(not self.files.blocks(name, self.now), "incident_deny")
        for (kind, pattern), ends in self.blocks.items():
            covers = kind == "all" or (subjects.get(kind) is not None and fnmatchcase(subjects[kind], pattern))
            require(not (covers and self.now < ends), "incident_deny")

    def _run_of(self, call):
        return self.files.caller(call.runs), call.runs[0]["id"]

    def _follows(self, grant, call, passage):
        """Whether the `after` of the grant holds, and that of each `only` and each label too."""

        def has_happened(tool, same):
            return any(
                (earlier.run, earlier.tool) == (self._run_of(call), tool)
                and (tool, same) in earlier.awaited
                and all(call.args.get(n) is not None and equal(call.args[n], earlier.args.get(n)) for n in same)
                for earlier in self.successes
            )

        narrowing = [*scope_entries(call.runs, call.tool), *passage.entries.values()]
        lists = [prerequisites(each) for each in (grant, *narrowing)]
        return all(any(has_happened(*each) for each in alternatives) for alternatives in lists if alternatives)

    def _overall_limits(self, caller, runs):
        owned = [("policy", limit) for limit in self.files.policy["policy"].get("limits", [])]
        for role in self.files.roles_held(runs):
            owned += [(f"role {role}", limit) for limit in self.files.policy["roles"].get(role, {}).get("limits", [])]
        return owned + [(f"agent {caller.agent}", limit) for limit in self.files.agent(caller.agent).get("limits", [])]

    def _charges(self, grants, call, passage):
        caller, run_id = self._run_of(call)
        owned = [(owner, limit) for owner, limit in self._overall_limits(caller, call.runs) if "usd" not in limit]
        for grant in grants:
            owned += [(f"tool {grant.name}", limit) for limit in grant.keys.get("limits", [])]
        for entry in scope_entries(call.runs, call.tool):
            owned += [(f"only {entry.name}", limit) for limit in entry.keys.get("limits", [])]
        for name, entry in passage.entries.items():
            owned += [(f"label {name} {entry.name}", limit) for limit in entry.keys.get("limits", [])]
        charges = [charge(owner, limit, caller, run_id, call.args, self.now) for owner, limit in owned]
        return [each for each in charges if not (passage.ticket and each.counter in passage.ticket.counters)]

    def _fits(self, charges):
        return all(map(self.counters.has_room, charges))

    def _run(self, call, grants, passage, approval=None):
        """The call is allowed, and these grants count it."""
        charges, memory = self._charges(grants, call, passage), self._memory(call.runs)
        self.counters.take(charges)
        sources = result_sources(self.files.policy, call.runs)
        if memory.labels:
            words = words_in(list(call.args.values()))
            memory.sent |= words
            memory.sent_unwatched |= bool(call.args) and not sources
        labels = self.files.policy.get("labels", {})
        taken = {name for name in labels if brings(labels[name], call.tool)} - memory.labels
        ticket = self._leave_ticket(call, grants, passage.ticket, {each.counter for each in charges}, approval, taken)
        memory.labels |= taken
        written = self.files.every_grant("allowlist", "writes")
        written += [entry for label in labels.values() for entry in entries(label["to"])]
        written += [entry for run in call.runs for entry in entries(run.get("only", []))]
        awaited = [each for grant in written for each in prerequisites(grant)]
        self.last_allowed = Allowed(call, self._run_of(call), charges, sources, awaited, ticket)
        self.now += call.seconds
        if call.ending != "unseen":
            self._end(self.last_allowed, call.ending, call.result)

    def _end(self, allowed, ending, result):
        """A result that is `unconfirmed` may be a success, so it serves `seen_in` and not `after`."""
        call, allowed.has_ended = allowed.call, True
        if allowed.ticket in self.tickets:
            self.tickets.remove(allowed.ticket)
        if ending == "error":
            self.counters.release(allowed.charges)
        if ending == "ok":
            self.successes.append(Success(allowed.run, call.tool, call.args, allowed.awaited))
        if ending in ("ok", "unconfirmed"):
            for source in allowed.sources:
                if source["tool"] == call.tool:
                    self.memories[allowed.run].note_result(source, result)

    def _find_ticket(self, call):
        found = [
            ticket
            for ticket in self.tickets
            if (ticket.caller, ticket.tool) == (self.files.caller(call.runs), call.tool)
            and equal(ticket.args, call.args)
            and DOORS.index(ticket.door) < DOORS.index(call.door or "library")
            and self.now < ticket.ends
        ]
        if len(found) > 1:
            raise Unspecified
        return found[0] if found else None

    def _leave_ticket(self, call, grants, ticket, counters, approval, taken):
        """A ticket says what was done for a call, so there is none if nothing was. It ends when its call does."""
        door, held = call.door or "library", set(self._memory(call.runs).labels)
        goes_on = door == "reply" or (door != "relay" and call.tool.startswith("a."))
        is_news = goes_on and (counters or taken or approval is not None)
        if ticket:
            ticket.door = door
        elif is_news:
            caller, ends = self.files.caller(call.runs), self.now + TICKET_SECONDS
            ticket = Ticket(caller, call.tool, call.args, door, ends, set(), None, set(), set())
            self.tickets.append(ticket)
        if is_news:
            ticket.counters |= counters
            ticket.labels_taken |= {(id(self._memory(call.runs)), name) for name in taken}
            if approval != ticket.approval:
                ticket.approvers = [who_approves(grant) for grant in grants]
            ticket.approval, ticket.labels_held = approval, held
        return ticket

    def _consult_approvals(self, call, caller, grants, passage):
        ticket = passage.ticket
        is_approved = ticket and ticket.approval is not None and passage.labels <= ticket.labels_held
        if is_approved and any(who_approves(grant) in ticket.approvers for grant in grants):
            self._run(call, grants, passage, ticket.approval)
            return Result("allow", "human_approved", ticket.approval)
        reason = "write_needs_approval" if self.files.is_write(call.tool) else "read_needs_approval"
        reason = "label_needs_approval" if passage.asks else reason
        standing = {
            number: approval
            for number, approval in enumerate(self.approvals)
            if (approval.caller, approval.call.tool) == (caller, call.tool)
            and equal(approval.call.args, call.args)
            and self.now < approval.ends
        }
        for number, approval in standing.items():
            if approval.state == "rejected":
                return Result("deny", "approval_rejected", number)
        standing = {number: approval for number, approval in standing.items() if passage.labels <= approval.labels}
        releasing = {
            number: [grant for grant in grants if self._is_released(grant, approval.approved_by, caller)]
            for number, approval in standing.items()
            if approval.state != "used"
        }
        usable = [number for number in releasing if releasing[number]]
        if len(usable) > 1:
            raise Unspecified
        if usable:
            standing[usable[0]].state = "used"
            self._run(call, releasing[usable[0]], passage, usable[0])
            return Result("allow", "human_approved", usable[0])
        for number, approval in standing.items():
            if approval.state == "pending":
                return Result("approval_required", reason, number)
        ttl_seconds = int(self.files.policy["policy"].get("approval_ttl", "3600s").removesuffix("s"))
        named = [grant.keys.get("approvers") for grant in grants]
        asks_user = any("user" in (approvers or ()) for approvers in named)
        self.approvals.append(Approval(call, caller, self.now + ttl_seconds, asks_user, passage.labels))
        return Result("approval_required", reason, len(self.approvals) - 1)

    def _identify(self, answer, approval):
        """Who is answering, or None if the gate has no reason to believe them."""
        operators, caller = self.files.policy.get("operators"), approval.caller
        if answer.tenant not in (None, caller.tenant):
            return None
        if answer.has_token and answer.by in (operators or {}):
            return Person(answer.by, "operator")
        if answer.by == caller.user and approval.asks_user:
            return Person(answer.by, "user") if answer.tenant == caller.tenant else None
        return Person(answer.by, "account") if operators is None else None

    def _accepts(self, grant, person, caller):
        """Whether this person may answer for this grant, under the policy as it is now."""
        approvers, operators = grant.keys.get("approvers"), self.files.policy.get("operators")
        if person.proof == "user":
            return "user" in (approvers or [])
        if operators is not None:
            entry = operators.get(person.name) if person.proof == "operator" else None
            if entry is None or "approve" not in entry.get("can", ["approve"]):
                return False
            if "tenants" in entry and caller.tenant not in entry["tenants"]:
                return False
        if person.name == caller.user and "user" not in (approvers or []):
            return False
        return approvers is None or person.name in approvers

    def _is_released(self, grant, people, caller):
        names = {person.name for person in people if self._accepts(grant, person, caller)}
        return len(names) >= grant.keys.get("approvals", 1)
