"""The grants and calls that every contender gets."""

import random
from dataclasses import dataclass
from typing import Any

AGENT = "support-bot"
TENANT = "acme"
CURRENCIES = ("USD", "EUR", "GBP", "JPY", "CHF", "CAD")
# A larger policy gets calls to no more tools than this, picked from all over it. Otherwise growth with the number of
# grants would measure the processor's cache: spread over 10,000 tools, even the floor takes two to three times as long.
TOOLS_IN_USE = 100

Arguments = dict[str, Any]
Call = tuple[str, Arguments]


@dataclass(frozen=True)
class Grant:
    """Permits `tool` with an `amount` from 0 to `max_amount`, in one of `currencies`."""

    tool: str
    max_amount: int
    currencies: tuple[str, ...]


def make_grants(count: int) -> list[Grant]:
    rng = random.Random(1)
    return [
        Grant(f"service{number // 10}.tool{number}", rng.randint(100, 10_000), tuple(rng.sample(CURRENCIES, 2)))
        for number in range(count)
    ]


def good_calls(grants: list[Grant], count: int) -> list[Call]:
    rng = random.Random(2)
    in_use = rng.sample(grants, min(len(grants), TOOLS_IN_USE))
    return [
        (grant.tool, {"amount": rng.randint(0, grant.max_amount), "currency": rng.choice(grant.currencies)})
        for grant in rng.choices(in_use, k=count)
    ]


def edge_cases(grants: list[Grant]) -> list[tuple[Call, bool]]:
    """Calls on both sides of each kind of bound, with whether they are permitted."""
    cases = []
    for grant in (grants[0], grants[len(grants) // 2], grants[-1]):
        listed = grant.currencies[-1]
        unlisted = next(currency for currency in CURRENCIES if currency not in grant.currencies)
        cases += [
            ((grant.tool, {"amount": 0, "currency": listed}), True),
            ((grant.tool, {"amount": grant.max_amount, "currency": listed}), True),
            ((grant.tool, {"amount": grant.max_amount + 1, "currency": listed}), False),
            ((grant.tool, {"amount": -1, "currency": listed}), False),
            ((grant.tool, {"amount": 1, "currency": unlisted}), False),
            ((f"{grant.tool}_bulk", {"amount": 1, "currency": listed}), False),
        ]
    return cases


class Tool:
    """The function behind every grant. It only counts its runs."""

    def __init__(self) -> None:
        self.runs = 0

    def run(self, amount: int, currency: str) -> str:
        self.runs += 1
        return "done"
