"""Conditions and limits in plain words. Only the policy's own values appear, never a caller's."""

from collections.abc import Iterable, Iterator

from shutgate.policy.model import Condition, Limit, Prerequisite
from shutgate.policy.values import format_number
from shutgate.text import listing


def describe(condition: Condition) -> str:
    """A noun phrase: "a number from 0 to 100"."""
    return " and ".join(_phrases(condition)) or "any value"


def _phrases(c: Condition) -> Iterator[str]:
    if c.one_of is not None:
        yield _any_of(value.decode() for value in c.one_of)
    if c.min is not None and c.max is not None:
        yield f"a number from {format_number(c.min)} to {format_number(c.max)}"
    elif c.min is not None:
        yield f"a number of at least {format_number(c.min)}"
    elif c.max is not None:
        yield f"a number of at most {format_number(c.max)}"
    if c.matches is not None:
        yield f"text that matches `{c.matches}`"
    if c.max_length is not None:
        yield f"text or a list no longer than {c.max_length}"
    if c.under is not None:
        yield f"an absolute path inside {_any_of(c.under)} (other than Shutgate's own files)"
    if c.host is not None:
        yield f"a plain {_any_of(c.schemes)} URL on {_any_of(c.host)}"
    if c.domain is not None:
        yield f"one bare email address at {_any_of(c.domain)}"
    if c.same_as is not None:
        yield f"the caller's own {c.same_as}"
    if c.each is not None:
        yield f"a list whose every item is {describe(c.each)}"
    if c.fields is not None:
        fields = (f"`{name}` ({'optional; ' * f.optional}{describe(f)})" for name, f in sorted(c.fields.items()))
        yield f"an object with {listing(fields, 'and') or 'no fields'}"
    for rule in c.at_most:
        yield f"a list in which no more than {rule.count} may be {describe(rule.where)}"


def _any_of(words: Iterable[str]) -> str:
    return listing(sorted(words))


def describe_prerequisite(earlier: Prerequisite) -> str:
    same = listing([f"`{name}`" for name in earlier.same], "and")
    return f"`{earlier.tool}`" + (f" with the same {same}" if same else "")


def describe_limit(limit: Limit) -> str:
    """ "2000 of `amount` per tenant every day"."""
    most = format_number(limit.max)
    amount = {
        "calls": f"{most} call{'' if limit.max == 1 else 's'}",
        "sum": f"{most} of `{limit.argument}`",
        "usd": f"${most} of model spend",
    }[limit.measure]
    return f"{amount} per {listing(limit.per, 'and')}" + (f" every {limit.every}" if limit.every else "")
