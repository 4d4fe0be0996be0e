"""The least change to a grant's conditions that lets one more call through."""

import os
import re

from msgspec.structs import replace

from shutgate.policy.addresses import email_domain, split_url
from shutgate.policy.conditions import Compiler, Who
from shutgate.policy.diff.conditions import parts
from shutgate.policy.model import Condition
from shutgate.policy.values import NUMBERS, Json, canonical, exact
from shutgate.review.observations import UNKNOWN, Fields

_MOST_LISTED = 50
_LONGEST_LISTED = 40  # anything longer may be free text, which stays out of drafts


class Widener:
    def __init__(self, compiler: Compiler, who: Who) -> None:
        self._compiler = compiler
        self._who = who

    def fields(self, conditions: dict[str, Condition], given: dict[str, Json]) -> tuple[dict[str, Condition], set[str]]:
        """The wider conditions, and the names whose values no small change would admit."""
        wider = {name: c if name in given else replace(c, optional=True) for name, c in conditions.items()}
        stuck = set()
        for name, value in given.items():
            if name not in conditions:
                seen = Fields()
                seen.add({name: value})
                wider |= {key: replace(c, optional=True) for key, c in (seen.conditions() or {}).items()}
            elif value is not UNKNOWN:
                changed = self._widen(conditions[name], value)
                wider[name] = changed or conditions[name]
                stuck |= set() if changed else {name}
        return wider, stuck

    def _passes(self, condition: Condition, value: Json) -> bool:
        return bool(self._compiler.check(condition)(value, self._who))

    def _widen(self, condition: Condition, value: Json) -> Condition | None:
        if value is None and not self._passes(condition, value):
            return replace(condition, optional=True)
        for part in parts(condition) if value is not None else ():
            if not self._passes(part, value):
                condition = replace(condition, **self._change(part, value))
        return condition if self._passes(condition, value) else None

    def _change(self, c: Condition, value: Json) -> dict[str, Json]:
        """For a condition of one part. A pattern, `same_as` and `at_most` state an intent, so they are left alone."""
        text = value if type(value) is str else ""
        if c.one_of is not None and len(c.one_of) < _MOST_LISTED and len(canonical(value)) <= _LONGEST_LISTED:
            return {"one_of": c.one_of | {canonical(value)}}
        if (c.min is not None or c.max is not None) and type(value) in NUMBERS:
            return {"max" if c.min is None else "min": exact(value)}
        if c.max_length is not None and type(value) in (str, list):
            return {"max_length": len(value)}
        if c.host is not None and len(c.host) < _MOST_LISTED and (url := split_url(text)):
            return {"host": c.host | {url[1] + (url[2] and f":{url[2]}")}, "schemes": c.schemes | {url[0]}}
        if c.domain is not None and len(c.domain) < _MOST_LISTED and (domain := email_domain(text)):
            return {"domain": c.domain | {domain}}
        if c.under is not None and len(c.under) < _MOST_LISTED and re.fullmatch(r"/[^\x00*$]{1,4000}", text):
            return {"under": c.under | {os.path.normpath(text)}}
        if c.fields is not None and type(value) is dict and len(c.fields.keys() | value) <= _MOST_LISTED:
            return {"fields": self.fields(c.fields, value)[0]}
        if (each := c.each) is not None and type(value) is list:
            for item in value:
                each = self._widen(each, item) or each
            return {"each": each}
        return {}
