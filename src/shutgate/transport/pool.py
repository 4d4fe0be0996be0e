"""HTTP from an event loop, on aiohttp. Giving up on a request closes its connection at any stage.

It follows no redirect, keeps no cookie unless asked, takes no proxy from the environment and never sends a POST twice.
"""

import asyncio
import io
import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from shutgate.transport.exchange import CONNECT_SECONDS, IDLE_SECONDS, USER_AGENT, Broken, NoConnection
from shutgate.transport.network import DIRECT, NetworkSettings, connection_failure

_LINGER_SECONDS = 1.0
_LONGEST_HEADER_BYTES = 64 * 2**10
_READ_AHEAD_BYTES = 2**17  # aiohttp stops reading once twice this much of a reply is waiting.
_LARGE_BODY_BYTES = 2**20
_TIMEOUT = aiohttp.ClientTimeout(connect=CONNECT_SECONDS)
_UNREACHED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL)
_lingering: set[asyncio.Task[None]] = set()


class BadHeader(NoConnection):
    """A header holds a line end or another control character."""


class _LargeBody(io.BytesIO):
    """aiohttp asks for the buffer only to learn its size, and BytesIO would copy the whole body to give it."""

    def getbuffer(self) -> memoryview:
        return memoryview(self.getvalue())


class Pool:
    """Connections to one URL's host, or to a Unix socket that stands for it. Make it in the loop that will use it."""

    def __init__(
        self, url: str, socket_path: str | None = None, *, keep_cookies: bool = False, network: NetworkSettings = DIRECT
    ) -> None:
        self._url = URL(url)
        self._network = network
        self._connector = (
            aiohttp.UnixConnector(socket_path, limit=0, keepalive_timeout=IDLE_SECONDS)
            if socket_path
            else aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS)
        )
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            headers={"user-agent": USER_AGENT, "accept-encoding": "identity"},
            # `unsafe` lets a host that is named by its IP address set cookies too.
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False) if keep_cookies else aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
            auto_decompress=False,
            read_bufsize=_READ_AHEAD_BYTES,
            max_field_size=_LONGEST_HEADER_BYTES,
        )

    async def send(
        self, method: str, headers: Mapping[str, str], body: bytes = b"", url: URL | None = None
    ) -> "HttpResponse":
        """Returns once the head has come; use it in `with`. Raises NoConnection or Broken.

        `url` is another address on the same origin.
        """
        if self._session.closed:
            raise NoConnection("closed")
        # aiohttp warns of a large body given as plain bytes.
        data = _LargeBody(body) if len(body) >= _LARGE_BODY_BYTES else body or None
        proxy = self._network.proxy()
        if proxy:
            await self.reach()  # or a proxy that hangs up would look like a host that had got the request
            if self._url.scheme == "http":  # there is no tunnel, so the proxy reads the request itself
                headers = {**headers, **proxy.headers}
        try:
            response = await self._session.request(
                method, url or self._url, headers=headers, data=data, allow_redirects=False, **self._route_options()
            )
        except (*_UNREACHED, aiohttp.ClientHttpProxyError) as error:
            raise self._failure(error) from None
        except (aiohttp.ClientError, OSError):
            raise Broken from None
        except ValueError:
            raise BadHeader("a header holds a control character", "header") from None
        if proxy and response.status == 407:
            response.close()
            raise proxy.refusal(response.status)
        return HttpResponse(response)

    async def reach(self) -> None:
        """Makes sure of a connection for the next request. Raises NoConnection."""
        request = aiohttp.ClientRequest("POST", self._url, loop=asyncio.get_running_loop(), **self._route_options())
        try:
            (await self._connector.connect(request, [], _TIMEOUT)).release()
        except (aiohttp.ClientError, OSError) as error:
            raise self._failure(error) from None

    def _route_options(self) -> dict[str, Any]:
        """The options that give aiohttp the proxy and the authorities to trust. Raises NoConnection."""
        options: dict[str, Any] = {}
        if self._network.ca_path:
            options["ssl"] = self._network.tls()
        proxy = self._network.proxy()
        if proxy:
            options["proxy"] = URL(f"http://{proxy.address}")
            options["proxy_headers"] = proxy.headers
        return options

    def _failure(self, error: Exception) -> NoConnection:
        cause: BaseException = error
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = error.certificate_error
        elif isinstance(error, aiohttp.ClientConnectorError):
            cause = error.os_error
        proxy = self._network.proxy()
        if proxy and isinstance(error, aiohttp.ClientHttpProxyError):
            return proxy.refusal(error.status)
        if proxy and not isinstance(cause, ssl.SSLError):
            return proxy.unreachable(cause)
        return connection_failure(cause)

    def close(self) -> "asyncio.Future[None]":
        return asyncio.ensure_future(self._session.close())


class HttpResponse:
    """Leaving its `with` gives the connection back if the body has all arrived, and otherwise closes it."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = {name.lower(): value for name, value in response.raw_headers}
        self._response = response
        self._lingers = False

    @property
    def whole(self) -> bool:
        """Whether the last byte has arrived, though it may not have been read."""
        return self._response.content.is_eof()

    async def read(self) -> bytes:
        """Whatever has come of the body, or nothing at its end. Raises Broken."""
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, HttpProcessingError, OSError):
            raise Broken from None

    def linger(self) -> None:
        """The rest is of no use but should be short: waiting for it in the background saves the connection."""
        self._lingers = not self.whole

    def __enter__(self) -> "HttpResponse":
        return self

    def __exit__(self, *_: object) -> None:
        if self._lingers:
            task = asyncio.create_task(self._wait_for_the_end())
            _lingering.add(task)
            task.add_done_callback(_lingering.discard)
        elif self.whole:
            self._response.release()
        else:
            self._response.close()

    async def _wait_for_the_end(self) -> None:
        self._lingers = False
        with self, suppress(TimeoutError, Broken):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self.read():
                    pass
