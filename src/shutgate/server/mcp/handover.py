"""Passes a request to the worker that holds its session, and the reply back."""

import asyncio

import httptools

from shutgate.server.request import Request

_OF_THE_HOP = (b"connection", b"content-length", b"transfer-encoding", b"expect", b"upgrade", b"date")


class _Reply:
    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.headers: list[tuple[bytes, bytes]] = []
        self.chunks: list[bytes] = []
        self.begun = self.whole = False

    def on_header(self, name: bytes, value: bytes) -> None:
        if name == b"content-length" or name not in _OF_THE_HOP:
            self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        self.begun = True

    def on_body(self, body: bytes) -> None:
        self.chunks.append(body)

    def on_message_complete(self) -> None:
        self.whole = True


async def hand_over(request: Request, body: bytes, socket_path: str) -> bool:
    """False if that worker is gone. It signs the caller in again, so nothing here has to be trusted."""
    try:
        reader, writer = await asyncio.open_unix_connection(socket_path)
    except OSError:
        return False
    try:
        lines = [b"%b %b HTTP/1.1" % (request.method.encode(), request.scope["raw_path"])]
        lines += [b"%b: %b" % header for header in request.headers.items() if header[0] not in _OF_THE_HOP]
        writer.write(b"\r\n".join([*lines, b"content-length: %d" % len(body), b"", body]))
        request.on_disconnect(writer.close)
        reply = _Reply()
        while not reply.whole:
            if not (data := await reader.read(2**20)):
                raise ConnectionResetError
            reply.parser.feed_data(data)
            if reply.begun and not request.started:
                await request.start(reply.parser.get_status_code(), reply.headers)
            if reply.chunks:
                chunks, reply.chunks = reply.chunks, []
                await request.write(b"".join(chunks))
        await request.end()
    except ConnectionError:  # the call may have been made, so the client must not be told to begin again
        request.connection.transport.close()
    finally:
        writer.close()
    return True
