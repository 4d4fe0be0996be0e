"""Seeded policies, edits to them and calls, over a vocabulary small enough that they keep meeting."""

import copy
import json

from shutgate.policy.source import Source

NOW = 1_800_000_000.0  # 2027-01-15
TIMES = ["2027-01-01", "2027-02-01", "2027-03-01"]
TOOLS = ["s.a", "s.b", "s.x.c", "t"]
ROLES = ["r1", "r2"]
SCALARS = [None, True, -1, 0, 1, 2.5, 5, 11, "a", "b", "ab", "abc", "acme", "u1"]
ADDRESSES = ["https://e.com/", "https://a.e.com/", "http://e.com/", "https://e.com:8443/", "x@e.com", "x@f.com"]


class Maker:
    def __init__(self, random, folder):
        self.random, self.folder = random, folder
        self.pick = random.choice
        self.paths = [f"{folder}/{name}" for name in ("d/f", "d/sub/f", "d/sub", "d/sub/key", "e/f", "d/link/f")]

    def some(self, items, least=0):
        return self.random.sample(items, self.random.randint(least, min(len(items), 3)))

    def maybe(self, chance, **keys):
        return {key: make() for key, make in keys.items() if self.random.random() < chance}

    def condition(self, depth=0):
        pick = self.pick
        parts = [
            lambda: {"one_of": self.some(SCALARS, 1)},
            lambda: {"max": pick([1, 5, 10])},
            lambda: {"min": pick([-1, 0, 1])},
            lambda: {"max_length": pick([1, 2, 3])},
            lambda: {"matches": pick(["a", "a.*", "[ab]+"])},
            lambda: {"under": self.some(["d", "d/sub", "e", "d/link"], 1)},
            lambda: {"host": self.some(["e.com", "*.e.com", "a.e.com", "e.com:8443"], 1), **self.schemes()},
            lambda: {"domain": self.some(["e.com", "f.com"], 1)},
            lambda: {"same_as": pick(["tenant", "user"])},
        ]
        if depth < 2:
            parts += [
                lambda: {"each": self.condition(depth + 1)},
                lambda: {"fields": self.conditions(depth + 1)},
                *[lambda: {"at_most": [{"count": pick([0, 1, 2]), "where": self.condition(depth + 1)}]}] * 2,
            ]
        if self.random.random() < 0.1:
            return "any"
        return pick(parts)() | (pick(parts)() if self.random.random() < 0.15 else {}) | self.optional()

    def optional(self):
        return self.maybe(0.2, optional=lambda: True)

    def schemes(self):
        return self.maybe(0.3, schemes=lambda: self.some(["http", "https"], 1))

    def conditions(self, depth=0):
        return {name: self.condition(depth) for name in self.pick([["x"], ["x"], ["x"], ["y"], ["x", "y"], []])}

    def limits(self):
        return [
            {"calls": self.pick([1, 2, 3]), "per": self.pick(["run", "run", "tenant", ["run", "user"]])}
            | self.maybe(0.3, every=lambda: self.pick(["minute", "day"]), release_on_error=lambda: True)
            for _ in range(self.pick([1, 1, 2]))
        ]

    def after(self):
        return [{"tool": tool} | self.maybe(0.3, same=lambda: ["x"]) for tool in self.some(TOOLS, 1)]

    def auto(self):
        return self.pick([True, False, {"x": self.condition()}, {"x": self.condition()}])

    def approvers(self):
        return self.some(["op1", "op2", "user"], 1)

    def grant(self, name, write):
        body = self.maybe(0.7, args=self.conditions) | self.maybe(0.25, limits=self.limits)
        body |= self.maybe(0.1, expires=lambda: self.pick(TIMES), after=self.after, other_args=lambda: "locked")
        body |= self.maybe(0.6, auto=self.auto, approvers=self.approvers) if write else {}
        return {name: body} if body else name

    def role(self):
        return {
            "allowlist": [self.grant(name, False) for name in self.some([*TOOLS, "s.*", "s.*", "s.x.*"])[:2]],
            "writes": [self.grant(name, True) for name in self.some(TOOLS)[:1]],
        }

    def tenants(self):
        return self.pick(["any", ["acme"], ["acme", "globex"]])

    def agent(self):
        return {"roles": self.some(ROLES)} | self.maybe(0.4, tenants=self.tenants) | self.maybe(0.2, limits=self.limits)

    def agents(self):
        return {name: self.agent() for name in self.some(["bot1", "bot2"], 1)}

    def operators(self):
        return {name: {"token": f"env:{name}"} for name in self.some(["op1", "op2"])}

    def incident_blocklist(self):
        patterns = self.some(["s.a", "s.*", "*.b", "t"], 1)
        return [self.pick([pattern, {pattern: {"until": self.pick(TIMES)}}]) for pattern in patterns]

    def providers(self):
        return {"p": {"api": "openai", "base_url": "https://e.com", "secret": "file:d/sub/key"}}

    def pin(self):
        properties = {name: {} for name in self.some(["x", "y"])}
        return {"read": self.random.random() < 0.7, "inputSchema": {"properties": properties}}

    def lock(self):
        return (
            {"s": {name: self.pin() for name in self.some(["a", "b", "x.c"], 1)}} if self.random.random() < 0.6 else {}
        )

    def files(self):
        """A policy as JSON values, with its lock's servers under the key `lock`."""
        roles = {name: self.role() for name in self.some(ROLES)}
        common = (self.role() if not roles or self.random.random() < 0.3 else {}) | self.maybe(0.15, limits=self.limits)
        rare = self.maybe(
            0.2, operators=self.operators, incident_blocklist=self.incident_blocklist, providers=self.providers
        )
        return {"policy": common, "roles": roles, "lock": self.lock()} | self.maybe(0.4, agents=self.agents) | rare

    def edited(self, files):
        """With one part removed, replaced, nudged or moved, or a part of another policy added."""
        files = copy.deepcopy(files)
        holder, key = self.pick([*_slots(files)])
        value, action = holder[key], self.random.random()
        peers = [(h, k) for h, k in _slots(self.files()) if k == key and type(h) is type(holder)]
        if action < 0.25:
            del holder[key]
        elif action < 0.35 and (lists := [h[k] for h, k in _slots(files) if k in ("allowlist", "writes") and h[k]]):
            source = self.pick(lists)
            role = self.pick([files["policy"], *files["roles"].values()])
            role.setdefault(self.pick(["allowlist", "writes"]), []).append(source.pop())
        elif type(value) in (int, bool):
            holder[key] = not value if type(value) is bool else value + self.pick([-1, 1])
        elif key in ("x", "y", "where", "each"):
            fresh = self.condition(1)
            holder[key] = value | fresh if type(value) is type(fresh) is dict and action < 0.7 else fresh
        elif peers and action < 0.7:
            other, _ = self.pick(peers)
            if type(holder) is dict and action < 0.5:
                holder.update(other | holder)
            else:
                holder[key] = other[key]
        elif type(value) is list and peers and type(extra := peers[0][0][key]) is list:
            value += extra[:1]
        elif type(value) is dict and (makers := [k for k in _ADDABLE if k not in value]):
            name = self.pick(makers)
            value[name] = getattr(self, name)()
        return files

    def value(self, depth=0):
        kind = self.random.random()
        if kind < 0.25 and depth < 2:
            item = self.value(depth + 1)
            return [self.pick([item, item, self.value(depth + 1)]) for _ in range(self.pick([0, 1, 2, 3]))]
        if kind < 0.4 and depth < 2:
            return self.arguments(depth + 1)
        return self.pick(SCALARS if kind < 0.8 else ADDRESSES + self.paths)

    def arguments(self, depth=0):
        return {name: self.value(depth) for name in self.pick([["x"], ["x"], ["x"], ["y"], ["x", "y"], []])}

    def caller(self):
        pick = self.pick
        return {
            "agent": pick(["bot1", "bot1", "bot2", None]),
            "tenant": pick([None, None, "acme", "globex"]),
            "user": pick([None, "u1", "op1"]),
            "roles": pick([None, ROLES, self.some(ROLES)]),
        }

    def source(self, files):
        policy = {key: value for key, value in files.items() if key != "lock"}
        lock = {"format": 1, "servers": files.get("lock", {})}
        return Source(f"{self.folder}/shutgate.yaml", json.dumps(policy).encode(), json.dumps(lock).encode())


_ADDABLE = ["limits", "after", "auto", "approvers", "tenants"]


def _slots(holder):
    for key, value in holder.items() if type(holder) is dict else enumerate(holder):
        yield holder, key
        if type(value) in (dict, list):
            yield from _slots(value)
