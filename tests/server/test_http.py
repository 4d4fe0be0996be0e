"""The gateway's HTTP server, with h11 as an independent client."""

import asyncio
import random
import socket
from contextlib import asynccontextmanager, suppress

import h11
import pytest
import uvloop

from shutgate.server.http import connection
from shutgate.server.http.server import HttpServer

MIB = 2**20


async def read_body(exchange):
    parts = await exchange.read()
    while not exchange.has_arrived:
        parts += await exchange.read()
    return b"".join(parts)


async def echo(exchange):
    """The path says how to answer."""
    if exchange.path == "/refuse":
        return await exchange.respond(403, [], b"no")
    body = await read_body(exchange)
    if exchange.path == "/names":
        body = b" ".join(name for name, _ in exchange.headers)
    if exchange.path not in ("/stream", "/cut"):
        return await exchange.respond(304 if exchange.path == "/unchanged" else 200, [], body)
    await exchange.start(200, [])
    for part in (body[:3], b"", body[3:]):
        await exchange.write(part)
    if exchange.path == "/stream":
        await exchange.write(b"", is_last=True)
    return None


@asynccontextmanager
async def connected(answer=echo):
    server, listener = HttpServer(answer), socket.create_server(("127.0.0.1", 0))
    await server.listen([listener])
    reader, writer = await asyncio.open_connection(*listener.getsockname())
    try:
        async with asyncio.timeout(30):
            yield server, reader, writer
    finally:
        writer.close()
        await server.stop(0)


def request(method, path, body=b"", head=b""):
    return b"%b %b HTTP/1.1\r\nHost: a\r\n%bContent-Length: %d\r\n\r\n%b" % (method, path, head, len(body), body)


def replies(received, methods):
    """The status and body of each reply. h11 raises if one is not framed as HTTP says."""
    client, found = h11.Connection(h11.CLIENT), []
    client.receive_data(received)
    client.receive_data(b"")
    for method in methods:
        if found:
            client.start_next_cycle()
        client.send(h11.Request(method=method, target="/", headers=[("Host", "a")]))
        client.send(h11.EndOfMessage())
        head, *parts = iter(client.next_event, h11.EndOfMessage())
        found.append((head.status_code, b"".join(part.data for part in parts)))
    assert client.trailing_data[0] == b""
    return found


def exchange_all(*pieces):
    async def run():
        async with connected() as (_, reader, writer):
            received = asyncio.create_task(reader.read())
            for piece in pieces:
                writer.write(piece)
                await asyncio.sleep(0)
            return await received

    return uvloop.run(run())


LAST = request(b"POST", b"/", b"last", b"Connection: close\r\n")


@pytest.mark.parametrize("seed", range(30))
def test_pipelined_requests_get_their_own_replies_however_their_bytes_are_split(seed):
    chance, sent, methods, expected = random.Random(seed), b"", [], []
    for _ in range(chance.randrange(1, 12)):
        method, path = chance.choice([b"POST", b"HEAD"]), chance.choice([b"/", b"/stream", b"/refuse", b"/unchanged"])
        body = chance.randbytes(chance.choice([0, 5, 70_000, 600_000]))
        offer = chance.choice([b"", b"Connection: Upgrade\r\nUpgrade: h2c\r\n"])
        if body and chance.random() < 0.3:
            sent += b"%b %b HTTP/1.1\r\nHost: a\r\n%bTransfer-Encoding: chunked\r\n\r\n" % (method, path, offer)
            sent += b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        else:
            sent += request(method, path, body, offer)
        status, body = {b"/refuse": (403, b"no"), b"/unchanged": (304, b"")}.get(path, (200, body))
        methods.append(method)
        expected.append((status, b"" if method == b"HEAD" else body))
    sent += LAST
    cuts = sorted([0, len(sent), *chance.choices(range(len(sent)), k=chance.choice([0, 5, 200]))])
    received = exchange_all(*(sent[start:end] for start, end in zip(cuts, cuts[1:], strict=False)))  # noqa: RUF007
    assert replies(received, [*methods, b"POST"]) == [*expected, (200, b"last")]


def test_fields_after_a_chunked_body_are_not_taken_for_headers():
    sent = b"POST /names HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nShutgate-Tenant: other\r\n\r\n"
    received = exchange_all(sent + request(b"GET", b"/names") + LAST)
    assert replies(received, [b"GET"] * 3)[:2] == [(200, b"host transfer-encoding"), (200, b"host content-length")]


def test_a_reply_that_is_cut_short_does_not_look_whole():
    with pytest.raises(h11.RemoteProtocolError, match="incomplete chunked read"):
        replies(exchange_all(request(b"POST", b"/cut", b"hello")), [b"POST"])


def old_request(path, body, head=b""):
    return request(b"POST", path, body, head).replace(b"HTTP/1.1", b"HTTP/1.0", 1)


@pytest.mark.parametrize("size", [5, 20 * MIB])
@pytest.mark.parametrize(
    "head",
    [b"", b"Connection: keep-alive\r\n", b"Connection: upgrade\r\nUpgrade: h2c\r\n", b"Expect: 100-continue\r\n"],
)
def test_an_http_1_0_client_gets_no_chunks_and_no_interim_reply(head, size):
    async def run():
        async with connected() as (_, reader, writer):
            writer.write(old_request(b"/stream", body, head)[:-size])
            await asyncio.sleep(0.05)
            writer.write(body)
            return await reader.read()

    body = b"a" * size
    reply_head, _, reply_body = uvloop.run(run()).partition(b"\r\n\r\n")
    assert reply_head.startswith(b"HTTP/1.1 200") and b"transfer-encoding" not in reply_head
    assert (len(reply_body), reply_body.strip(b"a")) == (size, b"")


def test_a_reply_that_is_cut_short_does_not_look_whole_in_http_1_0():
    with pytest.raises(ConnectionResetError):
        exchange_all(old_request(b"/cut", b"hello"))


def test_an_http_1_0_client_that_is_dropped_for_not_reading_sees_a_reset(monkeypatch):
    monkeypatch.setattr(connection, "UNREAD_SECONDS", 0)

    async def answer(exchange):
        await exchange.start(200, [])
        await exchange.write(b"a" * 20 * MIB, is_last=True)

    async def run():
        async with connected(answer) as (server, reader, writer):
            writer.write(old_request(b"/", b""))
            await reader.readuntil(b"\r\n\r\n")
            while server._connections.open:
                await server.check_deadlines()
                await asyncio.sleep(0.01)
            await reader.read()

    with pytest.raises(ConnectionResetError):
        uvloop.run(run())


@pytest.mark.parametrize("first", [LAST, b"POST / HTTP/1.0\r\nContent-Length: 4\r\n\r\nlast"])
def test_nothing_is_read_after_a_request_that_ends_its_connection(first):
    assert replies(exchange_all(first + request(b"GET", b"/") + b"\0"), [b"POST"]) == [(200, b"last")]


@pytest.mark.parametrize("target", [b"/\xff", b"http://"])
def test_a_target_that_is_no_url_is_refused(target):
    assert replies(exchange_all(request(b"GET", target)), [b"GET"])[0][0] == 400


def test_a_client_that_waits_is_asked_for_its_body_only_if_that_is_wanted():
    async def run():
        async with connected() as (_, reader, writer):
            writer.write(request(b"POST", b"/", b"hello", b"Expect: 100-Continue\r\n")[:-5])
            assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
            writer.write(b"hello" + request(b"POST", b"/refuse", b"hello", b"Expect: 100-continue\r\n")[:-5])
            return await reader.read()

    assert replies(uvloop.run(run()), [b"POST"] * 2) == [(200, b"hello"), (403, b"no")]


@pytest.mark.parametrize(("size", "behind"), [(10, b""), (200_000, b""), (5 * MIB, b""), (10, LAST)])
def test_a_client_that_leaves_is_noticed_whatever_it_has_sent(size, behind):
    async def run():
        waiting, left = asyncio.Event(), asyncio.Event()

        async def wait(exchange):
            await read_body(exchange)
            exchange.on_disconnect(left.set)
            waiting.set()
            await left.wait()

        async with connected(wait) as (_, _, writer):
            writer.write(request(b"POST", b"/", b"a" * size) + behind)
            await waiting.wait()
            assert not left.is_set()
            writer.close()
            await left.wait()

    uvloop.run(run())


@pytest.mark.parametrize("head", [b"HTTP/1.1\r\nConnection: close", b"HTTP/1.0"])
def test_a_refusal_reaches_a_client_that_asks_to_close_and_is_still_sending(head):
    """nginx and urllib are such clients. Closing with their body unread would reset the connection."""

    def send(address):
        with socket.create_connection(address, timeout=30) as client:
            client.sendall(b"POST /refuse %b\r\nContent-Length: %d\r\n\r\n%b" % (head, 20 * MIB, b"a" * 20 * MIB))
            return client.makefile("rb").read()

    async def run():
        async with connected() as (_, _, writer):
            return await asyncio.to_thread(send, writer.get_extra_info("peername"))

    assert replies(uvloop.run(run()), [b"POST"]) == [(403, b"no")]


def chunked(path, size, trailer):
    head = b"POST %b HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n" % path
    return head + b"%x\r\n%b\r\n0\r\n%b" % (size, b"a" * size, trailer)


@pytest.mark.parametrize(("budget", "size"), [(48 * MIB, MIB), (30_000, 50_000)])
def test_fields_after_a_refused_body_are_limited_and_counted(monkeypatch, budget, size):
    monkeypatch.setattr(connection, "MAX_BUFFERED_BYTES", budget)

    async def run():
        async with connected() as (_, reader, writer):
            sent = chunked(b"/refuse", 2 * MIB, b"A: " + b"b" * size)
            writer.write(sent[:100])
            await reader.readuntil(b"no")
            writer.write(sent[100:])
            with suppress(ConnectionError):
                assert await reader.read() == b""

    uvloop.run(run())


def test_fields_after_a_body_are_not_kept_by_an_idle_connection():
    async def run():
        async with connected() as (server, reader, writer):
            writer.write(chunked(b"/", 1, b"A: b\r\n\r\n"))
            await reader.readuntil(b"\r\n\r\na")
            return [each._headers for each in server._connections.open]

    assert uvloop.run(run()) == [[]]


def test_a_reply_that_has_started_has_its_head_even_if_the_client_is_behind():
    async def answer(exchange):
        exchange.connection.pause_writing()
        starting = asyncio.create_task(exchange.start(200, []))
        await asyncio.sleep(0)
        starting.cancel()  # as `KeepAlive` does when the reply is ready
        exchange.connection.resume_writing()
        await exchange.write(b"ready", is_last=exchange.started)

    async def run():
        async with connected(answer) as (_, reader, writer):
            writer.write(LAST)
            return await reader.read()

    assert replies(uvloop.run(run()), [b"POST"]) == [(200, b"ready")]


def test_a_header_cannot_start_another():
    async def answer(exchange):
        with pytest.raises(ValueError, match="control character"):
            await exchange.respond(200, [(b"a", b"1\r\nset-cookie: b")], b"")
        await exchange.respond(500, [], b"")

    async def run():
        async with connected(answer) as (_, reader, writer):
            writer.write(LAST)
            return await reader.read()

    assert replies(uvloop.run(run()), [b"POST"]) == [(500, b"")]


def test_an_idle_connection_is_closed_but_not_one_whose_reply_is_slow(monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0)

    async def run():
        async def answer(exchange):
            await server.check_deadlines()
            await exchange.respond(200, [], b"late")

        async with connected(answer) as (server, reader, writer):
            writer.write(request(b"GET", b"/"))
            await reader.readuntil(b"late")
            await server.check_deadlines()
            return await reader.read()

    assert uvloop.run(run()) == b""
