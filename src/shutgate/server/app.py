"""The application, which checks each request and passes it to its endpoint."""

import asyncio
import traceback
from collections.abc import Sequence

from shutgate.alerts import warn
from shutgate.policy.model import Rules
from shutgate.server.checks import AllowedHosts, check_headers
from shutgate.server.endpoint import Endpoint, Worker
from shutgate.server.http.exchange import Disconnected, HttpExchange
from shutgate.server.quotas import Throttled
from shutgate.server.request import Rejection, Request


class _NotFound(Endpoint):
    async def answer(self, request: Request) -> None:
        raise Rejection(404, "not_found", "There is nothing at this path.")


class App:
    def __init__(self, worker: Worker, endpoints: Sequence[Endpoint]) -> None:
        self._worker = worker
        self._by_path: dict[str, list[Endpoint]] = {}
        for endpoint in endpoints:
            for path in endpoint.paths:
                self._by_path.setdefault(path, []).append(endpoint)
        prefixes = [path.removesuffix("*") for path in self._by_path if path.endswith("*")]
        self._prefixes = sorted(prefixes, key=len, reverse=True)
        self._not_found = _NotFound(worker)
        self._hosts: tuple[Rules, AllowedHosts] | None = None

    async def answer(self, exchange: HttpExchange) -> None:
        request = Request(exchange, self._worker.quotas.shared_pacer)
        try:
            endpoint = self._endpoint_for(request)
            rejection = await self._answer(endpoint, request)
            exchange.on_disconnect(None)
            if rejection and not (exchange.started or exchange.gone):
                await endpoint.reject(request, rejection)
            if exchange.ended:
                await request.wait_until_sent()
        finally:
            request.release()

    async def _answer(self, endpoint: Endpoint, request: Request) -> Rejection | None:
        """Returns the rejection to send if the endpoint did not finish its reply."""
        try:
            check_headers(request)
            self._allowed_hosts().check(request)
            await endpoint.answer(request)
        except Rejection as rejection:
            # A new one has no traceback, which would keep the request's body in memory.
            return Rejection(rejection.status, rejection.code, rejection.message, rejection.headers)
        except Throttled as throttled:
            self._worker.summaries.throttled(request.quota.agent if request.quota else None, throttled.code)
            return Rejection(
                429, throttled.code, throttled.message, [(b"retry-after", b"%d" % throttled.retry_seconds)]
            )
        except Disconnected:
            pass
        except asyncio.CancelledError:  # The client has left, or the time to drain is up.
            return Rejection(503, "shutting_down", "The gateway stopped before the call ended.")
        except Exception as error:  # A fault in one request must not affect the others.
            warn_of(error, "A request failed")
            return Rejection(500, "internal_error", "The gateway failed; see its output.")
        return None

    def _endpoint_for(self, request: Request) -> Endpoint:
        for endpoint in self._endpoints_at(request.path):
            if endpoint.takes(request):
                return endpoint
        return self._not_found

    def _endpoints_at(self, path: str) -> list[Endpoint]:
        if path in self._by_path:
            return self._by_path[path]
        for prefix in self._prefixes:
            if path.startswith(prefix):
                return self._by_path[f"{prefix}*"]
        return []

    def _allowed_hosts(self) -> AllowedHosts:
        rules = self._worker.decision_point.reloader.active_policy.policy.rules
        if self._hosts is None or self._hosts[0] is not rules:
            self._hosts = rules, AllowedHosts(self._worker.config.allowed_hosts, rules.alerts.console_url)
        return self._hosts[1]


def warn_of(error: Exception, what: str) -> None:
    """Says where the error arose, and leaves out the exception's text, which may quote a request."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    warn(f"{what} ({type(error).__name__} at {places}).")
