"""The HTTP client, against replies written byte by byte."""

import asyncio
import random
from itertools import pairwise

import pytest
import uvloop

from shutgate.transport.exchange import Broken
from shutgate.transport.pool import Pool

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n"
LARGE = b"x" * 5_000_000


def twice(sent, closes=False, cuts=0):
    """The bodies of two requests in turn, and how many connections they took."""
    handlers, chance = [], random.Random(cuts)

    async def serve(reader, writer):
        handlers.append(asyncio.current_task())
        try:
            while await reader.readuntil(b"\r\n\r\n"):
                places = [0, *sorted(chance.sample(range(len(sent)), cuts)), len(sent)]
                for start, end in pairwise(places):
                    await asyncio.sleep(0.001)
                    writer.write(sent[start:end])
                if closes:
                    break
        except (asyncio.IncompleteReadError, ConnectionError, RuntimeError):
            pass
        writer.close()

    async def fetch(pool):
        with await pool.send("GET", {}) as reply:
            body = b""
            while chunk := await reply.read():
                body += chunk
            return body

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            pool = Pool(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/")
            try:
                return [await fetch(pool), await fetch(pool)], len(handlers)
            finally:
                await pool.close()
                await asyncio.gather(*handlers)

    return uvloop.run(main())


@pytest.mark.parametrize("cuts", [0, 3, 20])
def test_a_reply_is_the_same_however_it_is_framed_and_cut(cuts):
    for sent in (SIZED, CHUNKED + b"0\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\n" + SIZED):
        assert twice(sent, cuts=cuts) == ([b"hello"] * 2, 1)
    assert twice(OK + b"\r\nhello", closes=True, cuts=cuts) == ([b"hello"] * 2, 2)
    assert twice(OK + b"Content-Length: %d\r\n\r\n%b" % (len(LARGE), LARGE), cuts=cuts) == ([LARGE] * 2, 1)


def test_a_reply_that_nobody_asked_for_is_not_given_to_the_next_request():
    assert twice(SIZED + SIZED.replace(b"hello", b"other")) == ([b"hello"] * 2, 2)


@pytest.mark.parametrize("sent", [b"", SIZED[:-1], CHUNKED, OK, b"not HTTP\r\n\r\n"])
def test_a_reply_cut_short_is_an_error(sent):
    with pytest.raises(Broken):
        twice(sent, closes=True)


def test_an_endless_head_is_an_error():
    with pytest.raises(Broken):
        twice(OK + b"X: " + LARGE)
