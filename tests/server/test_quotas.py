"""One caller cannot use up a worker's memory, its event loop or the log."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from itertools import accumulate
from pathlib import Path

import pytest

from shutgate.server import quotas
from shutgate.server.endpoint import Endpoint
from shutgate.server.endpoints import ENDPOINTS, register
from shutgate.server.quotas import MemoryBudget, Quotas, Throttled
from shutgate.server.request import Request
from tests.rigs.gateway import Gateway, bearer, evaluation, token
from tests.rigs.project import eventually
from tests.rigs.provider import Call, events
from tests.rigs.routes import HELLO, KEYS, Routes
from tests.rigs.wire import WIRE_SERVER

AUTHZEN, MCP, CHAT = "/access/v1/evaluation", "/mcp/a", "/v1/chat/completions"
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
MIB = 2**20


def start(project, *words, patch=None):
    routes = Routes(project)
    routes.write(
        main={"prepaid": None},
        policy={"allowlist": ["kb.read", "a.echo"], "routes": ["returns"]},
        agents={name: {"token": f"env:{name.upper()}_TOKEN", "tenants": "any"} for name in ("bot", "other")},
        operators={"ops": {"token": "env:OPS_TOKEN", "can": ["read", "metrics"]}},
        servers={"a": {"command": json.loads(WIRE_SERVER)}},
    )
    return Gateway(project, *words, tokens=("bot", "other", "ops"), env=KEYS, patch=patch), routes.main


def body_for(path, value, name=None):
    """A call that the policy allows, unless it is given another tool's or route's name."""
    if path == AUTHZEN:
        return evaluation(name or "kb.read", {"v": value})
    if path == MCP:
        params = {"name": name or "echo", "arguments": {"v": value}}
        return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return {"model": name or "returns", "messages": [{"role": "user", "content": value}]}


def post(gateway, path, body, agent="bot", tenant="acme"):
    return gateway.http.post(path, json=body, headers=bearer(agent, tenant=tenant))


def until_closed(connection):
    received = b""
    with suppress(ConnectionResetError):
        while chunk := connection.recv(65536):
            received += chunk
    return received


def test_a_body_with_too_many_values_is_refused_and_what_real_agents_send_is_not(project):
    gateway, provider = start(project)
    for path, limit in [(AUTHZEN, "100,000"), (MCP, "100,000"), (CHAT, "150,000")]:
        for value in ([0.1] * 151_000, [[[0.1]]] * 51_000, [1] * 451_000, [10**4000] * 100):
            response = post(gateway, path, body_for(path, value))
            assert (response.status_code, f"more than {limit} JSON values" in response.text) == (413, True)
    response = post(gateway, CHAT, body_for(CHAT, "a" * 13 * MIB + "😀"))
    assert (response.status_code, "12 MiB of text that is not ASCII" in response.text) == (413, True)
    assert provider.received == []

    table = '1.5,"Zoë",[2]\n' * 200_000
    photo = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 20 * MIB}}]
    assert post(gateway, CHAT, body_for(CHAT, table)).status_code == 200
    assert post(gateway, CHAT, body_for(CHAT, photo)).status_code == 200
    assert post(gateway, "/v1/embeddings", {"model": "returns", "input": [[99_999] * 147] * 2048}).status_code == 200
    assert post(gateway, AUTHZEN, body_for(AUTHZEN, [[0.0123456789] * 1536] * 50)).json()["decision"] is True


def test_an_agent_has_only_its_share_of_memory_until_its_calls_end(project):
    gateway, provider = start(project, "--request-memory", 16)
    provider.answer = Call.stall
    large = {path: body_for(path, "a" * 2 * MIB) for path in (AUTHZEN, MCP, CHAT)}
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(post, gateway, CHAT, large[CHAT]) for _ in range(2)]
        try:
            eventually(lambda: len(provider.received) == 2)
            for path, body in large.items():
                response = post(gateway, path, body)
                assert (response.status_code, response.headers["retry-after"]) == (429, "2")
                assert "its 12 MiB of memory" in response.text
            chunked = iter([json.dumps(large[CHAT]).encode()])
            assert gateway.http.post(CHAT, content=chunked, headers=bearer("bot", tenant="acme")).status_code == 429
            assert post(gateway, AUTHZEN, body_for(AUTHZEN, "small")).json()["decision"] is True
            assert post(gateway, AUTHZEN, large[AUTHZEN], "other").json()["decision"] is True
        finally:
            provider.released.set()
    assert [each.result().status_code for each in waiting] == [200, 200]
    assert [post(gateway, CHAT, large[CHAT]).status_code for _ in range(4)] == [200] * 4
    assert project.records(outcome="deny") == []


def test_a_stream_under_way_holds_little_of_the_quota(project):
    gateway, provider = start(project, "--request-memory", 16)

    def first_event_then_wait(call):
        first, *rest = events(call.path, call.body, 10, 5)
        yield first
        provider.released.wait()
        yield from rest

    provider.answer = lambda call: call.stream(first_event_then_wait(call))
    body = {**body_for(CHAT, "é" * 150_000), "stream": True}  # While it is being decided, it counts as 5 MiB.
    streams = [
        project.enter_context(gateway.http.stream("POST", CHAT, json=body, headers=bearer("bot", tenant="acme")))
        for _ in range(6)
    ]
    provider.released.set()
    assert [stream.read().endswith(b"[DONE]\n\n") for stream in streams] == [True] * 6


def test_replies_that_are_not_read_stay_in_the_quota(project):
    gateway, provider = start(project, "--request-memory", 16)
    provider.answer = lambda call: call.json({"choices": [{"text": "a" * 24 * MIB}]})
    with gateway.http.stream("POST", CHAT, json={"model": "returns", **HELLO}, headers=bearer("bot", tenant="acme")):
        assert post(gateway, AUTHZEN, evaluation("kb.read")).status_code == 429
    eventually(lambda: post(gateway, AUTHZEN, evaluation("kb.read")).status_code == 200)


def test_a_loop_of_refused_calls_gets_429_and_is_summed_up(project):
    gateway, _ = start(project, patch="shutgate.server.quotas.TENANT_REFUSALS = (3, 0.001)")
    assert {post(gateway, AUTHZEN, evaluation("kb.read")).status_code for _ in range(10)} == {200}
    loops = [(AUTHZEN, "a", 200), (MCP, "b", 200), (CHAT, "c", 403), (AUTHZEN, "x" * 300, 200)]
    for path, tenant, status in loops:
        responses = [post(gateway, path, body_for(path, "", "ungranted"), tenant=tenant) for _ in range(10)]
        assert [response.status_code for response in responses] == [status] * 4 + [429] * 6
        assert "Stop repeating" in responses[-1].text and int(responses[-1].headers["retry-after"]) > 0
    assert post(gateway, AUTHZEN, evaluation("kb.read")).json()["decision"] is True
    assert post(gateway, AUTHZEN, evaluation("kb.read"), "other", "a").json()["decision"] is True
    assert "shutgate_throttled_requests_total 24.0" in gateway.http.get("/metrics", headers=bearer("ops")).text
    gateway.stop()
    summaries = project.records(event="throttled")
    assert {(record["agent"], record["cause"]) for record in summaries} == {("bot", "too_many_refusals")}
    assert len(summaries) <= 2 and sum(record["count"] for record in summaries) == 24
    assert len(project.records(outcome="deny")) == 16


def test_changing_tenant_does_not_escape_the_rate_and_time_restores_it(monkeypatch):
    now = 0.0
    monkeypatch.setattr(quotas.time, "monotonic", lambda: now)
    quota = Quotas(MIB).of("bot")
    for number in range(4001):
        quota.check_refusals(b"%d" % number)
        quota.count_refusal(b"%d" % number)
    pytest.raises(Throttled, quota.check_refusals, b"new")
    now = 0.01
    quota.check_refusals(b"new")


def test_agents_that_fill_the_worker_leave_room_for_another():
    memory = MemoryBudget(256 * MIB)
    memory.add("first", 192 * MIB)
    memory.add("second", 64 * MIB)
    assert "gateway's 256 MiB" in pytest.raises(Throttled, memory.check, "second", 1).value.message
    memory.check("third", 8 * MIB)
    pytest.raises(Throttled, memory.check, "third", 8 * MIB + 1)


def test_an_agent_does_not_queue_behind_the_work_of_another():
    async def order_of_turns():
        worker, order = Quotas(MIB), []

        async def call(agent, work_seconds):
            await worker.of(agent).pacer.take_turn(work_seconds)
            order.append(agent)

        await asyncio.gather(*(call("busy", 0.02) for _ in range(4)), call("quiet", 0.0001))
        return order

    assert asyncio.run(order_of_turns()).index("quiet") == 1


@pytest.mark.parametrize("is_alone", [True, False])
def test_an_agent_pauses_after_long_work_only_if_another_is_calling(is_alone):
    async def has_next_turn():
        worker = Quotas(MIB)
        if not is_alone:
            await worker.of("quiet").pacer.take_turn(0.0001)
        await worker.of("busy").pacer.take_turn(1000)
        next_turn = asyncio.create_task(worker.of("busy").pacer.take_turn(1000))
        await asyncio.wait([next_turn], timeout=10 if is_alone else 0.1)
        return next_turn.done()

    assert asyncio.run(has_next_turn()) == is_alone


class Arrived:
    """Stands in for the exchange of a request that has come whole."""

    method, path, query, has_arrived = "POST", "/", b"", True

    def __init__(self, body, zeros=0):
        self.body = body
        self.headers = [(b"content-length", b"0" * zeros + b"%d" % len(body))]

    async def read(self):
        return [self.body]


def test_parsed_bodies_do_not_pile_up_while_they_wait_for_their_turns(monkeypatch):
    held = []

    def parse(body):
        held.append(+1)
        return json.loads(body)

    async def read(pacer):
        await Request(Arrived(b"[%b[]]" % (b"[]," * 30_000)), pacer).json(MIB)
        held.append(-1)

    async def read_all():
        pacer = Quotas(MIB).new_pacer()
        await asyncio.gather(*(read(pacer) for _ in range(8)))

    monkeypatch.setattr("shutgate.server.request.parse_json", parse)
    asyncio.run(read_all())
    assert max(accumulate(held)) <= 2


def test_a_scanned_body_keeps_the_weight_of_its_long_numbers():
    request = Request(Arrived(json.dumps([10**4000] * 20 + ["," * 100_000]).encode()), Quotas(MIB).new_pacer())
    asyncio.run(request.json(MIB))
    assert request.is_large


def test_a_length_may_begin_with_any_number_of_zeros():
    assert asyncio.run(Request(Arrived(b"[1]", zeros=5000), Quotas(MIB).new_pacer()).json(MIB)) == [1]


def test_a_connection_takes_only_so_many_requests_headers_and_chunks(project):
    gateway, _ = start(project)
    pipelined = gateway.connect()
    pipelined.sendall(HEALTH * 1000)
    replies = until_closed(pipelined)
    assert replies.count(b"HTTP/1.1 200") == 17 and replies.count(b"connection: close") == 1

    body = json.dumps(evaluation("kb.read")).encode()
    head = f"POST {AUTHZEN} HTTP/1.1\r\nHost: localhost\r\nx-api-key: {token('bot')}\r\nShutgate-Tenant: acme\r\n"
    head = head.encode() + b"Content-Type: application/json\r\n"
    call = head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    cases = [
        (call * 5 + HEALTH[:-2] + b"Connection: close\r\n\r\n", [b"200"] * 6),
        (head + b"a:\r\n" * 300, [b"431"]),
        (head + b"Transfer-Encoding: chunked\r\n\r\n" + b"1\r\n \r\n" * 5000, [b"400"]),
    ]
    for sent, statuses in cases:
        connection = gateway.connect()
        connection.sendall(sent)
        assert re.findall(rb"HTTP/1.1 (\d+)", until_closed(connection)) == statuses

    for _ in range(20):  # The client leaves while its requests are still queued.
        with gateway.connect() as connection:
            connection.sendall(call * 10)
    assert post(gateway, AUTHZEN, evaluation("kb.read")).json()["decision"] is True
    gateway.stop()
    assert "failed" not in gateway.errors()


@pytest.mark.parametrize(("budget", "limit"), [("MAX_IDLE_CONNECTIONS", 5), ("MAX_BUFFERED_BYTES", 300_000)])
def test_the_oldest_waiting_connections_make_way_but_not_a_call_under_way(project, budget, limit):
    module = "shutgate.server.http.connection"
    gateway, provider = start(project, patch=f"{module}.{budget} = {limit}")
    provider.answer = Call.stall
    with ThreadPoolExecutor() as pool:
        under_way = pool.submit(post, gateway, CHAT, body_for(CHAT, "Hello"))
        try:
            eventually(lambda: provider.received)
            strangers = []
            for _ in range(10):
                strangers.append(gateway.connect())
                strangers[-1].sendall(HEALTH[:-2] + b"X: " + b"x" * 50_000)
                assert gateway.http.get("/healthz").status_code == 200
            assert until_closed(strangers[0]).startswith(b"HTTP/1.1 503")
            strangers[-1].sendall(b"\r\n\r\n")
            assert strangers[-1].recv(12) == b"HTTP/1.1 200"
        finally:
            provider.released.set()
    assert under_way.result().status_code == 200


def test_an_unfinished_endpoint_cannot_be_registered():
    class Silent(Endpoint):
        paths = ("/new",)

    class Nowhere(Endpoint):
        async def answer(self, request):
            await request.respond(200)

    class Rival(Nowhere):
        paths = ("/healthz",)

    for endpoint, cause in [(Silent, "does not define answer"), (Nowhere, "needs `paths`"), (Rival, "both serve")]:
        with pytest.raises(TypeError, match=cause):
            register(*ENDPOINTS, endpoint)


def test_a_request_that_has_ended_is_freed_without_waiting_for_the_collector(project):
    """Its quota is given back at once, so a cycle that kept its body would be memory that nothing counts."""
    gateway, provider = start(project, patch="gc.disable()")
    (worker,) = gateway.workers()

    def resident_bytes():
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(worker)])) * 1024

    def call_each_way():
        for path in (AUTHZEN, MCP, CHAT):
            for name in (None, "ungranted"):
                assert post(gateway, path, body_for(path, "a" * 2 * MIB, name)).status_code in (200, 403)
            headers = bearer("bot", tenant="acme") | {"Content-Type": "application/json"}
            assert gateway.http.post(path, content=b'["' + b"a" * 2 * MIB, headers=headers).status_code in (400, 403)
        provider.received.clear()

    for _ in range(3):
        call_each_way()
    before = resident_bytes()
    for _ in range(12):
        call_each_way()
    assert resident_bytes() - before < 16 * MIB


def test_the_list_of_published_models_is_not_loaded_on_the_event_loop(project):
    """Loading it is slow, and a long request needs it for the model's context window."""
    Routes(project).write(agents={"bot": {"token": "env:BOT_TOKEN", "tenants": "any"}})
    say_where = "print('on the loop:', threading.current_thread() is threading.main_thread(), file=sys.stderr)"
    hook = f"sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'genai_prices' and {say_where})"
    gateway = Gateway(project, env=KEYS, tokens=("bot",), patch=f"sys.flags ; import threading; {hook}")
    assert post(gateway, CHAT, body_for(CHAT, "a" * 200_000)).status_code == 402
    assert re.findall("on the loop: (.+)", gateway.errors()) == ["False"]


def test_a_burst_of_unfinished_heads_does_not_push_out_a_request_that_arrived_with_it(project):
    module = "shutgate.server.http.connection"
    patch = f"{module}.MAX_BUFFERED_BYTES = 300_000"
    gateway, _ = start(project, patch=patch)
    (worker,) = gateway.workers()
    caller, *strangers = (
        project.enter_context(socket.create_connection(("127.0.0.1", gateway.port))) for _ in range(9)
    )
    for connection in (caller, *strangers):
        connection.sendall(HEALTH)
        assert b" 200 " in connection.recv(65536)
    os.kill(worker, signal.SIGSTOP)  # so that it reads them all in one turn
    try:
        caller.sendall(HEALTH)
        for stranger in strangers:
            stranger.sendall(b"GET / HTTP/1.1\r\nx: " + b"a" * 60_000)
    finally:
        os.kill(worker, signal.SIGCONT)
    assert b" 503 " in until_closed(strangers[0])
    assert b" 200 " in caller.recv(65536)


@pytest.mark.parametrize("streams", [False, True])
def test_large_replies_are_read_one_at_a_time_and_none_is_lost(project, streams):
    gateway, provider = start(project, "--request-memory", 16)
    (worker,) = gateway.workers()
    callers, text = 24, "a" * 12 * MIB
    everyone_has_asked = threading.Barrier(callers)
    reply = json.dumps({"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": "stop"}]}).encode()

    def answer(call):
        everyone_has_asked.wait()
        small_events = b": %b\n\n" % (b"a" * 1000) * 1000  # so that the large one is not in the stream's last read
        call.stream([b"data: %b\n\n" % reply, small_events, b"data: [DONE]\n\n"] if streams else [reply])

    def peak_bytes():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker}/status").read_text())[1]) * 1024

    def read_late():
        with closing(HTTPConnection("127.0.0.1", gateway.port)) as connection:
            connection.request("POST", CHAT, json.dumps(body), bearer("bot", tenant="acme"))
            time.sleep(2)
            return connection.getresponse().read()

    if not os.path.exists(f"/proc/{worker}"):
        pytest.skip("needs /proc")
    provider.answer, before = answer, peak_bytes()
    body = {**body_for(CHAT, "Hello"), "stream": streams}
    with ThreadPoolExecutor(callers) as pool:
        assert all(pool.map(lambda _: reply in read_late(), range(callers)))
    assert peak_bytes() - before < callers * len(text) / 2
    assert post(gateway, AUTHZEN, body_for(AUTHZEN, "a" * 4 * MIB)).json()["decision"] is True
