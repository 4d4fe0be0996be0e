"""The least that a gateway on Shutgate's stack can cost, if it reads each request and records it before sending it.

`PORT URL STORE`. It parses and encodes the body, syncs a record, relays the reply and commits another record. It has no
token, policy, quota or balance, and does not read the reply.
"""

import asyncio
import socket
import sys

import uvloop

from shutgate.policy.values import encode_json, parse_json
from shutgate.server.http.exchange import HttpExchange
from shutgate.server.http.server import HttpServer
from shutgate.store import Store
from shutgate.transport.exchange import read_whole
from shutgate.transport.pool import Pool


async def serve(port: int, url: str, store: Store) -> None:
    pool = Pool(f"{url}/chat/completions")

    async def answer(exchange: HttpExchange) -> None:
        parts = await exchange.read()
        while not exchange.has_arrived:
            parts += await exchange.read()
        if not parts:  # The benchmark is asking whether it has started.
            return await exchange.respond(200, (), b"")
        body = parse_json(b"".join(parts))
        await store.awrite(lambda tx: tx.append(b'{"event":"send"}'), durable=True)
        with await pool.send("POST", {"content-type": "application/json"}, encode_json(body)) as reply:
            if body.get("stream"):
                await exchange.start(reply.status, ())
                while chunk := await reply.read():
                    await exchange.write(chunk)
            rest = await read_whole(reply.read, 2**27)
        await store.awrite(lambda tx: tx.append(b'{"event":"result"}'))
        if exchange.started:
            return await exchange.write(rest, is_last=True)
        return await exchange.respond(reply.status, (), rest)

    await HttpServer(answer).listen([socket.create_server(("127.0.0.1", port))])
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2], Store(sys.argv[3])))
