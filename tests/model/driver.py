"""Plays events on the real gate, with a clock that moves only when an event says so.

This is the one file of the model that knows the product. It uses the public API wherever that reaches.
"""

import copy
import json
from contextlib import ExitStack, contextmanager, suppress

from shutgate import ApprovalError, Refused
from shutgate.audit.search import Query, search
from shutgate.gate.decide_tool import decide_tool
from shutgate.gate.tool_request import prepare_call, read_request
from shutgate.policy.lock import Pin
from shutgate.state.blocks import Target
from shutgate.state.ledger import accounts
from shutgate.state.ledger.money import parse_usd
from tests.model.events import Result, TurnResult
from tests.model.policies import OPERATORS
from tests.rigs.replies import Asked, Turns, released, report_in, request


class Interrupted(BaseException):
    """Stands for a cancellation, after which nobody knows whether the tool acted."""


def token_of(name):
    return f"the-token-of-the-operator-{name}"


class Driver:
    def __init__(self, project, monkeypatch, policy, lock, now, provider):
        self.project = project
        self.provider = provider
        self.now = now
        self.approval_ids = []
        self.call_ids = []  # of the calls that replies gave out
        monkeypatch.setattr("shutgate.store.clock.SystemClock.now", lambda _: self.now)
        if project.store.startswith("postgres"):
            monkeypatch.setattr("shutgate.store.postgres.server.ServerState.now", lambda _: self.now)
        # No guarantee depends on the background thread, and without it a seed always gives the same history.
        monkeypatch.setattr("shutgate.gate.maintenance.Maintenance.start", lambda _: None)
        monkeypatch.setattr("shutgate.gate.reloader.SETTLE_SECONDS", 0)
        for name in OPERATORS:
            monkeypatch.setenv(f"TOKEN_{name}", token_of(name))
        monkeypatch.chdir(project.folder)  # which makes it the workspace
        self._write(policy, lock)
        self.gate = project.gate()

    def call(self, call):
        with self._inside(call.runs) as run:
            if call.live_description is not None:
                return self._result(self._as_front_door(run, call.tool, call.args, **self._particulars(call)))
            if call.door is not None:
                return self._result(self._as_front_door(run, call.tool, call.args, door=call.door))
            if call.ending == "unseen":
                return self._result(run.authorize(call.tool, call.args))

            def tool(**_):
                self.now += call.seconds
                if call.ending == "error":
                    raise LookupError
                if call.ending == "interrupted":
                    raise Interrupted
                return call.result

            try:
                with suppress(LookupError, Interrupted):
                    run.call(call.tool, tool, call.args)
            except Refused as refused:
                return self._result(refused.decision)
            return self._recorded_result()

    def rehearse(self, call, label=None):
        """How the call would be decided now, with this label added to its run. Nothing is kept."""
        point = self.gate.decision_point
        with self._inside(call.runs) as run:
            context = copy.copy(run.context)
        context.labels |= {label} - {None}
        request = read_request(context, call.tool, call.args, {"door": call.door or "library"})
        prepared = prepare_call(request, point.current_policy(), point.redactor.key, point.store.read, self.now)
        return point.store.rehearse(lambda tx: decide_tool(tx, prepared)).decision.outcome

    def read_resource(self, read):
        with self._inside(read.runs) as run:
            name = f"{read.server}.resources/read"
            return self._result(self._as_front_door(run, name, {"name": read.uri}, feature=True))

    def model_call(self, call):
        with self._inside(call.runs) as run:
            self.provider.answer = Turns()
            try:
                run.dispatch(call.route, {"messages": [{"role": "user", "content": "Hello"}], **call.fields})
            except Refused as refused:
                return self._result(refused.decision)
            return self._recorded_result()

    def turn(self, turn):
        api = "messages" if turn.route == "big" else "chat"
        answered = [
            (Asked(each.name, {}, self.call_ids[each.number]), json.dumps(each.result), each.failed)
            for each in turn.answered
        ]
        self.provider.answer = Turns([Asked(*each, f"call_{number}") for number, each in enumerate(turn.asked)])
        with self._inside(turn.runs) as run:
            try:
                reply = run.dispatch(
                    turn.route, request(api, *turn.declared, answered=answered) | {"model": turn.route}
                )
            except Refused as refused:
                return TurnResult(self._result(refused.decision))
        offered = [tool.get("function", tool)["name"] for tool in self.provider.received[-1].body.get("tools", [])]
        reported = (report_in(reply) or {}).get("tool_calls", [])
        decided = [Result(each["outcome"], each["reason"], self._number(each["approval_id"])) for each in reported]
        calls = released(reply)
        # An unjudged reply keeps the provider's ids, so this makes them differ from those of the next.
        self.call_ids += [call.id if reported else f"unjudged_{len(self.call_ids)}_{call.id}" for call in calls]
        return TurnResult(Result("allow", "policy_ok"), offered, decided, [(call.name, call.args) for call in calls])

    def answer(self, answer):
        respond = self.gate.approve if answer.approve else self.gate.reject
        token = token_of(answer.by) if answer.has_token else None
        try:
            respond(self.approval_ids[answer.approval], by=answer.by, tenant=answer.tenant, token=token)
        except ApprovalError:
            return "answer refused"
        return "answer taken"

    def block(self, block):
        self.gate.admin().block(Target(block.kind, block.pattern), block.seconds, "A drill", "lead")

    def unblock(self, unblock):
        self.gate.admin().unblock(Target(unblock.kind, unblock.pattern), "lead")

    def credit(self, credit):
        amount = parse_usd(credit.usd)
        self.gate.admin().act(lambda tx, alerter: accounts.credit(tx, alerter, credit.provider, amount, "lead", False))

    def edit(self, edit):
        self._write(edit.policy, edit.lock)
        # The first look sees the edit, and the second sees that it has settled.
        self.gate.decision_point.reloader.poll()
        self.gate.decision_point.reloader.poll()

    def wait(self, wait):
        self.now += wait.seconds

    def stop(self, _):
        self.gate.close()

    def start(self, _):
        self.gate = self.project.gate()

    def _write(self, policy, lock):
        self.project.write(json.dumps(policy) if policy else "policy: [")
        if lock:
            (self.project.folder / "shutgate.lock").write_text(json.dumps(lock))

    @contextmanager
    def _inside(self, runs):
        with ExitStack() as stack:
            for arguments in runs:
                run = stack.enter_context(self.gate.run(**arguments))
            yield run

    def _particulars(self, call):
        """What the MCP relay would know of the call: the live definition, and whether the server can be reached."""
        server, _, name = call.tool.partition(".")
        lock = self.project.folder / "shutgate.lock"
        pins = json.loads(lock.read_text())["servers"].get(server, {}) if lock.exists() else {}
        live = Pin.of({**pins.get(name, {}), "description": call.live_description})
        return {"fingerprint": live.fingerprint(), "unsent": "It is down." if call.server_down else None}

    def _as_front_door(self, run, name, args, **particulars):
        return self.gate.decision_point.authorize(run.context, name, args, **particulars).decision

    def _result(self, decision):
        return Result(decision.outcome, decision.reason, self._number(decision.approval_id))

    def _recorded_result(self):
        """A call that ran returns the tool's value, so its decision is read from the log."""
        record = next(search(self.gate.decision_point.store, Query(event="decision"), newest_first=True))
        return Result(record["outcome"], record["reason"], self._number(record.get("approval_id")))

    def _number(self, approval_id):
        if approval_id is None:
            return None
        if approval_id not in self.approval_ids:
            self.approval_ids.append(approval_id)
        return self.approval_ids.index(approval_id)
