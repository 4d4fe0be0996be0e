"""Relays with no policy and no log, on Shutgate's own stack. They read no message.

`http PORT URL` passes requests on; `stdio COMMAND...` passes lines on.
"""

import asyncio
import socket
import subprocess
import sys

import uvloop

from shutgate.mcp.protocol.lines import LineReader
from shutgate.server.http.exchange import HttpExchange
from shutgate.server.http.server import HttpServer
from shutgate.server.quotas import Pacer
from shutgate.server.request import JSON, Request
from shutgate.transport.exchange import read_whole
from shutgate.transport.pool import Pool


async def over_http(port: int, url: str) -> None:
    pool, pacer = Pool(url), Pacer([])

    async def answer(exchange: HttpExchange) -> None:
        request = Request(exchange, pacer)
        headers = {name.decode(): value.decode() for name, value in request.headers.items() if name != b"host"}
        with await pool.send("POST", headers, await request.body(2**20)) as reply:
            body = await read_whole(reply.read, 2**27)
        await request.respond(reply.status, body, [JSON])

    await HttpServer(answer).listen([socket.create_server(("127.0.0.1", port))])
    await asyncio.Event().wait()


async def over_stdio(command: list[str]) -> None:
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for source, target in ((sys.stdin, child.stdin), (child.stdout, sys.stdout)):
        output, _ = await loop.connect_write_pipe(asyncio.Protocol, target)
        reader = LineReader(2**27, lambda line, output=output: output.write(line + b"\n"), ended.set, ended.set)
        await loop.connect_read_pipe(lambda reader=reader: reader, source)
    await ended.wait()


if __name__ == "__main__":
    if sys.argv[1] == "http":
        uvloop.run(over_http(int(sys.argv[2]), sys.argv[3]))
    else:
        uvloop.run(over_stdio(sys.argv[2:]))
