import base64
import json
import signal
import socket
import threading
import time
from contextlib import nullcontext, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from shutgate import Denied
from shutgate.alerts import outbox, sender, webhooks
from shutgate.state.blocks import Target
from tests.rigs.network import server_tls
from tests.rigs.project import eventually

SECRET = "whsec_" + base64.b64encode(bytes(range(24))).decode()
POLICY = """
policy: {allowlist: [kb.read], writes: [refund]}
alerts:
  deny_spike: {denials: 6, within: 1m}
"""
HOOKED = POLICY + "  webhooks: [{url: env:ALERT_URL, secret: env:ALERT_SECRET}]\n"


class Receiver(ThreadingHTTPServer):
    """Holds its port from the start, and refuses connections until `start`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}/PATH-IS-SECRET"
        self.events, self.ids, self.statuses = [], [], []
        self.retry_after = "soon"
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.is_started = False

    def __exit__(self, *_):
        if self.is_started:
            self.shutdown()  # or its thread would spin on the closed socket
        self.server_close()

    def start(self):
        self.server_activate()
        self.is_started = True
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        event = Webhook(SECRET).verify(self.rfile.read(int(self.headers["content-length"])), dict(self.headers))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.ids.append(self.headers["webhook-id"])
        if status == 200:
            self.server.events.append(event)
        self.server.may_answer.wait()
        self.send_response(status)
        self.send_header("retry-after", self.server.retry_after)
        self.send_header("location", self.server.url)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as server:
        monkeypatch.setenv("ALERT_URL", server.url)
        monkeypatch.setenv("ALERT_SECRET", SECRET)
        yield server


def kinds(project):
    return [record["kind"] for record in project.records(event="alert")]


def test_one_spike_is_one_alert_across_processes(any_project):
    script = "from shutgate import Gate; run = Gate().run(agent='bot'); [run.authorize(t) for t in ('a', 'b', 'a')]"
    run = any_project.gate(POLICY).run(agent="bot")
    for other in range(5):
        any_project.gate().run(agent=f"other{other}").authorize("a")
    any_project.python(script).wait()
    assert kinds(any_project) == []
    any_project.python(script).wait()
    for _ in range(200):
        run.authorize("c")
    (alert,) = any_project.json("status")["alerts"]
    assert (alert["agent"], alert["tools"], alert["reasons"]) == ("bot", {"a": 4, "b": 2}, {"tool_not_allowed": 6})


def test_a_long_spike_is_still_one_and_a_later_one_is_another(project):
    gate, clock = project.gate(POLICY + "agents: {bot: }"), [2e9]
    gate.decision_point.store.now = lambda: clock[0]

    def deny(count, every_seconds):
        for n in range(count):
            clock[0] += every_seconds
            gate.run(agent=f"made-up-{n}").authorize("kb.read")

    deny(30, 20)
    assert kinds(project) == []
    deny(600, 1)
    deny(30, 20)
    assert kinds(project) == ["deny_spike"]
    deny(6, 1)
    assert kinds(project) == ["deny_spike"] * 2


def test_every_kind_arrives_signed_and_holds_no_argument(any_project, receiver, caplog):
    receiver.start()
    gate = any_project.gate(HOOKED + "  console_url: https://gate.example/\n")
    for _ in range(2):
        gate.run(agent="<!channel> & co").authorize("refund", {"card": "MARKER"})
    eventually(lambda: receiver.events)
    gate.admin().block(Target("tool", "kb.read"), 0.1, "Drill", "lead")
    eventually(lambda: len(receiver.events) == 3)
    any_project.write(HOOKED + "incident_blocklist: [kb.read]")
    eventually(lambda: len(receiver.events) == 4)
    any_project.write("policy: [")
    eventually(lambda: len(receiver.events) == 5)

    expected = ["approval_requested", "block_set", "block_ended", "block_set", "policy_invalid"]
    assert [event["type"] for event in receiver.events] == [f"shutgate.{kind}" for kind in expected]
    assert kinds(any_project) == expected
    assert [r.levelname for r in caplog.records if r.name == "shutgate"] == ["WARNING"] * 5
    text = receiver.events[0]["text"]
    assert "&lt;!channel&gt; &amp; co" in text and "<https://gate.example/approvals?id=ap_" in text
    assert "MARKER" not in json.dumps(receiver.events)


@pytest.mark.parametrize("sent_as", ["tool", "model", "argument"])
def test_a_key_sent_as_a_name_reaches_no_webhook(project, receiver, sent_as):
    key = "sk-proj-Zx81Qp02Lm93Ab74Cd65"
    receiver.start()
    run = project.gate(HOOKED).run()
    for _ in range(6):
        with suppress(Denied):
            if sent_as == "model":
                run.dispatch(key, {"messages": []})
            else:
                run.authorize(key if sent_as == "tool" else "refund", {key: 1})
    eventually(lambda: receiver.events)
    assert key not in json.dumps(receiver.events)


def test_alerts_wait_for_a_receiver_that_is_down_or_failing(project, receiver, caplog):
    run = project.gate(HOOKED).run()
    asked = [run.authorize("refund", {"n": n}).approval_id for n in range(3)]
    (late,) = eventually(lambda: [each for each in project.json("status")["undelivered"] if each["problem"]])
    assert late["waiting"] == 3 and "PATH-IS-SECRET" not in str(late) + caplog.text
    receiver.statuses = [200, 307]
    receiver.start()
    eventually(lambda: len(receiver.events) == 3)
    assert [event["data"]["approval_id"] for event in receiver.events] == asked
    assert receiver.ids[1] == receiver.ids[2] and len(set(receiver.ids)) == 3


def test_an_alert_raised_just_before_a_kill_still_arrives(project, receiver):
    script = (
        "import os; from shutgate import Gate; gate = Gate(); gate.run().authorize('refund'); os.kill(os.getpid(), 9)"
    )
    assert project.write(HOOKED).python(script).wait() == -signal.SIGKILL
    receiver.start()
    project.gate()
    assert eventually(lambda: receiver.events)[0]["type"] == "shutgate.approval_requested"


def test_short_lived_processes_deliver_their_own(project, receiver):
    receiver.start()
    project.write(HOOKED).python("from shutgate import Gate; gate = Gate(); gate.run().authorize('refund')").wait()
    project.write("policy: [").run("block", "--all", "--for", "1m", "--reason", "Drill")
    assert [event["type"] for event in receiver.events] == ["shutgate.approval_requested", "shutgate.block_set"]


def test_calls_go_on_while_a_receiver_hangs(project, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("ALERT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("ALERT_SECRET", SECRET)
        run = project.gate(HOOKED).run()
        run.authorize("refund")
        with silent.accept()[0]:
            assert {run.authorize("refund", {"n": n}).outcome for n in range(20)} == {"approval_required"}
            assert project.json("status")["undelivered"][0]["waiting"] == 21


def test_the_test_command(project, receiver):
    assert "no webhook" in project.write(POLICY).run("alerts", "test", code=1).stderr
    assert "could not be reached" in project.write(HOOKED).run("alerts", "test", code=1).stdout
    assert "not `whsec_`" in project.run("alerts", "test", code=1, env={"ALERT_SECRET": "not base64!"}).stdout
    receiver.start()
    assert project.json("alerts", "test") == [{"webhook": "env:ALERT_URL", "ok": True, "problem": None}]
    assert [event["type"] for event in receiver.events] == ["shutgate.test"]


def test_an_alert_that_is_refused_holds_up_no_other(project, receiver):
    receiver.statuses = [400]
    run = project.gate(HOOKED).run()
    asked = [run.authorize("refund", {"n": n}).approval_id for n in range(2)]
    receiver.start()
    eventually(lambda: len(receiver.events) == 2)
    assert [event["data"]["approval_id"] for event in receiver.events] == asked[::-1]


def test_a_receiver_that_is_gone_is_not_taken_for_one_that_got_the_alert(project, receiver, caplog):
    receiver.statuses = [410, 410]
    receiver.start()
    assert "410" in project.write(HOOKED).run("alerts", "test", code=1).stdout
    project.gate().run().authorize("refund")
    eventually(lambda: "410" in caplog.text)
    assert project.json("status")["undelivered"] == [] and receiver.events == []


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [("ALERT_SECRET", "whsec_", "followed by base64"), ("ALERT_URL", "http://a:b@127.0.0.1/", "no user name")],
)
def test_a_useless_secret_or_url_is_named(project, receiver, variable, value, cause):
    assert cause in project.write(HOOKED).run("alerts", "test", code=1, env={variable: value}).stdout


def test_urgent_alerts_go_before_a_flood_of_approvals(any_project, receiver):
    with any_project.gate(HOOKED) as gate:
        gate.decision_point._maintenance._webhook_sender.dispatch = lambda webhooks: None
        for number in range(30):
            gate.run().authorize("refund", {"n": number})
        for _ in range(6):
            gate.run().authorize("unknown")
    receiver.start()
    any_project.gate()
    assert eventually(lambda: receiver.events)[0]["type"] == "shutgate.deny_spike"


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_every_alert_for_that_long(project, receiver, as_date):
    receiver.statuses = [429]
    receiver.retry_after = formatdate(time.time() + 120, usegmt=True) if as_date else "120"
    receiver.start()
    gate = project.gate(HOOKED)
    store = gate.decision_point.store
    gate.run().authorize("refund")
    eventually(lambda: outbox.backlog(store)[0].problem)
    gate.admin().block(Target("all"), 600, "Drill", "lead")
    store.now = lambda: time.time() + 80
    assert outbox.next_due(store, "env:ALERT_URL") is None and len(receiver.ids) == 1
    store.now = lambda: time.time() + 121
    eventually(lambda: len(receiver.events) == 2)


@pytest.mark.parametrize(
    ("scheme", "start", "delivered"),
    [
        ("http", b"HTTP/1.1 200 OK\r\n\r\n", True),
        ("http", b"HTTP/1.1 200 OK\r\nx: ", False),
        ("http", b"", False),
        ("https", b"\x16\x03\x03\x10\x00", False),  # the start of a long record of the TLS handshake
    ],
)
def test_a_reply_that_drips_ends_at_the_deadline(monkeypatch, scheme, start, delivered):
    def drip():
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(start)
            while True:
                connection.sendall(b"x")
                time.sleep(0.02)

    assert 15 <= webhooks.TIMEOUT_SECONDS <= 30  # as Standard Webhooks recommends
    monkeypatch.setattr(webhooks, "TIMEOUT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, daemon=True).start()
        with nullcontext() if delivered else pytest.raises(webhooks.Undelivered, match="did not answer within"):
            webhooks.post(f"{scheme}://127.0.0.1:{listener.getsockname()[1]}/", None, "msg_1", "{}")


def post_to(receiver):
    webhooks.post(receiver.url, bytes(range(24)), "msg_1", "{}")


def test_a_redirect_is_not_followed_and_no_logger_hears_the_url(receiver, caplog):
    caplog.set_level("INFO")  # at which httpx2's client logs each URL
    receiver.start().statuses.append(307)
    with pytest.raises(webhooks.Undelivered, match=r"^the receiver answered 307$"):
        post_to(receiver)
    assert len(receiver.ids) == 1 and "PATH-IS-SECRET" not in caplog.text


@pytest.mark.parametrize("prefix", ["http://", ""])
def test_the_proxy_in_the_environment_is_used_unless_the_host_is_exempt(receiver, monkeypatch, prefix):
    receiver.start()
    monkeypatch.setenv("no_proxy", "")
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", f"{prefix}127.0.0.1:{proxy.start().server_port}")
        post_to(receiver)
        assert (len(proxy.events), len(receiver.events)) == (1, 0)
        monkeypatch.setenv("no_proxy", "example.com,127.0.0.1")
        post_to(receiver)
        assert (len(proxy.events), len(receiver.events)) == (1, 1)


def test_a_certificate_must_be_trusted_and_a_process_that_ends_sends_over_tls(project):
    with Receiver() as receiver:
        receiver.socket = server_tls(project.folder).wrap_socket(receiver.socket, server_side=True)
        receiver.start().url = receiver.url.replace("http:", "https:")
        with pytest.raises(webhooks.Undelivered, match=r"reached \(its TLS certificate was rejected\)$"):
            post_to(receiver)
        environ = {"ALERT_URL": receiver.url, "ALERT_SECRET": SECRET, "SSL_CERT_FILE": str(project.folder / "ca.pem")}
        script = "import shutgate; gate = shutgate.Gate(); gate.run().authorize('refund', {})"
        assert project.write(HOOKED).python(script, env=project.environ(**environ)).wait() == 0
        assert len(receiver.events) == 1


def test_a_receiver_that_is_slower_than_each_process_still_gets_every_alert(project, receiver, monkeypatch):
    monkeypatch.setattr(sender, "_FLUSH_SECONDS", 0.1)
    receiver.may_answer.clear()
    receiver.start()
    for number in range(3):
        with project.gate(HOOKED) as gate:
            gate.run().authorize("refund", {"n": number})
            eventually(lambda number=number: len(receiver.ids) > number)
    receiver.may_answer.set()
    assert len(set(receiver.ids)) == 3
