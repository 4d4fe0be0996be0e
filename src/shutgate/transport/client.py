"""The HTTP client for event loops."""

from datetime import timedelta
from functools import cache

from pyreqwest.client import Client, ClientBuilder

CONNECT_SECONDS = 10.0
IDLE_SECONDS = 30.0
USER_AGENT = "shutgate"


@cache
def client(silence_seconds: float | None = None) -> Client:
    """Follows no redirect, keeps no cookie and takes no proxy from the environment. It is shared: do not close it.

    Its runtime does not survive `fork`: in the child of a process that has made one, using it raises RuntimeError.
    """
    builder = (
        ClientBuilder()
        .no_proxy()
        .follow_redirects(False)
        .referer(False)
        .user_agent(USER_AGENT)
        .connect_timeout(timedelta(seconds=min(CONNECT_SECONDS, (silence_seconds or float("inf")) / 2)))
        .pool_idle_timeout(timedelta(seconds=IDLE_SECONDS))
    )
    return (builder.read_timeout(timedelta(seconds=silence_seconds)) if silence_seconds else builder).build()
