"""How a provider is reached: its headers, its proxy, its certificate authority and secrets that a command prints."""

import asyncio
import base64
import json
import socket
import time
from types import SimpleNamespace

import pytest

from shutgate import Policy, PolicyError
from shutgate.policy import secret_commands
from shutgate.review.diff.models import model_growth
from tests.models.test_sends import STANDBY, denied, failed, stored_bytes
from tests.rigs.commands import invoke
from tests.rigs.network import Tinyproxy, server_tls
from tests.rigs.provider import Provider, closed_url, events
from tests.rigs.routes import HELLO, KEYS
from tests.rigs.wire import Wire

COUNTING = ["sh", "-c", "echo >> runs; echo token-number-$(wc -l < runs)"]


@pytest.fixture
def secure(routes):
    """The main provider is behind TLS, with a certificate from the private authority `ca.pem`."""
    routes.main = Provider(routes.project, tls=server_tls(routes.project.folder))
    return routes


@pytest.fixture
def age_secrets(monkeypatch):
    def age(seconds):
        clock = SimpleNamespace(time=lambda: time.time() + seconds, monotonic=time.monotonic)
        monkeypatch.setattr(secret_commands, "time", clock)

    return age


def keys_sent(routes):
    return [got.headers["authorization"].removeprefix("Bearer ") for got in routes.main.received]


@pytest.mark.parametrize(
    ("api", "auth", "sent"),
    [
        ("anthropic", None, {"x-api-key": "KEY"}),
        ("anthropic", "bearer", {"authorization": "Bearer KEY"}),
        ("openai", "Api-Key", {"api-key": "KEY"}),
    ],
)
def test_auth_says_which_header_carries_the_key(routes, api, auth, sent):
    routes.run(api=api, main={"auth": auth}).dispatch("returns", HELLO)
    headers, key = routes.main.received[0].headers, KEYS["MAIN_KEY"]
    assert {name: value.replace(key, "KEY") for name, value in headers.items() if key in value} == sent


def test_further_headers_are_sent_and_their_secrets_are_not_echoed(routes, dispatch):
    run = routes.run(main={"headers": {"X-Team": "returns", "X-Gateway-Key": "env:SPARE_KEY"}})
    routes.main.answer = lambda call: call.json({"error": {"message": call.headers["x-gateway-key"]}}, 400)
    assert failed(dispatch, run).body["error"]["message"] == "[redacted]"
    assert routes.main.received[0].headers.items() >= {"x-team": "returns", "x-gateway-key": KEYS["SPARE_KEY"]}.items()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"headers": {"Host": "elsewhere.example"}}, "already set"),
        ({"headers": {"Authorization": "env:SPARE_KEY"}}, "already set"),
        ({"headers": {"X": "a\r\nY: b"}}, "one line"),
        ({"auth": "bearer", "secret": None}, "there is none"),
        ({"proxy": "http://user:hunter-2000@proxy.example:3128"}, "holds a password"),
        ({"proxy": "socks5://proxy.example"}, "HTTP proxy"),
        ({"ca": "ca.pem"}, "without TLS"),
        ({"secret": {"command": "gcloud auth print-access-token"}}, "Expected a list"),
        ({"secret": {"command": ["echo", "${HOME}"]}}, "fixed words"),
    ],
)
def test_a_setting_that_cannot_work_is_a_load_error(routes, settings, said):
    with pytest.raises(PolicyError, match=said) as raised:
        routes.write(main=settings).gate()
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize("tls", [True, False])
def test_a_call_goes_through_the_proxy_whose_password_goes_no_further(routes, dispatch, monkeypatch, tls):
    if tls:
        routes.main = Provider(routes.project, tls=server_tls(routes.project.folder))
    proxy = Tinyproxy(routes.project)
    monkeypatch.setenv("PROXY", proxy.url)
    run = routes.run(main={"proxy": "env:PROXY", "ca": "ca.pem" if tls else None})
    assert dispatch(run, HELLO)["id"] == dispatch(run, {**HELLO, "stream": True})[0]["id"] == "r1"
    expected = f"CONNECT {routes.main.host}" if tls else f"POST {routes.main.url}/chat/completions"
    assert set(proxy.requests()) == {f"{expected} HTTP/1.1"}
    assert ["proxy-authorization" in got.headers for got in routes.main.received] == [False, False]
    assert b"hunter" not in stored_bytes(routes.project)


def assert_hard_stop(routes, dispatch, main, cause, said):
    error = failed(dispatch, routes.run(main=main, returns=STANDBY))
    assert error.code == "no_connection"
    assert "`main`" in str(error) and said in str(error) and "hunter" not in str(error)
    assert routes.project.records(event="result")[-1]["cause"] == cause
    assert (routes.main.received, routes.spare.received, routes.money()) == ([], [], ("1", "0"))


@pytest.mark.parametrize(
    ("ca", "cause", "said"),
    [(None, "certificate", "certificate was rejected"), ("absent.pem", "ca", "no such file"), ("ca.key", "ca", "PEM")],
)
def test_a_certificate_that_fails_is_named_and_is_no_reason_for_the_standby(secure, dispatch, ca, cause, said):
    assert_hard_stop(secure, dispatch, {"ca": ca}, cause, said)


def test_nor_is_tls_spoken_to_a_plain_port(routes, dispatch):
    assert_hard_stop(routes, dispatch, {"base_url": f"https://{routes.main.host}"}, "tls", "TLS handshake failed")


def test_nor_is_a_host_name_that_does_not_exist(routes, dispatch, monkeypatch):
    def no_such_name(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    assert_hard_stop(routes, dispatch, {"base_url": "http://misspelt.invalid"}, "unknown_host", "no host has that name")


def test_nor_is_a_proxy_that_fails(secure, dispatch, monkeypatch):
    proxy = Tinyproxy(secure.project)
    for url, said in [
        (closed_url(secure.project).removesuffix("/v1"), "cannot be reached: connection refused"),
        (f"http://{proxy.address}", "refused, with 407"),
        (proxy.url.replace("2000", "3000"), "check the user and password"),
        (proxy.url.replace("http:", "socks5:"), "is not a URL of the form"),
    ]:
        monkeypatch.setenv("PROXY", url)
        assert_hard_stop(secure, dispatch, {"proxy": "env:PROXY", "ca": "ca.pem"}, "proxy", said)
    monkeypatch.delenv("PROXY")
    assert denied(dispatch, secure.gate.run()).reason == "secret_missing"


def test_a_provider_that_is_down_behind_a_working_proxy_is_a_reason_for_the_standby(routes, dispatch, monkeypatch):
    monkeypatch.setenv("PROXY", Tinyproxy(routes.project).url)
    down = closed_url(routes.project).replace("http:", "https:")
    assert (
        dispatch(routes.run(main={"proxy": "env:PROXY", "base_url": down}, returns=STANDBY), HELLO)["model"] == "small"
    )


def test_a_command_is_run_again_when_its_secret_expires_or_is_rejected(routes, dispatch, age_secrets):
    run = routes.run(main={"secret": {"command": COUNTING, "ttl": "1h"}})
    for seconds in (0, 3500, 3700):
        age_secrets(seconds)
        dispatch(run, HELLO)
    routes.main.fail(401)
    for seconds in (3710, 3720):
        age_secrets(seconds)
        failed(dispatch, run)
    assert [key[-1] for key in keys_sent(routes)] == ["1", "1", "2", "2", "3"]
    assert routes.project.records(event="send")[0]["secret"].startswith("command:sh -c")
    assert b"token-number-1" not in stored_bytes(routes.project)


@pytest.mark.parametrize("form", ["jwt", "expires_in", "expires_on"])
def test_an_expiry_that_the_command_states_comes_before_the_ttl(routes, age_secrets, form):
    soon = int(time.time()) + 600
    claims = base64.urlsafe_b64encode(json.dumps({"exp": soon}).encode()).decode().rstrip("=")
    printed = {"jwt": {"token": f"e30.{claims}.c2ln"}, "expires_in": {form: 600}, "expires_on": {form: soon}}[form]
    file = routes.project.folder / "token.json"
    file.write_text(json.dumps({"token": "first", **printed}))
    run = routes.run(main={"secret": {"command": ["cat", "token.json"], "field": "token", "ttl": "1h"}})
    for seconds in (0, 400, 590):
        age_secrets(seconds)
        run.dispatch("returns", HELLO)
        file.write_text('{"token": "second"}')
    assert [key == "second" for key in keys_sent(routes)] == [False, False, True]


@pytest.mark.parametrize(
    ("secret", "said"),
    [
        ({"command": ["sh", "-c", "echo $MAIN_KEY; echo $MAIN_KEY >&2; exit 3"]}, "exited with status 3"),
        ({"command": ["true"]}, "printed nothing"),
        ({"command": ["./absent"]}, "not installed"),
        ({"command": ["yes"]}, "printed more than"),
        ({"command": ["sleep", "60"]}, "did not finish within"),
        ({"command": ["printf", "a\\nb"]}, "not one line"),
        ({"command": ["echo", "{}"], "field": "token"}, "with text in `token`"),
    ],
)
def test_a_command_that_fails_is_named_to_the_operator_alone_and_is_no_reason_for_the_standby(
    routes, monkeypatch, caplog, secret, said
):
    if "sleep" in secret["command"]:
        monkeypatch.setattr(secret_commands, "TIMEOUT_SECONDS", 0.05)
    run = routes.run("0", main={"secret": secret}, returns=STANDBY)
    decision = denied(lambda run, body: run.dispatch("returns", body), run)
    assert decision.reason == "secret_missing"
    told = "its command failed, and the operator can see why in the gate's warnings"
    assert decision.detail == f"A secret of `main` is missing: {told}."
    denied(lambda run, body: run.dispatch("returns", body), run)
    (warning,) = [record.getMessage() for record in caplog.records if record.name == "shutgate.secrets"]
    assert said in warning and f"command:{secret['command'][0]} " in warning
    assert KEYS["MAIN_KEY"] not in warning and "MAIN_KEY" not in warning
    assert routes.main.received == routes.spare.received == []


def test_the_agent_of_a_server_learns_nothing_of_a_command_that_fails(project):
    server = {"url": closed_url(project), "secret": {"command": ["sh", "-c", "exit 3", "--password=hunter2"]}}
    project.write(json.dumps({"policy": {"allowlist": ["a.read"]}, "servers": {"a": server}}))
    told = json.dumps(Wire(project, "a").request("initialize", protocolVersion="2025-11-25", capabilities={}))
    assert "lacks a secret" in told and "hunter2" not in told and "status 3" not in told
    shown = invoke(project, "lock").output
    assert "command:sh exited with status 3" in shown and "hunter2" not in shown


def test_calls_share_one_run_of_a_command_and_the_event_loop_goes_on(routes):
    folder = routes.project.folder
    waits = "echo >> runs; while [ ! -e go ]; do sleep 0.02; done; echo token"
    run = routes.run(main={"secret": {"command": ["sh", "-c", waits]}})

    async def main():
        first, *others = [asyncio.create_task(run.adispatch("returns", HELLO)) for _ in range(4)]
        while not (folder / "runs").exists():
            await asyncio.sleep(0.01)
        first.cancel()
        (folder / "go").touch()
        await asyncio.gather(*others)

    asyncio.run(main())
    assert (keys_sent(routes), (folder / "runs").read_text()) == (["token"] * 3, "\n")


def test_reading_a_policy_runs_no_command(routes):
    project = routes.write(main={"secret": {"command": COUNTING}, "prepaid": False})
    assert invoke(project, "explain", "returns", "--args", json.dumps(HELLO)).exit_code == 0
    invoke(project, "check")
    invoke(project, "exposure")
    assert denied(lambda run, body: run.dispatch("backup", body), project.gate().run()).reason == "route_not_allowed"
    assert not (project.folder / "runs").exists()


def test_a_server_is_reached_through_its_proxy_with_its_authority_and_a_commands_secret(secure, monkeypatch):
    proxy = Tinyproxy(secure.project)
    monkeypatch.setenv("PROXY", proxy.url)
    server = {"url": secure.main.url, "proxy": "env:PROXY", "secret": {"command": COUNTING}}
    secure.main.fail(403)
    assert "certificate was rejected" in invoke(secure.write(servers={"s": server}), "lock", "s").output
    assert "HTTP 403" in invoke(secure.write(servers={"s": {**server, "ca": "ca.pem"}}), "lock", "s").output
    assert (set(keys_sent(secure)), set(proxy.requests())) == (
        {"token-number-1"},
        {f"CONNECT {secure.main.host} HTTP/1.1"},
    )


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"proxy": "http://proxy.example:3128"}, "through the proxy `http://proxy.example:3128`"),
        ({"ca": "ca.pem"}, "trusted by the authorities in"),
        ({"auth": "api-key"}, "its key as `api-key`"),
        ({"headers": {"X-Key": "env:SPARE_KEY"}}, "the secret `env:SPARE_KEY` in the header"),
        ({"secret": {"command": ["sh", "get key"]}}, "command:sh 'get key'"),
    ],
)
def test_each_setting_is_growth(routes, settings, said):
    address = {"base_url": "https://provider.example/v1"}
    before = Policy.load(routes.write(main=address).path)
    after = Policy.load(routes.write(main={**address, **settings}).path)
    assert [said in each.what for each in model_growth(before.rules, after.rules)] == [True]


def test_blocking_calls_share_a_connection_whether_or_not_they_stream(routes):
    run, ports = routes.run(), set()

    def answer(call):
        ports.add(call.client_address[1])
        call.succeed()

    routes.main.answer = answer
    for _ in range(2):
        run.dispatch("returns", HELLO)
        list(run.dispatch("returns", {**HELLO, "stream": True}))
    assert (len(routes.main.received), len(ports)) == (4, 1)


@pytest.mark.parametrize("tls", [False, True])
def test_a_stream_that_stays_open_after_its_last_event_holds_nobody_up(routes, dispatch, tls):
    def never_ending(call):
        yield from events(call.path, call.body, 10, 5)
        routes.main.released.wait()

    if tls:
        routes.main = Provider(routes.project, tls=server_tls(routes.project.folder))
    run = routes.run(main={"ca": "ca.pem"} if tls else {})
    routes.main.answer = lambda call: call.stream(never_ending(call))
    for _ in range(2):
        assert dispatch(run, {**HELLO, "stream": True})[-1]["choices"][0]["finish_reason"] == "stop"
    assert [result["status"] for result in routes.project.records(event="result")] == ["ok", "ok"]
