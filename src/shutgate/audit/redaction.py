"""What the log keeps of a call: names, values that passed a closed condition, and keyed digests of the rest."""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import islice
from typing import Any

from shutgate.policy.addresses import email_domain, host_tried
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.conditions.base import Condition, Constraint
from shutgate.policy.grants import GrantMatch
from shutgate.policy.values import Arguments, Json, canonical
from shutgate.text import looks_like_name, plain_host

DIGEST_PREFIX = "digest:"
_MAX_UNKNOWN_ARGUMENTS = 64
MAX_PARTS_OF_A_VALUE = 32
MAX_PARTS_OF_A_CALL = 96


class Redactor:
    def __init__(self, key: bytes) -> None:
        self._keyed = blake2b(key=key, digest_size=12)

    def key(self, data: bytes) -> bytes:
        """A keyed digest, which says nothing about a guessable value to someone who only has the log."""
        digest = self._keyed.copy()
        digest.update(data)
        return digest.digest()

    def digest(self, value: Json) -> str:
        return DIGEST_PREFIX + self.key(canonical(value)).hex()

    def name(self, name: object, policy: CompiledPolicy) -> str:
        """A tool's or route's name. One that the policy and the lock do not know is kept only if it is no secret."""
        if type(name) is not str:
            return f"({type(name).__name__})"
        if policy.names(name) or name in policy.rules.routes or looks_like_name(name):
            return name
        return self.digest(name.encode(errors="replace").decode())

    def arguments(self, args: Arguments, match: GrantMatch | None) -> dict[str, Any]:
        """`match` is the grant that decided the call, or that it fell short of."""
        hider = _Hider(self)
        log = match.compiled.grant.log if match else ()
        known = match.compiled.conditions if match else {}
        kept: dict[str, Any] = {}
        for name, value in args.items():
            is_known = name in known or (log != "all" and name in log)
            if not is_known and len(kept) >= _MAX_UNKNOWN_ARGUMENTS:
                kept["(more)"] = kept.get("(more)", 0) + 1
                continue
            logged_name = name if is_known or looks_like_name(name) else self.digest(name)
            if log == "all" or name in log:
                kept[logged_name] = value
            elif match and name in known:
                context = match.compiled.context_of(name, match.context)
                kept[name] = _redacting_condition(match, name, value).redact(value, context, hider.hide)
            else:
                kept[logged_name] = hider.hide(value)
        return kept


class _Hider:
    """Digests one call's values, within a limit on how large that makes its record."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._parts_left = MAX_PARTS_OF_A_CALL

    def hide(self, value: Json) -> Json:
        """For a list or an object, the whole and then its first parts, so that one recipient can be searched for."""
        if type(value) is not list and type(value) is not dict:
            return self._hide_scalar(value)
        parts = list(islice(_scalars(value), min(MAX_PARTS_OF_A_VALUE, self._parts_left)))
        self._parts_left -= len(parts)
        return [self._redactor.digest(value), *map(self._hide_scalar, parts)]

    def _hide_scalar(self, value: Json) -> Json:
        """Where a URL or an email address leads is kept, since that is what the person on call needs."""
        digest = self._redactor.digest(value)
        if type(value) is not str:
            return digest
        host = host_tried(value) if "://" in value else None
        if host:
            return {"host": plain_host(host), "whole": digest}
        domain = email_domain(value) if "@" in value else None
        if domain and "." in domain:
            return {"domain": plain_host(domain), "whole": digest}
        return digest


def _redacting_condition(match: GrantMatch, name: str, value: Json) -> Condition:
    """The constraints on an argument, in `args` and `auto`, that may say what the log keeps of its value."""
    compiled, outcome = match.compiled, match.decision.outcome
    condition, auto = compiled.conditions[name], compiled.auto.get(name)
    if match.decision.reason != "policy_ok" and not condition.check(value, compiled.context_of(name, match.context)):
        return Condition(_redacting_any_value(condition) + _redacting_any_value(auto))
    if auto is None:
        return condition
    if outcome == "allow":
        return Condition(condition.constraints + auto.constraints)
    return Condition(condition.constraints + _redacting_any_value(auto))


def _redacting_any_value(condition: Condition | None) -> tuple[Constraint, ...]:
    return tuple(each for each in condition.constraints if each.redacts_any_value) if condition else ()


def _scalars(value: Json) -> Iterator[Json]:
    if type(value) is list or type(value) is dict:
        for item in value.values() if type(value) is dict else value:
            yield from _scalars(item)
    else:
        yield value
