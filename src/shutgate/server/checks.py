"""The checks on every request, whatever its endpoint: its Host, its Origin, and that its headers are unambiguous."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from shutgate.server.http.connection import HEAD_TOO_LARGE, MAX_HEAD_BYTES
from shutgate.server.http.exchange import Headers
from shutgate.server.request import Rejection, Request, bad_request
from shutgate.text import did_you_mean, mention

CLAIMS = (b"shutgate-run", b"shutgate-tenant", b"shutgate-user", b"shutgate-roles", b"shutgate-labels")
WORKSPACE_HEADER = b"shutgate-workspace"
_OWN_HEADERS = (*CLAIMS, WORKSPACE_HEADER)
_SINGLE = (b"host", b"origin", b"authorization", b"x-api-key", b"api-key", b"content-", b"shutgate-", b"mcp-")
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")


def check_headers(request: Request) -> None:
    if request.head_bytes > MAX_HEAD_BYTES:
        raise Rejection(431, "request_too_large", HEAD_TOO_LARGE)
    listed = request.exchange.headers
    if len(listed) != len(request.headers):
        request.headers = _joined(listed)
    for name in request.headers:
        # A misspelt Shutgate-Roles must not be taken for an absent one, which means all roles.
        if name.startswith(b"shutgate") and name not in _OWN_HEADERS:
            hint = did_you_mean(name[:100].decode(), [known.decode() for known in _OWN_HEADERS])
            raise bad_request(f"The header {mention(name.decode(), 'given')} is unknown. {hint}".strip())


def _joined(listed: Headers) -> dict[bytes, bytes]:
    """Joins repeated headers as HTTP says, and refuses those for which two values would be ambiguous."""
    values: dict[bytes, list[bytes]] = {}
    for name, value in listed:
        if name in values and name.startswith(_SINGLE):
            raise bad_request(f"The header {mention(name.decode(), 'given')} is sent twice.")
        values.setdefault(name, []).append(value)
    return {name: b", ".join(each) for name, each in values.items()}


class AllowedHosts:
    """Keeps out web pages: those of other sites, and those whose name has been rebound to this address."""

    def __init__(self, names: frozenset[str], console_url: str | None) -> None:
        self._names = {*names, urlsplit(console_url).hostname} if console_url else set(names)
        self._last_host: bytes | None = None

    def check(self, request: Request) -> None:
        host = request.headers.get(b"host", b"")
        if host != self._last_host:
            if not self._answers_to(_host_name(host)):
                message = "The gateway does not answer to this Host. Start it with `--allow-host NAME` to add one."
                raise Rejection(403, "host_not_allowed", message)
            self._last_host = host
        origin = request.headers.get(b"origin")
        if origin is not None:
            scheme, _, authority = origin.lower().partition(b"://")
            # Behind a proxy that rewrites Host, the page's origin is one of the names.
            if scheme not in (b"http", b"https") or (
                authority != host.lower() and _host_name(authority) not in self._names
            ):
                raise Rejection(403, "origin_not_allowed", "Pages of other sites may not call the gateway.")

    def _answers_to(self, name: str) -> bool:
        with suppress(ValueError):
            ip_address(name)
            return True  # Only a name can be rebound.
        return name == "localhost" or name in self._names


def _host_name(authority: bytes) -> str:
    found = _AUTHORITY.fullmatch(authority.decode("latin-1").lower())
    if not found:
        return "?"
    return found[1] or found[2]
