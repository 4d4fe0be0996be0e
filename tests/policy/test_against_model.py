"""The evaluator against a model of it that is small enough to be plainly right."""

import json
import random
import re
from collections import Counter

import pytest

from shutgate import Policy
from shutgate.policy.source import Source

TOOLS = {"a.read": "allowlist", "a.find": "allowlist", "a.pay": "writes", "b.pay": "writes"}
SCALARS = [0, 1, 1.0, 2.5, 7, -3, 100, True, False, None, "a", "ab", "1", "acme", ""]
ABSENT = object()


def kind(value):
    return "number" if type(value) in (int, float) else type(value)


def holds(c, v, who):
    if c == "any" or (c.get("optional") and v in (None, ABSENT)):
        return True
    number = kind(v) == "number"
    tests = {
        "one_of": lambda listed: any(kind(v) == kind(each) and v == each for each in listed),
        "min": lambda least: number and v >= least,
        "max": lambda most: number and v <= most and (v >= 0 or most < 0 or "min" in c),
        "matches": lambda pattern: type(v) is str and re.fullmatch(pattern, v),
        "max_length": lambda most: type(v) in (str, list) and len(v) <= most,
        "same_as": lambda field: type(v) is str and v == who.get(field),
        "each": lambda inner: type(v) is list and all(holds(inner, item, who) for item in v),
        "fields": lambda named: type(v) is dict and fits(named, v, who),
        "optional": lambda _: True,
    }
    return v is not ABSENT and all(tests[key](setting) for key, setting in c.items())


def fits(named, args, who):
    return set(args) <= set(named) and all(holds(c, args.get(name, ABSENT), who) for name, c in named.items())


def model(file, tool, who, mode, args):
    sections = [file["policy"], *file["roles"].values()]
    is_write = any(tool in entry for section in sections for entry in section["writes"])
    if any(re.fullmatch(p.replace("*", ".*"), tool) for p in file["incident_blocklist"]) or (
        is_write and mode == "incident"
    ):
        return "incident_deny"
    roles = who.get("roles", [])
    if "agents" in file:
        if (agent := file["agents"].get(who.get("agent"))) is None:
            return "unknown_agent"
        tenants = agent["tenants"]
        who = {"tenant": tenants[0] if len(tenants) == 1 else None} | who
        if who["tenant"] not in tenants:
            return "tenant_not_allowed"
        roles = [role for role in agent["roles"] if role in who.get("roles", agent["roles"])]
    held = [file["policy"], *(file["roles"][role] for role in roles if role in file["roles"])]
    grants = [entry[tool] for section in held for entry in section["allowlist"] + section["writes"] if tool in entry]
    if not grants:
        return "tool_not_allowed"
    if not (grants := [grant for grant in grants if grant.get("expires", "2999") > "2500"]):
        return "grant_expired"
    if not (grants := [grant for grant in grants if "args" not in grant or fits(grant["args"], args, who)]):
        return "argument_not_allowed"
    for auto in (grant.get("auto", not is_write) for grant in grants):
        if auto is True or (auto and all(args.get(n) is not None and holds(c, args[n], who) for n, c in auto.items())):
            return "policy_ok"
    return "write_needs_approval"


def some(rng, items, least=0):
    return rng.sample(list(items), rng.randint(least, len(items)))


def condition(rng, depth=0):
    makers = [
        lambda: {"one_of": rng.sample(SCALARS, 5)},
        lambda: {"max": rng.choice([-1, 0, 2.5, 50])},
        lambda: {"min": rng.choice([-5, 1]), "max": rng.choice([1, 100])},
        lambda: {"matches": rng.choice(["a.*", "[a-z]+", "a|1"])},
        lambda: {"max_length": rng.randint(0, 2)},
        lambda: {"same_as": rng.choice(["tenant", "user"])},
        lambda: {"each": condition(rng, depth + 1)},
        lambda: {"fields": {"x": condition(rng, depth + 1)}},
    ][: 8 if depth < 2 else 6]
    if rng.random() < 0.25:
        return "any"
    extra = rng.choice([{}, {}, {"optional": True}, {"max_length": 1}])
    return rng.choice(makers)() | extra


def grant(rng, tool):
    body = {"expires": rng.choice(["2020-01-01", "2999-01-01"])} if rng.random() < 0.2 else {}
    if rng.random() < 0.8:
        body["args"] = {name: condition(rng) for name in some(rng, "xy")}
    if TOOLS[tool] == "writes" and rng.random() < 0.7:
        body["auto"] = {name: condition(rng) for name in some(rng, body.get("args", {}))} or True
    return {tool: body}


def policy_file(rng):
    def section(tools):
        return {key: [grant(rng, tool) for tool in tools if TOOLS[tool] == key] for key in ("allowlist", "writes")}

    common = some(rng, TOOLS)
    rest = [tool for tool in TOOLS if tool not in common]
    file = {"policy": section(common), "roles": {role: section(some(rng, rest)) for role in "pqr"}}
    file["incident_blocklist"] = rng.choice([[], [], [], ["b.*"], ["*.find", "a.read"]])
    if rng.random() < 0.6:
        file["agents"] = {a: {"roles": some(rng, "pqrs"), "tenants": some(rng, ["acme", "ab"], 1)} for a in "mn"}
    return file


def value(rng, depth=0):
    shape = rng.random() if depth < 2 else 0
    if shape < 0.75:
        return rng.choice(SCALARS)
    return [value(rng, depth + 1) for _ in range(rng.randint(0, 2))] if shape < 0.9 else {"x": value(rng, depth + 1)}


def call(rng):
    who = {"agent": rng.choice("mmnno"), "tenant": "acme", "user": "a", "roles": some(rng, "pqr")}
    who = {key: claim for key, claim in who.items() if rng.random() < 0.8}
    args = {name: value(rng) for name in rng.choice(["", "x", "y", "xy", "xy", "xz"])}
    return rng.choice([*TOOLS, "c.other"]), who, "incident" if rng.random() < 0.1 else "normal", args


def shuffled(rng, data):
    if type(data) is dict:
        return {key: shuffled(rng, data[key]) for key in rng.sample(list(data), len(data))}
    return [shuffled(rng, item) for item in rng.sample(data, len(data))] if type(data) is list else data


def load(file):
    return Policy(Source("/policies/shutgate.yaml", json.dumps(file).encode()))


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_the_model_in_any_order(seed):
    rng, seen = random.Random(seed), Counter()
    for _ in range(120):
        file = policy_file(rng)
        policy, reordered = load(file), load(shuffled(rng, file))
        for tool, who, mode, args in (call(rng) for _ in range(80)):
            expected = model(file, tool, who, mode, args)
            assert policy.evaluate(tool, who, mode, args).reason == expected, (file, tool, who, mode, args)
            assert reordered.evaluate(tool, shuffled(rng, who), mode, dict(reversed(args.items()))).reason == expected
            seen[expected] += 1
    assert len(seen) == 8 and min(seen.values()) > 50


class Hostile(dict):
    def items(self):
        raise RuntimeError

    keys = __iter__ = items


def test_an_error_never_allows(project, monkeypatch):
    rng, cyclic = random.Random(0), []
    cyclic.append(cyclic)
    gate = project.gate("policy: {allowlist: [t, {u: {args: {x: {max: 5}}}}]}")
    for poison in (float("inf"), object(), {1}, b"x", cyclic, Hostile(a=1), "\udc00", {None: 1}, 10**5000, 1j, print):
        for _ in range(10):
            args = {"y": value(rng), "x": rng.choice([poison, [poison], {"deep": (poison,)}])}
            assert gate.run().authorize("t", args).reason == "invalid_request"
    assert gate.run().authorize("u", {"x": 1}).outcome == "allow"
    for step in (
        "policy.permits.Permit.judge",
        "audit.redaction.Redactor.arguments",
        "blocks.current",
        "gate.case.append",
    ):
        with monkeypatch.context() as patch:
            patch.setattr(f"shutgate.{step}", lambda *_: 1 / 0)
            assert gate.run().authorize("u", {"x": 1}).outcome == "deny"
    assert len(project.records(outcome="allow")) == 1
