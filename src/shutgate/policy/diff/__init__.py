"""What became permitted between two policies. Whatever cannot be proved harmless is reported."""

from msgspec.structs import replace

from shutgate.policy.diff.access import access_growth
from shutgate.policy.diff.callers import caller_growth
from shutgate.policy.diff.growth import Example, Growth
from shutgate.policy.diff.models import model_growth, variable_growth
from shutgate.policy.diff.surroundings import alert_growth, block_growth, exposed_files, lock_growth, server_growth
from shutgate.policy.diff.unknown import unknown_growth
from shutgate.policy.evaluator import Policy
from shutgate.policy.source import Source, read_rules

__all__ = ["Example", "Growth", "compare", "policy_growth"]


class _Placeholders(dict[str, str]):
    """An environment in which every variable stands for itself."""

    def get(self, name: str, default: object = None, /) -> str:
        return f"${name}"


def compare(before: Source, after: Source, now: float) -> list[Growth]:
    """Every growth, at `now` or later. Raises PolicyError.

    Both are read as if they stood in the new one's folder, and with no variable set, so that only the files differ.
    """
    old, new = Policy(replace(before, path=after.path), environ={}), Policy(after, environ={})
    found = policy_growth(old, new, now)
    if old.rules.routes and new.rules.routes:
        found += variable_growth(*(read_rules(policy.source, _Placeholders())[0] for policy in (old, new)))
    return found


def policy_growth(old: Policy, new: Policy, now: float) -> list[Growth]:
    """Between policies of one folder, with their variables as they were resolved."""
    return [
        *access_growth(old, new, now),
        *caller_growth(old.rules, new.rules),
        *lock_growth(old, new),
        *block_growth(old.rules, new.rules, now),
        *exposed_files(old, new),
        *server_growth(old.rules, new.rules),
        *model_growth(old.rules, new.rules),
        *alert_growth(old.rules.alerts, new.rules.alerts),
        *unknown_growth(old, new),
    ]
