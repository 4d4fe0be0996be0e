"""Sends requests for callers with no event loop, on httpx2: model calls, and single posts such as webhooks.

It uses only httpx2's transport, which follows no redirect, keeps no cookie, never sends a request twice
and logs no URL.
"""

import os
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from typing import Any

import httpx2

from shutgate.transport.exchange import CONNECT_SECONDS, IDLE_SECONDS, USER_AGENT, Broken, NoConnection, Silent
from shutgate.transport.network import NetworkSettings, Proxy, connection_failure

_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=IDLE_SECONDS)
_USUAL_HEADERS = {"user-agent": USER_AGENT, "accept-encoding": "identity"}
_LINGER_SECONDS = 0.05


def _new_transport(proxy: Proxy | None, tls: ssl.SSLContext | None) -> httpx2.HTTPTransport:
    """Each keeps its own connections. Plain HTTP has no `tls`, and so need not load the system's authorities."""
    return httpx2.HTTPTransport(
        verify=tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        trust_env=False,
        limits=_LIMITS,
        proxy=httpx2.Proxy(f"http://{proxy.address}", headers=proxy.headers) if proxy else None,
    )


_transport = lru_cache(maxsize=64)(_new_transport)
os.register_at_fork(after_in_child=_transport.cache_clear)  # A child must not use its parent's connections.


class _Steps:
    """Follows one request through httpx2's `trace` extension, to know how far it got before it failed."""

    def __init__(self, proxy: Proxy | None, silence_seconds: float) -> None:
        self._proxy = proxy
        self._silence_seconds = silence_seconds
        self._connect_seconds = min(CONNECT_SECONDS, silence_seconds)
        self.timeouts = {"connect": self._connect_seconds, "read": silence_seconds, "write": silence_seconds}
        self._tunnel_status: int | None = None
        self._may_have_sent = False
        self._failed_step = ""
        self._cause: BaseException | None = None

    def note(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("send_request_headers.started"):
            opens_tunnel = details["request"].method == b"CONNECT"
            self._may_have_sent = not opens_tunnel
            self.timeouts["read"] = self._connect_seconds if opens_tunnel else self._silence_seconds
        elif event.endswith("receive_response_headers.complete") and not self._may_have_sent:
            _, self._tunnel_status, *_ = details["return_value"]
        elif event.endswith(".failed"):
            self._failed_step, self._cause = event, details["exception"].__cause__

    def failure(self, error: Exception) -> NoConnection | Broken:
        """A request counts as not sent only if a step before it is known to have failed."""
        if self._proxy and isinstance(error, httpx2.ProxyError) and self._tunnel_status:
            return self._proxy.refusal(self._tunnel_status)
        if self._may_have_sent or not self._failed_step:
            return _broken(error)
        if self._proxy and not self._failed_step.endswith("start_tls.failed"):
            return self._proxy.unreachable(self._cause or error)
        return connection_failure(self._cause or error)


def _post_request(url: str, headers: Mapping[str, str], body: bytes, extensions: dict[str, Any]) -> httpx2.Request:
    fields = {name: value.strip() for name, value in (_USUAL_HEADERS | dict(headers)).items()}
    try:
        return httpx2.Request("POST", url, headers=fields, content=body, extensions=extensions)
    except (httpx2.InvalidURL, ValueError):
        raise connection_failure(ValueError()) from None


class BlockingExchange:
    """Its coroutines never suspend."""

    def __init__(self, network: NetworkSettings) -> None:
        self._network = network
        self._response: httpx2.Response | None = None
        self._chunks: Iterator[bytes] = iter(())

    async def post(self, url: str, headers: Mapping[str, str], body: bytes, silence_seconds: float) -> int:
        proxy = self._network.proxy()
        steps = _Steps(proxy, silence_seconds)
        request = _post_request(url, headers, body, {"timeout": steps.timeouts, "trace": steps.note})
        transport = _transport(proxy, self._network.tls() if request.url.scheme == "https" else None)
        try:
            self._response = transport.handle_request(request)
        except (httpx2.TransportError, ValueError, OverflowError) as error:
            raise steps.failure(error) from None
        # Unlike `iter_raw`, this does not give the connection back by itself, which `_linger` relies on.
        assert isinstance(self._response.stream, httpx2.SyncByteStream)
        self._chunks = iter(self._response.stream)
        if proxy and self._response.status_code == 407:
            raise proxy.refusal(self._response.status_code)
        return self._response.status_code

    def header(self, name: str) -> str | None:
        return self._response.headers.get(name) if self._response else None

    async def read(self) -> bytes:
        try:
            return next(self._chunks, b"")
        except httpx2.TransportError as error:
            raise _broken(error) from None

    def close(self, nearly_over: bool = False) -> None:
        response, self._response = self._response, None
        if response is None:
            return
        try:
            if nearly_over:
                self._linger(response.extensions["network_stream"].get_extra_info("socket"))
        finally:
            response.close()
            self._chunks = iter(())

    def _linger(self, connection: socket.socket) -> None:
        """Waits a moment for the reply's end, which lets its connection be used again."""
        deadline = threading.Timer(_LINGER_SECONDS, _shut_down, [connection])
        with suppress(httpx2.TransportError, RuntimeError):  # An interpreter that is exiting starts no thread.
            deadline.start()
            try:
                next(self._chunks, None)
            finally:
                deadline.cancel()
                deadline.join()


def post_once(
    network: NetworkSettings, url: str, headers: Mapping[str, str], body: bytes, timeout_seconds: float
) -> httpx2.Response:
    """Posts on a connection of its own, and returns the reply's status and headers. Its body is not read.

    Raises Silent if those take longer than the timeout in all, and otherwise NoConnection or Broken.
    """
    proxy = network.proxy()
    steps, deadline = _Steps(proxy, timeout_seconds), _Deadline(timeout_seconds)

    def note(event: str, details: dict[str, Any]) -> None:
        steps.note(event, details)
        if event.endswith("connect_tcp.complete"):
            deadline.watch(details["return_value"].get_extra_info("socket"))

    request = _post_request(url, headers, body, {"timeout": steps.timeouts, "trace": note})
    transport = _new_transport(proxy, network.tls() if request.url.scheme == "https" else None)
    with transport, closing(deadline):
        try:
            response = transport.handle_request(request)
        except (httpx2.TransportError, OSError, ValueError, OverflowError) as error:
            raise (Silent() if deadline.has_passed() else steps.failure(error)) from None
        response.close()
    if proxy and response.status_code == 407:
        raise proxy.refusal(response.status_code)
    return response


class _Deadline:
    """Ends a request that takes too long in all. A socket's own timeout starts again with every byte that arrives."""

    def __init__(self, seconds: float) -> None:
        self._ends = time.monotonic() + seconds
        self._cleanup = ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    def has_passed(self) -> bool:
        return time.monotonic() >= self._ends

    def watch(self, connection: socket.socket) -> None:
        copy = self._cleanup.enter_context(connection.dup())  # TLS takes over the descriptor of the original.
        timer = threading.Timer(self._ends - time.monotonic(), _shut_down, [copy])
        timer.daemon = True
        with suppress(RuntimeError):  # An interpreter that is exiting starts no thread.
            timer.start()
            self._cleanup.callback(timer.join)
            self._cleanup.callback(timer.cancel)


def _shut_down(connection: socket.socket) -> None:
    """Wakes the thread that is reading. A TLS socket's own `shutdown` would take its session from under that thread."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _broken(error: Exception) -> Broken:
    return Silent() if isinstance(error, httpx2.TimeoutException) else Broken()
