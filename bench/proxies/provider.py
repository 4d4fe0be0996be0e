"""A provider that answers at once. It prints its port, and runs until it is killed."""

import asyncio
import json

import httptools
import uvloop

ANSWER = "The parcel was late."
LONG_STREAM_EVENTS = 2000
_USAGE = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini"}


def _whole() -> list[bytes]:
    choice = {"index": 0, "message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}
    body = json.dumps({**_HEAD, "object": "chat.completion", "choices": [choice], "usage": _USAGE}).encode()
    return [b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)]


def _streamed(words: int) -> list[bytes]:
    deltas = [*(({"content": f"{n} "}, None) for n in range(words)), ({"content": ANSWER}, None), ({}, "stop")]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in deltas]
    chunks.append({"choices": [], "usage": _USAGE})
    data = [json.dumps({**_HEAD, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    events = [f"data: {each}\n\n".encode() for each in (*data, "[DONE]")]
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    return [head, *(b"%x\r\n%b\r\n" % (len(event), event) for event in events), b"0\r\n\r\n"]


_REPLIES = {b"(long stream)": _streamed(LONG_STREAM_EVENTS), b"(short stream)": _streamed(1), b"": _whole()}


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._parser, self._body = transport, httptools.HttpRequestParser(self), b""

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body = self._body or body[:1000]

    def on_message_complete(self) -> None:
        self._transport.writelines(next(reply for sign, reply in _REPLIES.items() if sign in self._body))
        self._body = b""


async def _serve() -> None:
    server = await asyncio.get_running_loop().create_server(_Connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve())
