"""Sign-ins and one-time links. They live in the store, so that every worker and replica honours and ends them alike.

The store holds only digests: reading it yields no key, link or token.
"""

import hmac
import secrets
from functools import lru_cache

from shutgate.alerts import Alarm
from shutgate.approvals import Answerer
from shutgate.audit.records import note
from shutgate.gate.desk import Desk, account_name
from shutgate.gate.tokens import Tokens
from shutgate.policy.evaluator import Policy
from shutgate.policy.secrets import SecretMissing
from shutgate.store import Store, Transaction

SESSION_SECONDS = 12 * 3600
_LINK_SECONDS = 3600


def operator_with(policy: Policy, token: str) -> Answerer | None:
    holder = _tokens(policy).holder(token)
    return Answerer(holder.name, "operator") if holder and holder.kind == "operator" else None


def one_time_link(store: Store, url: str) -> str:
    """Signs one browser in as this process's OS user, while the policy has no operators."""
    code = secrets.token_urlsafe(24)
    store.write(lambda tx: _insert(tx, _seal(code, "link"), account_name(), None, _LINK_SECONDS))
    return f"{url.rstrip('/')}/sign-in?code={code}"


def open_by_token(desk: Desk, policy: Policy, token: str) -> str | None:
    """The key of a new session, if this is an operator's token."""
    operator = operator_with(policy, token)
    return desk.act(lambda tx, alarm: _open(tx, alarm, operator, token)) if operator else None


def open_by_link(desk: Desk, policy: Policy, code: str) -> str | None:
    """The key of a new session, if the link is unused. Of several who try one link, one gets in."""
    sealed = _seal(code, "link")
    rows = desk.store.read("SELECT name FROM sessions WHERE key = ?", (sealed,))
    if not rows or policy.rules.operators is not None:
        return None

    def use(tx: Transaction, alarm: Alarm) -> str | None:
        unused = tx.execute("DELETE FROM sessions WHERE key = ? AND expires > ?", (sealed, tx.now))
        return _open(tx, alarm, Answerer(rows[0][0], "account"), None) if unused else None

    return desk.act(use)


def find(store: Store, policy: Policy, key: str) -> Answerer | None:
    """A session lasts only while the policy in force would let its holder sign in again in the same way."""
    sql = "SELECT name, token_seal FROM sessions WHERE key = ? AND expires > ?"
    for name, token_seal in store.read(sql, (_seal(key, "key"), store.now())):
        if token_seal is None and policy.rules.operators is None:
            return Answerer(name, "account")
        token = _token_of(policy, name)
        same_token = token_seal is not None and hmac.compare_digest(token_seal, _seal(key, "token", token))
        if same_token and (operator := operator_with(policy, token)):
            return operator
        store.write(lambda tx: _delete(tx, key))
    return None


def close(desk: Desk, key: str, name: str) -> None:
    def end(tx: Transaction, alarm: Alarm) -> None:
        _delete(tx, key)
        note(tx, alarm.stamp, "sign_out", detail=f"{name} signed out of the console.", by=name)

    desk.act(end)


def _open(tx: Transaction, alarm: Alarm, operator: Answerer, token: str | None) -> str:
    key, name = secrets.token_urlsafe(48), operator.name
    _insert(tx, _seal(key, "key"), name, None if token is None else _seal(key, "token", token), SESSION_SECONDS)
    note(tx, alarm.stamp, "sign_in", detail=f"{name} signed in to the console.", by=name, proof=operator.proof)
    return key


def _insert(tx: Transaction, sealed: bytes, name: str, token_seal: bytes | None, seconds: int) -> None:
    tx.execute("DELETE FROM sessions WHERE expires <= ?", (tx.now,))
    row = (sealed, name, token_seal, tx.now + seconds)
    tx.execute("INSERT INTO sessions (key, name, token_seal, expires) VALUES (?, ?, ?, ?)", row)


def _delete(tx: Transaction, key: str) -> None:
    tx.execute("DELETE FROM sessions WHERE key = ?", (_seal(key, "key"),))


def _token_of(policy: Policy, name: str) -> str:
    try:
        return (policy.rules.operators or {})[name].token.read()
    except (KeyError, SecretMissing):
        return ""


def _seal(secret: str, purpose: str, value: str = "") -> bytes:
    return hmac.digest(secret.encode(), f"{purpose} {value}".encode(errors="backslashreplace"), "sha256")


@lru_cache(maxsize=1)
def _tokens(policy: Policy) -> Tokens:
    return Tokens(policy.rules)
