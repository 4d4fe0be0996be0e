"""Policies and events that dwell on judged replies, and on the tools that a provider runs.

The route `big` speaks the Messages API here, and `small` the chat API. Neither is metered, since the cost of a
provider's tool has no bound.
"""

from copy import deepcopy
from dataclasses import replace

from tests.model import events
from tests.model.labelled import TOOLS, LabelledHistory, LabelledPolicies
from tests.model.policies import AGENTS, OPERATORS, ROUTES, some

ALIASES = ["lookup", "send", "mcp__a__find"]
NAMES = [*ALIASES, "mcp__a__read", "mcp__a__pay", "mcp__b__pay", "a.find", "web.get", "unknown"]
CARRYING = {
    "big": [
        {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]},
        {"tools": [{"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}]},
        {"mcp_servers": [{"type": "url", "name": "wiki"}]},
        {"mcp_servers": [{"type": "url", "name": "wiki"}, {"type": "url", "name": "crm"}]},
    ],
    "small": [{"web_search_options": {}}, {"search_parameters": {}}, {"plugins": [{"id": "web"}]}],
}
FIELDS = ["mcp_servers", "web_search_options", "search_parameters", "plugins"]
FIELDS += ["tools.web_search_20250305", "tools.web_fetch_20250910", "tools.tool_search_tool_regex_20251119"]
PROVIDER_TOOLS = ["builtin.web_search", "builtin.web_fetch", "builtin.mcp.wiki", "builtin.mcp.*", "builtin.*"]


class JudgedPolicies(LabelledPolicies):
    def limits(self, measures, scopes):
        unmetered = [each for each in measures if "usd" not in each]
        return super().limits(unmetered, scopes)

    def overall_limits(self):
        return self.limits([{"calls": 25}], ["run"])

    def route_keys(self):
        return {}

    def read_keys(self):
        keys = super().read_keys()
        if self.chance(0.25):
            keys["after"] = [self.rng.choice(["a.read", "web.get", {"tool": "a.find", "same": ["id"]}])]
        return keys

    def judging(self, probability):
        keys = {"tool_calls": "judge"} if self.chance(probability) else {}
        return keys | {"tool_names": {name: self.rng.choice(TOOLS) for name in some(self.rng, ALIASES, least=2)}}

    def agent(self):
        return super().agent() | {"tenants": "any"} | self.judging(0.6)

    def label(self):
        rng, label = self.rng, super().label()
        if type(label.get("from")) is list and self.chance(0.6):
            label["from"] = [*label["from"], rng.choice(PROVIDER_TOOLS)]
        for name in [name for name in PROVIDER_TOOLS if self.chance(0.2 if name == "builtin.*" else 0.7)]:
            terms = [{"args": {}}, {"after": ["a.read"]}, {"limits": self.tool_limits()}, {"expires": self.moment()}]
            label["to"].append({name: rng.choice(terms) if self.chance(0.5) else {}})
        return label | ({"providers": "any"} if self.chance(0.8) else {})

    def policy(self):
        policy = super().policy()
        if self.chance(0.5):
            policy["agents"] = {name: self.agent() for name in AGENTS}
        policy["policy"] |= self.judging(0.4 if "agents" in policy else 0.95) | {"approval_wait": "0s"}
        policy["policy"]["routes"] = list(ROUTES)
        for role in policy["roles"].values():
            role.pop("routes", None)
        policy["providers"]["paid"] = {"api": "anthropic", "base_url": self.provider_url}
        for route in policy["routes"].values():
            route["allow_fields"] = [name for name in FIELDS if self.chance(0.9)]
        return policy

    def edited(self, policy):
        if self.chance(0.7):
            return super().edited(policy)
        policy = deepcopy(policy)
        section = self.rng.choice([policy["policy"], *policy.get("agents", {}).values()])
        section.pop("tool_calls", None)
        section |= self.judging(0.7)
        return policy


class JudgedHistory(LabelledHistory):
    def new_call(self):
        yield from self.conversation() if self.chance(0.6) else super().new_call()

    def model_call(self):
        route, runs = self.rng.choice(list(ROUTES)), self.some_runs()
        for _ in range(5):
            first, second = self.rng.choices(CARRYING[route], k=2)
            yield events.ModelCall(runs, route, first | second if self.chance(0.3) else first)
        yield replace(self.call(), runs=runs)

    def conversation(self):
        """A few turns. At times the client changes its run, trims the history, or sends results of other calls."""
        rng, reference = self.rng, self.reference
        runs, route, answered, asked = self.some_runs(), rng.choice(list(ROUTES)), [], []
        for _ in range(rng.randint(2, 4)):
            asked = [*asked, *((rng.choice(NAMES), self.args()) for _ in range(rng.randint(2, 5)))]
            approvals_before, given_before = len(reference.approvals), len(reference.given_out)
            yield events.Turn(runs, route, some(rng, NAMES), answered, asked)
            new = range(given_before, len(reference.given_out))
            answered = [*answered, *map(self.earlier, new)]
            if len(reference.approvals) > approvals_before:
                yield events.Answer(approvals_before, True, rng.choice(OPERATORS), has_token=True)
            else:
                asked = []
            if new and reference.given_out[-1].allowed and self.chance(0.2):
                yield replace(reference.given_out[-1].allowed.call, door="hook")
            if self.chance(0.1):
                runs = self.some_runs()
            elif self.chance(0.3):
                runs = [{**runs[0], "id": f"r{rng.randrange(1000)}", "labels": []}]
            if self.chance(0.3):
                answered = answered[-1:]
            if reference.given_out and self.chance(0.3):
                answered = [*answered, self.earlier(rng.choice(range(len(reference.given_out))[-3:]))]

    def earlier(self, number):
        name = self.reference.given_out[number].name if self.chance(0.8) else self.rng.choice(NAMES)
        return events.Earlier(number, name, self.call().result, failed=self.chance(0.3))
