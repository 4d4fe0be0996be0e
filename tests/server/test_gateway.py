"""What all endpoints share: sign-in, the checks on a request, health, metrics, workers and the drain."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.rigs.gateway import Gateway, bearer, token
from tests.rigs.mcp_http import HttpWire, messages
from tests.rigs.project import eventually
from tests.rigs.wire import WIRE_SERVER, received

POLICY = f"""
    policy:
      allowlist: [kb.read, a.ignore, a.echo, {{capped: {{limits: [{{calls: 10, per: agent}}]}}}}]
      writes: [pay]
    agents:
      bot: {{token: env:BOT_TOKEN}}
      filed: {{token: "file:token.txt"}}
      short: {{token: env:SHORT_TOKEN}}
      empty: {{token: env:EMPTY_TOKEN}}
    operators:
      ops: {{token: env:OPS_TOKEN, can: [read, approve, block, metrics]}}
    servers:
      a: {{command: {WIRE_SERVER}}}
"""


def metrics(gateway):
    text = gateway.http.get("/metrics", headers=bearer("ops")).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name.removeprefix("shutgate_"), *sample.labels.values()): sample.value for sample in samples}


def until_closed(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def test_only_a_fit_token_signs_in_and_strangers_cannot_fill_the_log(project):
    gateway = Gateway(project.write(POLICY), env={"SHORT_TOKEN": "abc", "EMPTY_TOKEN": ""})
    assert gateway.errors().count("lets nobody in") == 3
    wrong = ["Bearer abc", "Bearer", f"Basic {token('bot')}", token("bot"), f"Bearer {token('bot')}x", b"Bearer \xff"]
    for headers in [{}, {"x-api-key": ""}, *({"Authorization": value} for value in wrong)] * 10:
        response = gateway.evaluate("kb.read", headers=headers)
        assert (response.status_code, response.headers["www-authenticate"][:6]) == (401, "Bearer")
    assert gateway.http.post("/mcp/nothing").status_code == gateway.http.get("/metrics").status_code == 401
    assert gateway.evaluate("kb.read", headers=bearer("ops")).status_code == 403
    assert gateway.http.get("/metrics", headers=bearer("bot")).status_code == 403
    assert metrics(gateway)["failed_sign_ins_total",] == 84
    assert gateway.stop() == 0
    failures = project.records(event="sign_in_failed")
    assert len(failures) <= 2 and sum(record["count"] for record in failures) == 84
    assert project.records(event="decision") == []


def test_a_token_is_rotated_without_a_restart(project):
    (project.folder / "token.txt").write_text(token("old") + "\n")
    gateway = Gateway(project.write(POLICY))

    def status(name):
        return gateway.evaluate("kb.read", headers=bearer(name)).status_code

    assert (status("old"), status("new")) == (200, 401)
    (project.folder / "token.txt").write_text(token("new"))
    eventually(lambda: (status("old"), status("new")) == (401, 200))
    (project.folder / "token.txt").write_text(token("bot"))
    eventually(lambda: (status("new"), status("bot")) == (401, 401) and "Give each its own" in gateway.errors())


def test_a_start_that_cannot_work_says_why(project):
    shared = {"BOT_TOKEN": token("x"), "OPS_TOKEN": token("x")}
    assert "is also that of `bot`" in project.write(POLICY).run("serve", "--port", 0, env=shared, code=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in project.run("serve", "--port", taken.getsockname()[1], code=2).stderr
    assert "shutgate.yaml:" in project.write("policy: [").run("serve", "--port", 0, code=2).stderr


def test_host_origin_and_repeated_headers(project):
    gateway = Gateway(project.write(POLICY), "--allow-host", "Gate.example.com")
    for status, headers in [
        (200, {"Host": "localhost:1"}),
        (200, {"Host": "[::1]:8750", "Origin": "http://[::1]:8750"}),
        (200, {"Host": "gate.example.com"}),
        (200, {"Origin": "https://gate.example.com"}),
        (200, {"Origin": gateway.url}),
        (403, {"Host": "other.example.com"}),
        (403, {"Host": "other.example.com", "Origin": "http://other.example.com"}),
        (403, {"Host": "127.0.0.1.example.com"}),
        (403, {"Host": "localhost@example.com"}),
        (403, {"Origin": "http://127.0.0.1:1"}),
        (403, {"Origin": "null"}),
    ]:
        assert gateway.evaluate("kb.read", headers=bearer("bot") | headers).status_code == status, headers
    assert gateway.http.get("/healthz", headers=[("Shutgate-User", "a"), ("Shutgate-User", "b")]).status_code == 400
    assert gateway.http.get("/healthz", headers=[("Accept", "a/b"), ("Accept", "c/d")]).status_code == 200


def test_slow_large_and_malformed_requests_are_refused(project):
    gateway = Gateway(project.write(POLICY), patch="shutgate.server.http.connection.REQUEST_SECONDS = 0.5")
    head = f"POST /mcp/a HTTP/1.1\r\nHost: localhost\r\nx-api-key: {token('bot')}\r\nContent-Type: application/json\r\n"
    cases = [
        ("", b""),
        (head, b"408"),
        (head + "Content-Length: 100\r\n\r\n{", b"408"),
        (head + "Content-Length: 99999999999\r\n\r\n", b"413"),
        (head + "X: " + "x" * 70_000, b"431"),
        (head + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", b"400"),
        ("CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n", b"400"),
        (head + "Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 100\r\n\r\n{", b"408"),
        ("\x16\x03\x01 not HTTP\r\n\r\n", b"400"),
    ]
    connections = [gateway.connect() for _ in cases]
    for connection, (sent, _) in zip(connections, cases, strict=True):
        connection.sendall(sent.encode())
    assert gateway.evaluate("kb.read").json()["decision"] is True
    assert [until_closed(connection)[9:12] for connection in connections] == [status for _, status in cases]
    assert "failed" not in gateway.errors()


def test_an_offer_of_another_protocol_is_ignored(project):
    gateway = Gateway(project.write(POLICY))
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    for size in (1, 1, 500_000):
        assert gateway.evaluate("kb.read", {"q": "x" * size}, bearer("bot") | offer).json()["decision"] is True


def test_a_client_that_stops_reading_is_dropped(project):
    gateway = Gateway(project.write(POLICY), patch="shutgate.server.http.connection.UNREAD_SECONDS = 0")
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "echo", "arguments": {"q": "é" * 10**6 * 3}},
    }
    body, connection = json.dumps(call, ensure_ascii=False).encode(), gateway.connect()
    head = f"POST /mcp/a HTTP/1.1\r\nHost: localhost\r\nx-api-key: {token('bot')}\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    assert connection.recv(12) == b"HTTP/1.1 200"

    def dropped():
        with suppress(ConnectionError):
            return not connection.send(b"\r\n")
        return True

    eventually(dropped)


def test_health_follows_the_policy_and_the_store(project):
    gateway = Gateway(project.write(POLICY))

    def health():
        response = gateway.http.get("/healthz")
        return response.status_code, response.json()["policy"], response.json()["store"]

    assert health() == (200, "ok", "ok")
    project.write("policy: [")
    eventually(lambda: health() == (503, "invalid", "ok"))
    assert gateway.evaluate("kb.read").json()["context"]["reason"] == "policy_invalid"
    assert HttpWire(gateway, "a").reason("ignore") == "policy_invalid" and received(project) == []
    assert metrics(gateway)["policy_valid",] == 0
    project.write(POLICY)
    eventually(lambda: health() == (200, "ok", "ok"))
    os.rename(project.store, project.folder / "moved")
    eventually(lambda: health() == (503, "ok", "down"))
    assert gateway.evaluate("kb.read").json()["context"]["reason"] == "audit_unavailable"


def test_workers_share_limits_and_metrics_and_are_replaced(any_project):
    gateway = Gateway(any_project.write(POLICY), workers=3)
    series = set(metrics(gateway))
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: gateway.evaluate("capped").json()["decision"], range(60))) == 10
    for number in range(5):
        gateway.evaluate(f"made.up{number}", headers=bearer("bot", user=f"u{number}"))
    gateway.evaluate("pay")
    any_project.run("block", "kb.read", "--for", "5m", "--reason", "Drill")
    before = gateway.workers()
    os.kill(before[0], signal.SIGKILL)
    eventually(lambda: len(set(gateway.workers()) - set(before)) == 1)
    seen = metrics(gateway)
    assert set(seen) == series
    assert {key[1:]: value for key, value in seen.items() if key[0] == "decisions_total" and value} == {
        ("allow", "policy_ok"): 10,
        ("deny", "limit_exceeded"): 50,
        ("deny", "tool_not_allowed"): 5,
        ("approval_required", "write_needs_approval"): 1,
    }
    assert (seen["decision_seconds_count",], seen["pending_approvals",], seen["blocks", "operator"]) == (66, 1, 1)
    assert {gateway.evaluate("kb.read").json()["context"]["reason"] for _ in range(10)} == {"incident_deny"}


def test_workers_do_not_outlive_a_killed_supervisor(project):
    gateway = Gateway(project.write(POLICY), workers=2)
    gateway.process.kill()
    assert gateway.process.stdout.read() == ""  # which ends when the last of them has
    with pytest.raises(ConnectionRefusedError):
        gateway.connect()


def test_sigterm_lets_calls_finish_and_records_those_cut_short(project, sdk_url):
    policy = POLICY.replace("kb.read", "sdk.wait") + f"      sdk: {{url: '{sdk_url}'}}\n"
    gateway, mark = Gateway(project.write(policy), "--drain", "2s", workers=2), project.folder / "mark"
    session = HttpWire(gateway, "sdk").begin()
    standing = session.open("GET")
    with ThreadPoolExecutor() as pool:
        finishing = pool.submit(session.text, "wait", {"mark": str(mark)})
        endless = pool.submit(HttpWire(gateway, "a", modern=True).request, "tools/call", name="ignore")
        eventually(lambda: mark.with_suffix(".begun").exists() and received(project, "tools/call"))
        gateway.process.terminate()
        assert list(messages(standing)) == []
        mark.with_suffix(".go").touch()
        assert finishing.result() == "Waited."
        assert "The gateway is stopping" in endless.result()["error"]["message"]
    assert gateway.process.wait() == 0
    assert [(r["tool"], r["status"]) for r in project.records(event="result")] == [
        ("sdk.wait", "ok"),
        ("a.ignore", "error"),
    ]


def test_a_call_that_outlasts_the_drain_gets_its_error_through_another_worker(project):
    gateway = Gateway(project.write(POLICY), "--drain", "1s", workers=2)
    session = HttpWire(gateway, "a").begin()
    holder = gateway.workers()[int(session.headers["Mcp-Session-Id"][0])]
    os.kill(holder, signal.SIGSTOP)  # so that the other worker takes the next connection, which is kept
    try:
        assert gateway.http.get("/healthz").status_code == 200
    finally:
        os.kill(holder, signal.SIGCONT)
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(session.request, "tools/call", id=77, name="ignore")
        eventually(lambda: received(project, "tools/call"))
        gateway.process.terminate()
        assert endless.result()["id"] == 77
        assert "may or may not have taken effect" in endless.result()["error"]["message"]
    assert gateway.process.wait() == 0
