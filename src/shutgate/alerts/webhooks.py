"""Sends one alert to one webhook, signed and timed as Standard Webhooks recommends."""

import base64
import hmac
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from shutgate.policy.model import Webhook
from shutgate.policy.secrets import SecretMissing
from shutgate.transport.exchange import Broken, NoConnection, Silent
from shutgate.transport.network import DIRECT, NetworkSettings

TIMEOUT_SECONDS = 30.0  # for the whole request


class Undelivered(Exception):
    """The message names the cause, and never the URL, which is a credential."""

    def __init__(self, message: str, status: int | None = None, retry_after_seconds: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after_seconds = retry_after_seconds


def credentials(webhook: Webhook) -> tuple[str, bytes | None]:
    """Returns the webhook's URL and signing key."""
    try:
        url = webhook.url.read()
        secret = webhook.secret.read() if webhook.secret else None
    except SecretMissing as error:
        raise Undelivered(str(error)) from None
    if not re.fullmatch(r"https?://[^/@\s]+(?:[/?][!-~]*)?", url):
        raise Undelivered(f"{webhook.url.reference} is not an http or https URL with no user name in it")
    if webhook.secret is None or secret is None:
        return url, None
    encoded = secret.removeprefix("whsec_")
    with suppress(ValueError):
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        if key:
            return url, key
    raise Undelivered(f"{webhook.secret.reference} is not `whsec_` followed by base64")


def post(url: str, key: bytes | None, message: str, body: str) -> None:
    from shutgate.transport.blocking_client import post_once  # which loads httpx2

    timestamp = str(int(time.time()))
    headers = {"content-type": "application/json", "webhook-id": message, "webhook-timestamp": timestamp}
    if key is not None:
        signature = hmac.digest(key, f"{message}.{timestamp}.{body}".encode(), "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    try:
        response = post_once(_network_settings(url), url, headers, body.encode(), TIMEOUT_SECONDS)
    except Silent:
        raise Undelivered(f"the receiver did not answer within {TIMEOUT_SECONDS:g} seconds") from None
    except Broken:
        raise Undelivered("the receiver gave no valid answer") from None
    except NoConnection as error:
        # The usual message for a certificate may name the host, and advises `ca`, which a webhook does not have.
        cause = "its TLS certificate was rejected" if error.mistake == "certificate" else error
        raise Undelivered(f"the receiver could not be reached ({cause})") from None
    if not response.is_success:
        pause_seconds = _retry_after_seconds(response.headers.get("retry-after", ""))
        raise Undelivered(f"the receiver answered {response.status_code}", response.status_code, pause_seconds)


def _network_settings(url: str) -> NetworkSettings:
    """Follows `https_proxy`, `http_proxy` and `no_proxy`, as Python's standard library reads them."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise Undelivered("the receiver's URL is not valid") from None
    proxy_url = getproxies().get(parts.scheme)
    if not proxy_url or proxy_bypass(parts.netloc):
        return DIRECT
    if parts.scheme == "https":  # The standard library asks for a tunnel in plain HTTP, whatever the proxy's scheme.
        proxy_url = proxy_url.removeprefix("https://")
    return NetworkSettings(proxy_url if "://" in proxy_url else f"http://{proxy_url}")


def _retry_after_seconds(header: str) -> float:
    """The header is a number of seconds or a date. Anything else is ignored."""
    if re.fullmatch(r"[0-9]+", header.strip()):
        return float(header)
    try:
        return parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
