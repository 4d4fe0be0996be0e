"""One POST and its reply. What matters of a failure is whether the request can have arrived."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

CONNECT_SECONDS = 10.0
IDLE_SECONDS = 30.0
USER_AGENT = "shutgate"


class NoConnection(Exception):
    """No byte of the request left. The message says why, and holds no secret."""

    def __init__(self, why: str = "", mistake: str | None = None) -> None:
        super().__init__(why)
        self.mistake = mistake  # which part of the set-up is at fault; None if the host may just be down


class Broken(Exception):
    """The request may have arrived, and its reply did not, or not all of it."""


class Silent(Broken):
    """The other side said nothing for too long."""


class TooLarge(Broken):
    """The reply is longer than its reader will hold."""


# It is told how many bytes of a reply its reader holds, and returns when there is room for more.
MakeRoom = Callable[[int], Awaitable[None]]


async def read_whole(read: Callable[[], Awaitable[bytes]], most_bytes: int, make_room: MakeRoom | None = None) -> bytes:
    chunks, size = [], 0
    while chunk := await read():
        chunks.append(chunk)
        size += len(chunk)
        if size > most_bytes:
            raise TooLarge(f"sent a message of over {most_bytes >> 20} MiB")
        if make_room:
            await make_room(size)
    return b"".join(chunks)


class Exchange(Protocol):
    """Close it, whatever happens."""

    async def post(self, url: str, headers: Mapping[str, str], body: bytes, silence_seconds: float) -> int:
        """The reply's status. Raises NoConnection or Broken."""

    def header(self, name: str) -> str | None: ...

    async def read(self) -> bytes:
        """Whatever has come, or nothing at the end. Raises Broken."""

    def close(self, nearly_over: bool = False) -> None:
        """`nearly_over` says that little of the reply is left, so that the connection may be worth saving."""
