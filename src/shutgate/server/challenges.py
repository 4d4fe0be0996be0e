"""The `WWW-Authenticate` header of a 401, which leads an agent's client to the issuers that it can sign in at."""

from urllib.parse import quote, urlsplit

from shutgate.policy.model import Issuer, Rules
from shutgate.server.http.exchange import Headers
from shutgate.server.request import Request

METADATA_PATH = "/.well-known/oauth-protected-resource"
_MAX_PATH_LENGTH = 200


def agent_issuers(rules: Rules) -> list[Issuer]:
    return [issuer for (kind, _), (_, issuer) in rules.sign_in_rules().items() if kind == "agent"]


def public_origin(request: Request, rules: Rules) -> str:
    """The gateway's address as this client sees it. `Host` has been checked, and TLS ends at a proxy."""
    host = request.headers.get(b"host", b"").decode("latin-1")
    console = urlsplit(rules.alerts.console_url or "")
    forwarded_scheme = request.headers.get(b"x-forwarded-proto", b"").partition(b",")[0].strip()
    is_https = forwarded_scheme == b"https" or (console.scheme == "https" and console.netloc.lower() == host.lower())
    return f"https://{host}" if is_https else f"http://{host}"


def challenge(request: Request, rules: Rules, kind: str, refused_jwt: bool) -> Headers:
    parameters = ['realm="shutgate"']
    if refused_jwt:
        parameters.append('error="invalid_token"')
    if kind == "agent" and agent_issuers(rules):
        path = quote(request.path[:_MAX_PATH_LENGTH], errors="replace") if request.path.startswith("/mcp/") else ""
        parameters.append(f'resource_metadata="{public_origin(request, rules)}{METADATA_PATH}{path}"')
    return [(b"www-authenticate", f"Bearer {', '.join(parameters)}".encode())]
