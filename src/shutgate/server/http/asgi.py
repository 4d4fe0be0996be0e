"""Has an ASGI application, such as the console, answer a request."""

import asyncio

from starlette.types import ASGIApp, Message

from shutgate.server.http.exchange import HttpExchange


async def answer_with(app: ASGIApp, exchange: HttpExchange, body: bytes) -> None:
    """The request's body has been read already."""
    unread: list[Message] = [{"type": "http.request", "body": body}]
    left = asyncio.Event()
    exchange.on_disconnect(left.set)

    async def receive() -> Message:
        if unread:
            return unread.pop()
        await left.wait()
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            await exchange.start(message["status"], message.get("headers", ()))
        else:
            await exchange.write(message.get("body", b""), is_last=not message.get("more_body"))

    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "scheme": "http",
        "method": exchange.method,
        "path": exchange.path,
        "raw_path": exchange.raw_path,
        "query_string": exchange.query,
        "headers": list(exchange.headers),
    }
    await app(scope, receive, send)
