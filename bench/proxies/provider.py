"""A provider that answers at once. It prints its port, and runs until it is killed."""

import asyncio
import json
import os
from functools import cache

import httptools
import uvloop

ANSWER = "The parcel was late."
LONG_STREAM_EVENTS = 2000
SLOW_STREAM_EVENTS = 50
SLOW_STREAM_PAUSE_SECONDS = 0.005
STREAMED_CALL_WORDS = 30
LARGE_REPLY_BYTES = 30 * 2**20
TOOL = "add_note"
_CALL_ID = "call_" + "0" * 24  # stands for a new id in each reply
_USAGE = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini"}


def _whole(tool: str | None = None, text: str = ANSWER) -> list[bytes]:
    """With a tool, the answer is the argument of a call, so a caller gets it only if the call is released."""
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    if tool:
        function = {"name": tool, "arguments": json.dumps({"note": ANSWER})}
        calls = [{"id": _CALL_ID, "type": "function", "function": function}]
        choice |= {"message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}
    body = json.dumps({**_HEAD, "object": "chat.completion", "choices": [choice], "usage": _USAGE}).encode()
    return [b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)]


def _streamed(words: int, tool: str | None = None) -> list[bytes]:
    deltas = [({"content": f"{n} "}, None) for n in range(words)]
    if tool:  # Its arguments come a token at a time, and the answer can be found in them only once they are joined.
        arguments = json.dumps({"note": ANSWER})
        pieces = [{"id": _CALL_ID, "type": "function", "function": {"name": tool, "arguments": ""}}]
        pieces += [{"function": {"arguments": arguments[at : at + 3]}} for at in range(0, len(arguments), 3)]
        deltas += [*(({"tool_calls": [{"index": 0, **piece}]}, None) for piece in pieces), ({}, "tool_calls")]
    else:
        deltas += [({"content": ANSWER}, None), ({}, "stop")]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in deltas]
    chunks.append({"choices": [], "usage": _USAGE})
    data = [json.dumps({**_HEAD, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    events = [f"data: {each}\n\n".encode() for each in (*data, "[DONE]")]
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    return [head, *(b"%x\r\n%b\r\n" % (len(event), event) for event in events), b"0\r\n\r\n"]


_REPLIES = {
    b"(long stream)": _streamed(LONG_STREAM_EVENTS),
    b"(slow stream)": _streamed(SLOW_STREAM_EVENTS),
    b"(short stream)": _streamed(1),
    b"(streamed call)": _streamed(STREAMED_CALL_WORDS, TOOL),
    b"(tool call)": _whole(TOOL),
    b"(refused call)": _whole("wipe_disk"),
    b"": _whole(),
}


@cache
def _large_reply() -> list[bytes]:
    return _whole(text="a" * LARGE_REPLY_BYTES)


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._parser, self._body = transport, httptools.HttpRequestParser(self), b""

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body = self._body or body[:1000]

    def on_message_complete(self) -> None:
        reply = next(reply for sign, reply in _REPLIES.items() if sign in self._body)
        if b"(large reply)" in self._body:
            reply = _large_reply()
        if b" call)" in self._body:
            reply = [b"".join(reply).replace(_CALL_ID.encode(), b"call_" + os.urandom(12).hex().encode())]
        if b"(slow stream)" in self._body:
            self._write_slowly(reply)
        else:
            self._transport.writelines(reply)
        self._body = b""

    def _write_slowly(self, parts: list[bytes]) -> None:
        """As a model does, so that a gateway reads and writes each event by itself."""
        if parts and not self._transport.is_closing():
            self._transport.write(parts[0])
            asyncio.get_running_loop().call_later(SLOW_STREAM_PAUSE_SECONDS, self._write_slowly, parts[1:])


async def _serve() -> None:
    server = await asyncio.get_running_loop().create_server(_Connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve())
