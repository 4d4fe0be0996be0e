"""What each overloading caller sends, and the replies that it should get."""

import json
from collections.abc import Callable
from dataclasses import dataclass

MIB = 2**20
AUTHZEN, MCP, CHAT = "/access/v1/evaluation", "/mcp/crm", "/v1/chat/completions"
TOKENS = {name: f"{name}-0123456789abcdef" for name in ("noisy", "blocked", "quiet")}


@dataclass(frozen=True)
class Load:
    message: Callable[[int], bytes]  # Given the number of a request, returns its bytes.
    statuses: tuple[int, ...]  # All that may be answered. The first must be, at least once.
    connections: int = 4
    distinct: int = 0  # If set, this many different requests are sent once each. Otherwise one is repeated.
    reads: bool = True
    repeats: bool = True
    has_wait_target: bool = True


def request(path: str, body: bytes, agent: str = "noisy", tenant: str = "acme") -> bytes:
    headers = f"Authorization: Bearer {TOKENS.get(agent, agent)}\r\nShutgate-Tenant: {tenant}\r\n"
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Type: application/json\r\n"
    return b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), len(body), body)


def evaluation(tool: str, value: bytes = b"1") -> bytes:
    entities = b'"subject":{"type":"agent","id":"a"},"resource":{"type":"tool","id":"%b"}' % tool.encode()
    return b'{%b,"action":{"name":"call","properties":{"arguments":{"v":%b}}}}' % (entities, value)


def _tool_call(tool: str, value: bytes) -> bytes:
    params = b'{"name":"%b","arguments":{"v":%b}}' % (tool.encode(), value)
    return b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":%b}' % params


def _chat(route: str, content: bytes) -> bytes:
    return b'{"model":"%b","messages":[{"role":"user","content":%b}]}' % (route.encode(), content)


def _list(item: bytes, count: int) -> bytes:
    return b"[%b]" % b",".join([item] * count)


def _text(size: int, ending: str = "") -> bytes:
    return b'"%b%b"' % (b"a" * size, ending.encode())


def _wide_denial() -> bytes:
    arguments = json.dumps({f"a{number}": [1] * 32 for number in range(64)}).encode()
    return request(AUTHZEN, evaluation("kb.read").replace(b'{"v":1}', arguments), "blocked")


_HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
_FORM = b"POST /sign-in HTTP/1.1\r\nHost: localhost\r\nContent-Length: 16000\r\n\r\n" + b"a=1&" * 4000
_LONG_PATH = b'"/srv/files/%b"' % (b"a/" * 1900)

LOADS = {
    "Pipelined /healthz, never read": Load(lambda _: _HEALTH * 50_000, (), reads=False),
    "Pipelined /healthz": Load(lambda _: _HEALTH * 5000, (200, 503), connections=50),
    # The gateway must read from a socket to learn who sent it, so only a proxy can shield it from a burst like this.
    "Unfinished headers on 4,000 connections": Load(
        lambda _: _HEALTH[:-2] + b"X: " + b"x" * 60_000,
        (),
        connections=4000,
        reads=False,
        repeats=False,
        has_wait_target=False,
    ),
    "Wrong tokens": Load(lambda _: request(AUTHZEN, evaluation("kb.read"), "guess"), (401,), connections=200),
    "Wrong tokens, 8 MiB each": Load(lambda _: request(CHAT, _text(8 * MIB), "guess"), (401,), connections=30),
    "Console sign-in forms": Load(lambda _: _FORM, (401, 400, 403), connections=200),
    "8 MiB of fractions, AuthZEN": Load(
        lambda _: request(AUTHZEN, evaluation("ungranted", _list(b"0.1", 2_000_000))), (413, 429)
    ),
    "8 MiB of fractions, MCP": Load(
        lambda _: request(MCP, _tool_call("ungranted", _list(b"0.1", 2_000_000))), (413, 429)
    ),
    "32 MiB of nested lists, no route": Load(
        lambda _: request(CHAT, _chat("none", _list(b"[[0.1]]", 4_000_000))), (413, 429)
    ),
    "The most fractions, AuthZEN": Load(
        lambda _: request(AUTHZEN, evaluation("ungranted", _list(b"0.1", 99_000))), (200, 429), connections=30
    ),
    "The most whole numbers, MCP": Load(
        lambda _: request(MCP, _tool_call("ungranted", _list(b"1000", 299_000))), (200, 429), connections=30
    ),
    "The most objects, model route": Load(
        lambda _: request(CHAT, _chat("fast", _list(b"{}", 112_000))), (200, 429), connections=30
    ),
    "The most whole numbers, model route": Load(
        lambda _: request(CHAT, _chat("fast", _list(b"1000", 449_000))), (200, 429), connections=30
    ),
    "The most text that is not ASCII": Load(
        lambda _: request(CHAT, _chat("slow", _text(12 * MIB - 1024, "😀"))), (429,), connections=30
    ),
    "2,000 long paths under `each`": Load(
        lambda _: request(AUTHZEN, evaluation("files.read", _list(_LONG_PATH, 2000))), (200, 429)
    ),
    "30 MiB requests to a slow provider": Load(
        lambda _: request(CHAT, _chat("slow", _text(30 * MIB))), (429,), connections=30
    ),
    "30 MiB requests to a fast provider": Load(
        lambda _: request(CHAT, _chat("fast", _text(30 * MIB))), (200, 429), connections=8
    ),
    "30 MiB replies, 50 at a time": Load(
        lambda _: request(CHAT, _chat("fast", b'"(large reply)"')), (200, 429), connections=50
    ),
    "Allowed calls, 1,000 at a time": Load(lambda _: request(AUTHZEN, evaluation("kb.read")), (200,), connections=1000),
    "A blocked agent loops": Load(lambda _: _wide_denial(), (200, 429), connections=16),
    "100 approvals of 7 MiB, which is over the cap": Load(
        lambda number: request(AUTHZEN, evaluation("pay", _text(7 * MIB, str(number)))), (200, 429), distinct=100
    ),
    "100 approvals of the largest size, which then expire": Load(
        lambda number: request(AUTHZEN, evaluation("pay", _text(MIB - 1024, str(number)))), (200, 429), distinct=100
    ),
    "1,000 approvals for one tenant": Load(
        lambda number: request(AUTHZEN, evaluation("pay", b"%d" % number)), (200, 429), connections=16, distinct=1000
    ),
}
