"""Which counter a limit reads, and what a call adds to it."""

from collections.abc import Iterable
from hashlib import sha256

from msgspec import Struct

from shutgate.policy.evaluator import Policy
from shutgate.policy.model import Grant, Limit
from shutgate.policy.values import canonical

PREFIX_BYTES = 8


class Meter(Struct, frozen=True):
    """Limits that count the same thing, and differ only in their `max` or window, share their counters."""

    prefix: bytes  # starts the key of each of its counters
    owner: str
    limits: tuple[Limit, ...]


def owner_of(grant: Grant) -> str:
    """A tool's counters are its own, whichever role grants it, so that moving a grant resets nothing."""
    return f"{'route' if grant.kind == 'route' else 'tool'} {grant.name}"


def meters(owned: Iterable[tuple[str, Limit]]) -> tuple[Meter, ...]:
    shared: dict[tuple[bytes, str], list[Limit]] = {}
    for owner, limit in owned:
        prefix = sha256(canonical([owner, limit.measure, limit.argument, limit.per])).digest()[:PREFIX_BYTES]
        shared.setdefault((prefix, owner), []).append(limit)
    return tuple(Meter(prefix, owner, tuple(limits)) for (prefix, owner), limits in shared.items())


def all_meters(policy: Policy) -> tuple[Meter, ...]:
    rules = policy.rules
    owned = [("policy", limit) for limit in rules.policy.limits]
    owned += [(f"agent {name}", limit) for name, agent in (rules.agents or {}).items() for limit in agent.limits]
    return meters(owned + [(owner_of(grant), limit) for _, grant in rules.grants() for limit in grant.limits])
