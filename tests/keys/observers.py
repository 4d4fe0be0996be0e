"""Ways to see what a policy does. An observer is a function of a project whose policy has been written."""

import json
import time
from contextlib import suppress
from types import SimpleNamespace

from shutgate import ApprovalError, Policy, ProviderError, Refused
from shutgate.admin.credentials import Credentials
from tests.rigs import wire
from tests.rigs.commands import invoke
from tests.rigs.replies import Asked, Turns, released
from tests.rigs.routes import HELLO


def calls(*made, fail=False, result=None, **claims):
    """The reason of each call, or None if it ran. A call is a tool with its arguments, or the arguments of `t`."""

    def tool(**_):
        if fail:
            raise LookupError
        return result

    def reason(run, call, folder):
        name, args = call if type(call) is tuple else ("t", call)
        try:
            with suppress(LookupError):
                run.call(name, tool, json.loads(json.dumps(args).replace("FOLDER", str(folder))))
        except Refused as refused:
            return refused.decision.reason
        return None

    def observe(project):
        run = project.gate().run(**claims)
        return [reason(run, call, project.folder) for call in made or [{}]]

    return observe


def later(seconds, first, second):
    """What two observers see, with the store's clock moved on between them."""

    def observe(project):
        before = first(project)
        project.monkeypatch.setattr("shutgate.store.clock.SystemClock.now", lambda _: time.time() + seconds)
        return before, second(project)

    return observe


def again_after(seconds, observer):
    """What an observer sees the second time, once the output of secrets' commands is that much older."""

    def observe(project):
        observer(project)
        project.provider.received.clear()
        clock = SimpleNamespace(time=lambda: time.time() + seconds, monotonic=time.monotonic)
        project.monkeypatch.setattr("shutgate.policy.secret_commands.time", clock)
        return observer(project)

    return observe


def answered(**who):
    """Asks for approval of `t`, answers as this person, and repeats the call."""

    def observe(project):
        gate = project.gate()
        run = gate.run(tenant="acme")
        with suppress(ApprovalError):
            gate.approve(run.authorize("t").approval_id, **who)
        return run.authorize("t").reason

    return observe


def signed_in(token):
    """Whether the gateway would take this token for someone's."""
    return lambda project: Credentials(Policy.load(project.path).rules).holder(token) is not None


def logged(field, action, event="decision"):
    """That field of each record of an event."""

    def observe(project):
        action(project)
        return [record.get(field) for record in project.records(event=event)]

    return observe


def kept(value, action):
    """Whether the log has kept a value."""
    return lambda project: value in str(logged("args", action)(project))


def alerts(action):
    return logged("kind", action, "alert")


def dispatch(body=HELLO, credit=None, answer=None, **claims):
    """How a call of the route `r` ends, and what the provider receives."""

    def observe(project):
        gate = project.gate()
        if credit:
            invoke(project, "credit", "p", credit)
        project.provider.answer = answer or project.provider.answer
        try:
            gate.run(**claims).dispatch("r", body)
            ending = "answered"
        except Refused as refused:
            ending = refused.decision.reason
        except ProviderError as error:
            ending = error.code
        return ending, received(project)

    return observe


def received(project):
    """The requests that have reached the project's HTTP server."""
    varying = ("host", "content-length", "webhook-id", "webhook-timestamp")
    return [
        (
            each.path.replace(project.provider.host, "HOST"),
            each.body,
            {name: value for name, value in each.headers.items() if name not in varying},
        )
        for each in project.provider.received
    ]


def slowly(call):
    time.sleep(1.2)
    call.succeed()


def webhooks(project):
    """Of each webhook that an alert sends: its path, whether it is signed, and whether it has a link."""
    project.provider.answer = lambda call: call.json({})
    invoke(project, "alerts", "test")
    return [
        (path, "webhook-signature" in headers, "gate.example" in str(body)) for path, body, headers in received(project)
    ]


def command(*words):
    """The exit code of a command."""
    return lambda project: invoke(project, *words).exit_code


def started(project):
    """Has `shutgate lock` start the server `s`. Gives whether that made the file `seen`."""
    invoke(project, "lock", "s")
    return (project.folder / "seen").exists()


def listed(project):
    """Whether `shutgate lock` gets as far as asking the server `s` for its tools."""
    invoke(project, "lock", "s")
    return bool(wire.received(project, "tools/list"))


def contacted(project):
    """Has `shutgate lock` contact the server `s`, which turns it away. Gives the first request's path and headers."""
    project.provider.fail(403)
    invoke(project, "lock", "s")
    return [(path, headers) for path, _, headers in received(project)[:1]]


def relayed(method, **params):
    """What first comes back through `shutgate mcp s`: a request of the server's, a result or an error."""

    def observe(project):
        client = wire.Wire(project, "s")
        client.initialize(sampling={}, roots={})
        client.send(id="asked", method=method, params=params)
        first = client.read()
        return first.get("method"), "error" in first

    return observe


def forwarded(**params):
    """What the server `s` receives of a tool call through `shutgate mcp s`."""

    def observe(project):
        wire.Wire(project, "s").call("echo", **params)
        return [message["params"] for message in wire.received(project, "tools/call")]

    return observe


def replied(project):
    """The calls that the agent `a` is given when its model calls `t`, and how often that was decided.

    Someone approves the call if it has to wait.
    """
    gate = project.gate()
    project.provider.answer = Turns([Asked("t", {})])

    def approve(event):
        if event.decision.outcome == "approval_required":
            gate.approve(event.decision.approval_id, by="lead")

    gate.decision_point.observers.append(approve)
    return released(gate.run(agent="a").dispatch("r", HELLO)), len(project.records(event="decision"))
