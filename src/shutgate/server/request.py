"""A request as an endpoint sees it. Reading and answering it keep within its caller's quota."""

import io
import time
from itertools import chain
from typing import Any

from shutgate.policy.values import Json, encode_json, json_fault, parse_json
from shutgate.server.http.exchange import Headers, HttpExchange
from shutgate.server.json_size import JsonScanner, JsonSize, size_of_parsed, upper_bound
from shutgate.server.quotas import AgentQuota, MemoryCharge, Pacer, current_caller

MAX_CALL_BYTES = 8 * 2**20  # Of a tool call.
MAX_CALL_VALUES = 100_000
MAX_WIDE_BYTES = 12 * 2**20  # A context window of a million tokens holds about half of this.

_FEW_VALUES, _FEW_BYTES = 200, 4096
_LARGE_WORK_SECONDS = 0.01
_READ_AHEAD_BYTES = 384 * 2**10  # The most of a body that a connection reads before it is asked to.

# Estimates of what a request costs, for its caller's quota.
_REQUEST_MEMORY_BYTES = 48 * 2**10
_REQUEST_WORK_SECONDS = 0.0001
_READING_SECONDS_PER_BYTE = 0.5e-9
_CALL_SECONDS_PER_BYTE = 8e-9  # A tool call's arguments are also digested, and stored if the call needs approval.

JSON = (b"content-type", b"application/json")
TEXT = (b"content-type", b"text/plain; charset=utf-8")
NO_RETRY = (b"x-should-retry", b"false")  # The official SDKs heed it.
EVENTS: Headers = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)


class Rejection(Exception):
    """Ends a request before the gate has seen it. Its endpoint words it as its clients expect."""

    def __init__(self, status: int, code: str, message: str, headers: Headers = ()) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.headers = headers


def bad_request(message: str) -> Rejection:
    return Rejection(400, "invalid_request", message)


class NotJson(Rejection):
    def __init__(self, body: bytes, fault: str) -> None:
        super().__init__(400, "invalid_request", f"The body is not strict JSON: {fault}.")
        self.body = body
        self.fault = fault


class Request:
    def __init__(self, exchange: HttpExchange, pacer: Pacer) -> None:
        """The request takes its turns from `pacer` unless an agent's quota admits it."""
        self.exchange = exchange
        self.method = exchange.method
        self.path = exchange.path
        self.headers = dict(exchange.headers)  # The names are in lower case.
        self.verified_tenant: str | None = None  # These two come from an agent's JWT, once it has signed in.
        self.verified_user: str | None = None
        self.quota: AgentQuota | None = None  # That of the agent whose token it carries, once that is known.
        self.body_bytes = 0  # It is known once the body has been read.
        self.is_large = False  # Whether work on the parsed body belongs on another thread.
        self.head_bytes = len(self.path) + len(exchange.query) + sum(map(len, chain(*exchange.headers)))
        self._pacer = self._shared_pacer = pacer
        self._memory: MemoryCharge | None = None
        self._fixed_bytes = _REQUEST_MEMORY_BYTES + 2 * self.head_bytes

    def header(self, name: bytes) -> str | None:
        """Bytes that are not UTF-8 become unprintable characters, which no claim or name may hold."""
        value = self.headers.get(name)
        return None if value is None else value.decode(errors="surrogateescape")

    def expect(self, *methods: str) -> None:
        if self.method not in methods:
            allowed = ", ".join(methods)
            raise Rejection(405, "method_not_allowed", f"This path takes {allowed}.", [(b"allow", allowed.encode())])

    def expect_json(self) -> None:
        if self.headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
            raise Rejection(415, "unsupported_media_type", "Send the body with `Content-Type: application/json`.")

    async def admit(self, quota: AgentQuota) -> None:
        """Counts the request against an agent's quota until `release`, and waits for its turn. Raises Throttled."""
        if self.quota:
            return
        self.quota = quota
        tenant = self.verified_tenant.encode() if self.verified_tenant else self.headers.get(b"shutgate-tenant")
        current_caller.set((quota, tenant))
        quota.check_refusals(tenant)
        self._memory = MemoryCharge(quota.memory, quota.agent)
        self._reserve(min(2 * self._declared_bytes(), _READ_AHEAD_BYTES))
        self.exchange.connection.mark_admitted()
        self._pacer = quota.pacer
        await self._pacer.take_turn(_REQUEST_WORK_SECONDS)
        quota.check_refusals(tenant)  # The requests ahead of this one may have been refused meanwhile.

    def set_memory(self, memory_bytes: int) -> None:
        """Tells the agent's quota how much memory the request holds now, besides the fixed cost of any request."""
        if self._memory:
            self._memory.set(self._fixed_bytes + memory_bytes)

    def release(self) -> None:
        if self._memory:
            self._memory.set(0)

    def _reserve(self, memory_bytes: int) -> None:
        """Tells the quota that the request is about to hold this much. Raises Throttled if there is no room."""
        if self._memory:
            self._memory.grow_to(self._fixed_bytes + memory_bytes)

    def _declared_bytes(self) -> int:
        if b"transfer-encoding" in self.headers:
            return _READ_AHEAD_BYTES
        return self._content_length()

    def _content_length(self) -> int:
        """The parser allows 20 digits after any number of zeros, and `int` refuses a very long text."""
        return int(self.headers.get(b"content-length", b"0")[-20:])

    async def json(self, max_bytes: int, max_values: int = MAX_CALL_VALUES, is_tool_call: bool = True) -> Json:
        """Returns the parsed body when it is the caller's turn to work on it. Raises Rejection or Throttled."""
        body = await self.body(max_bytes)
        size = upper_bound(body)
        is_scanned = False
        if size is None or size.values > max_values:
            size, is_scanned = await self._scan(body, max_values), True
            self._reserve(size.memory_bytes)
        await self._pacer.take_turn(size.parsing_seconds)
        try:
            value = parse_json(body)
        except ValueError as error:
            raise NotJson(body, json_fault(error)) from None
        del body
        # For a small body, the bound is close enough.
        if not is_scanned and (size.values > _FEW_VALUES or self.body_bytes > _FEW_BYTES):
            size = size_of_parsed(value, self.body_bytes)
        self._reserve(size.memory_bytes)
        work_seconds = size.checking_seconds
        self.is_large = work_seconds > _LARGE_WORK_SECONDS
        if is_tool_call:
            work_seconds += self.body_bytes * _CALL_SECONDS_PER_BYTE
        # It goes ahead of the requests that are still unparsed, so that parsed bodies do not pile up in the queue.
        await self._pacer.take_turn(work_seconds, goes_first=True)
        return value

    async def _scan(self, body: bytes, max_values: int) -> JsonSize:
        """The time that each block takes counts as the caller's work, so other callers get their turns in between."""
        scanner = JsonScanner(body, max_values)
        while not scanner.is_done:
            started = time.thread_time()
            scanner.scan_block()
            await self._pacer.take_turn(time.thread_time() - started)
        size = scanner.size()
        if size.values > max_values:
            raise _too_large(f"The request's body holds more than {max_values:,} JSON values.")
        if size.wide_bytes > MAX_WIDE_BYTES:
            most = MAX_WIDE_BYTES >> 20
            raise _too_large(f"The request's body holds more than {most} MiB of text that is not ASCII.")
        return size

    async def body(self, max_bytes: int) -> bytes:
        """Returns the whole body, which need not be JSON. The connection bounds how long it may take to arrive."""
        if self.headers.get(b"content-encoding", b"identity") != b"identity":
            raise Rejection(415, "unsupported_media_type", "Send the body uncompressed.")
        expected_bytes = self._content_length()
        self._expect_bytes(expected_bytes, max_bytes)
        body = io.BytesIO()  # It grows in place, and gives up its bytes without copying them.
        while True:
            body.writelines(await self.exchange.read())
            new_bytes, self.body_bytes = body.tell() - self.body_bytes, body.tell()
            if self.body_bytes > expected_bytes:
                self._expect_bytes(self.body_bytes, max_bytes)
            if self.exchange.has_arrived:
                return body.getvalue()
            await self._pacer.take_turn(new_bytes * _READING_SECONDS_PER_BYTE)

    def _expect_bytes(self, body_bytes: int, max_bytes: int) -> None:
        if body_bytes > max_bytes:
            raise _too_large(f"The request's body is over {max_bytes} bytes.")
        self._reserve(2 * body_bytes)

    async def respond(self, status: int, body: bytes = b"", headers: Headers = ()) -> None:
        if self._pacer is self._shared_pacer:  # An admitted request has had its turn.
            await self._pacer.take_turn(_REQUEST_WORK_SECONDS)
        await self.exchange.respond(status, headers, body)

    async def respond_json(self, status: int, value: Any, headers: Headers = ()) -> None:
        await self.respond(status, encode_json(value), (JSON, *headers))

    async def wait_until_sent(self) -> None:
        """A reply that its client is slow to read stays in memory, so it stays in the agent's quota too."""
        connection = self.exchange.connection
        if self.quota and not connection.writable.is_set():
            self.set_memory(connection.transport.get_write_buffer_size())
            await self.exchange.drain()


def _too_large(message: str) -> Rejection:
    return Rejection(413, "request_too_large", message)
