"""Delivers the outbox, at least once, signed as Standard Webhooks."""

import base64
import hmac
import http.client
import re
import time
import urllib.error
import urllib.request
from contextlib import suppress

from msgspec import Struct

from shutgate.alerts import warn
from shutgate.policy.model import Webhook
from shutgate.policy.secrets import SecretMissing
from shutgate.store import Store

TIMEOUT_SECONDS = 4.0
_LEASE_SECONDS = 2 * TIMEOUT_SECONDS  # after which a delivery whose process died is tried by another
_LONGEST_PAUSE_SECONDS = 60
_LONGEST_PAUSE_AFTER_REFUSAL_SECONDS = 3600
_REFUSED = "the receiver refused it with"  # the outbox tells a refusal by its `problem`
_NEXT = f"""SELECT id, body, attempts, due FROM outbox WHERE webhook = ?
AND (due <= ? OR coalesce(problem, '') NOT LIKE '{_REFUSED}%') ORDER BY raised, id LIMIT 1"""


class Undelivered(Exception):
    """The message names the cause, and never the URL, which is a credential."""


class _Refused(Undelivered):
    """The receiver works, and will not take this alert."""


class _Gone(Undelivered):
    """The receiver asks not to be sent this again."""


class Backlog(Struct, frozen=True):
    webhook: str
    waiting: int
    oldest: float
    problem: str | None


def backlog(store: Store) -> list[Backlog]:
    sql = "SELECT webhook, count(*), min(raised), max(problem) FROM outbox GROUP BY webhook ORDER BY webhook"
    return [Backlog(*row) for row in store.read(sql)]


def deliver(store: Store, webhook: Webhook) -> None:
    """Sends what is due, oldest first. After a failure the rest waits too, so a dead receiver costs one try.

    An alert that the receiver has refused is kept and tried again, but holds up no other.
    """
    name = webhook.url.reference
    while (rows := store.read(_NEXT, (name, store.now()))) and rows[0][3] <= store.now():
        message, body, attempts, due = rows[0]
        try:
            url, key = credentials(webhook)
        except Undelivered as error:
            # Not claimed: another process may have the secret that this one lacks.
            _change(store, "UPDATE outbox SET problem = ? WHERE id = ? AND problem IS NULL", str(error), message)
            return
        lease = store.now() + _LEASE_SECONDS
        if not _change(store, "UPDATE outbox SET due = ? WHERE id = ? AND due = ?", lease, message, due):
            return
        try:
            post(url, key, message, body)
        except _Gone as error:
            warn(f"An alert has not reached {name}, and will not be sent again: {error}.")
        except Undelivered as error:
            _put_off(store, message, attempts, error)
            if attempts == 0:
                warn(f"An alert has not reached {name}, and will be sent again: {error}.")
            continue
        _change(store, "DELETE FROM outbox WHERE id = ?", message)


def _put_off(store: Store, message: str, attempts: int, error: Undelivered) -> None:
    longest = _LONGEST_PAUSE_AFTER_REFUSAL_SECONDS if isinstance(error, _Refused) else _LONGEST_PAUSE_SECONDS
    due = store.now() + min(2 ** min(attempts, 20), longest)
    sql = "UPDATE outbox SET due = ?, attempts = attempts + 1, problem = ? WHERE id = ?"
    _change(store, sql, due, str(error), message)


def _change(store: Store, sql: str, *params: object) -> int:
    return store.write(lambda tx: tx.execute(sql, params))


def credentials(webhook: Webhook) -> tuple[str, bytes | None]:
    try:
        url, secret = webhook.url.read(), webhook.secret.read() if webhook.secret else None
    except SecretMissing as error:
        raise Undelivered(str(error)) from None
    if not re.fullmatch(r"https?://[^/@\s]+(?:[/?][!-~]*)?", url):
        raise Undelivered(f"{webhook.url.reference} is not an http or https URL with no user name in it")
    if webhook.secret is None or secret is None:
        return url, None
    encoded = secret.removeprefix("whsec_")
    with suppress(ValueError):
        if key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
            return url, key
    raise Undelivered(f"{webhook.secret.reference} is not `whsec_` followed by base64")


def post(url: str, key: bytes | None, message: str, body: str) -> None:
    timestamp = str(int(time.time()))
    headers = {"content-type": "application/json", "user-agent": "shutgate"}
    headers |= {"webhook-id": message, "webhook-timestamp": timestamp}
    if key is not None:
        signature = hmac.digest(key, f"{message}.{timestamp}.{body}".encode(), "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    try:
        request = urllib.request.Request(url, body.encode(), headers)
        urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS).close()
    except urllib.error.HTTPError as error:
        error.close()
        raise _undelivered(error.code) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise Undelivered(f"the receiver could not be reached ({type(cause).__name__})") from None


def _undelivered(status: int) -> Undelivered:
    if status == 410:
        return _Gone("the receiver answered 410 Gone")
    if 400 <= status < 500 and status not in (408, 429):
        return _Refused(f"{_REFUSED} {status}")
    return Undelivered(f"the receiver answered {status}")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None
