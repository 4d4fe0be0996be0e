"""Any file either fails with its place, or permits no more than a second, simpler reader finds written in it."""

import re
from collections import Counter
from fnmatch import fnmatchcase

import pytest
import yaml

from shutgate import Policy
from shutgate.policy.errors import PolicyError
from shutgate.policy.source import Source
from tests.fuzz.mutations import TIMEOUT_SECONDS, mutate, rounds

SEED = b"""\
policy:
  default: deny
  approval_ttl: 30m
  allowlist:
    - kb.read
    - crm.*
    - browser.run
    - fs.read: {args: {path: {under: ./docs}, to: {each: {domain: [a.example]}, optional: true}}, expires: 2999-01-01}
  limits:
    - {calls: 200, per: run}
roles:
  support:
    allowlist:
      - refund.lookup: &lookup
          args: {order_id: any, account: {same_as: tenant}}
      - refund.find: {<<: *lookup, why: Search}
      - web.get: {args: {url: {host: ["*.example.com"]}, rows: {at_most: [{count: 1, where: {fields: {a: 1}}}]}}}
    writes:
      - ticket.close
      - refund.create:
          args:
            order_id: {matches: "ord_[0-9]+"}
            amount: {min: 0.01, max: 1000}
            currency: [USD, EUR]
          auto:
            amount: {max: 100}
          approvers: [lead]
          after: {tool: refund.lookup, same: [order_id]}
          limits: [{sum: amount, max: 2000, per: [tenant, args.order_id], every: day}]
          log: [order_id]
    routes: [chat]
agents:
  bot: {roles: [support], tenants: [acme], token: "env:BOT", limits: [{usd: 5, per: agent}]}
operators: {lead: {token: "file:./lead"}}
servers:
  fs: {command: [npx, -y], env: {A: b}}
  crm: {url: "https://crm.example/mcp", secret: "env:CRM"}
providers:
  main: {api: openai, base_url: "https://api.example/v1", secret: "env:KEY", prepaid: true}
routes:
  chat: {provider: main, model: "${MODEL:-m}", max_output_tokens: 400, price: {input: 1, output: 2}}
incident_blocklist:
  - browser.run: {until: 2999-01-03T09:00:00Z, why: Outage}
alerts: {deny_spike: {denials: 20, within: 1m}, low_balance: 20%, webhooks: [{url: "env:HOOK"}]}
tests:
  - {tool: kb.read, agent: bot, args: {id: 7}, expect: allow}
"""
WORDS = [
    *rb"""null ~ true false NO on any all .inf -.inf .nan 1e999 1e999999999999999999999 -1 0 0x10 0o7 1_0 1:30 0.5 5000
    [] {} [[]] {a:b} "" '' * *lookup *none &lookup &a <<: !!str !!binary !!float !!int !!map !!set !x ? | > - --- ...
    %YAML # : , [ ] { } "\0" "\ud800" "\U00110000" "(" "a{99999}" 0000-00-00 9999-12-31T23:59:59-23:59
    env: file: ${ ${} 99999d "http://[" "https://a:99999" args auto max min optional
    allowlist writes limits amount per""".split(),
    *(b"\n", b"\n  ", b"\t", b"\r", b"\0", b"\xff", "\ufeff".encode(), "\u2028".encode(), "\u0661".encode()),
    *(b"9" * 5000, b"[" * 3000, b"a" * 5000),
]
REFUND = {"order_id": "ord_1", "currency": "USD"}
PROBES = [
    *((tool, {}) for tool in ("kb.read", "crm.delete", "browser.run", "ticket.close", "shell.run")),
    *(("refund.create", {**REFUND, "amount": amount}) for amount in (50, 500, 50_000)),
    ("refund.create", {**REFUND, "amount": 50, "payee": "x"}),
]


class TextLoader(yaml.CSafeLoader):
    """Leaves every scalar as text, whatever its tag."""

    yaml_implicit_resolvers = {"<": [("tag:yaml.org,2002:merge", re.compile("^<<$"))]}  # noqa: RUF012
    yaml_constructors = {}  # noqa: RUF012

    def construct_object(self, node, deep=False):
        return super().construct_object(node, deep=True)


def entries(section, key):
    listed = section.get(key) if isinstance(section, dict) else None
    for entry in listed if isinstance(listed, list) else ():
        yield from entry.items() if isinstance(entry, dict) else [(entry, {})]


def within(conditions, args):
    limits = [(args.get(name, 0), c["max"]) for name, c in conditions.items() if isinstance(c, dict) and "max" in c]
    return all(value <= (int(most, 0) if most.startswith(("0x", "0o")) else float(most)) for value, most in limits)


def is_written(file, tool, args):
    """Whether the file has a grant that could let this call run unasked. It errs towards yes."""
    if any(fnmatchcase(tool, name) for name, _ in entries(file, "incident_blocklist")):
        return False
    roles = file["roles"].values() if isinstance(file.get("roles"), dict) else ()
    for section in (file.get("policy"), *roles):
        for kind in ("allowlist", "writes"):
            for grant in (body for name, body in entries(section, kind) if name == tool):
                named, auto = grant.get("args", args), grant.get("auto", "true" if kind == "allowlist" else "false")
                unasked = within(auto, args) if isinstance(auto, dict) else auto.lower() == "true"
                if unasked and args.keys() <= named.keys() and within(named, args):
                    return True
    return False


def try_file(data):
    try:
        policy = Policy(Source("/project/shutgate.yaml", data, None), environ={})
    except PolicyError as error:
        assert str(error) and all(each.line >= 1 and each.column >= 1 for each in error.problems)
        return "refused"
    assert policy.digest and policy.dangling() is not None
    allowed = [(t, args) for t, args in PROBES if policy.evaluate(t, {"agent": "bot"}, args=args).outcome == "allow"]
    try:
        (file,) = [each for each in yaml.load_all(data, TextLoader) if isinstance(each, dict)] if allowed else [{}]
    except yaml.composer.ComposerError as error:
        assert "duplicate anchor" in str(error)  # which YAML permits, and PyYAML does not
        return "unchecked"
    assert [call for call in allowed if not is_written(file, *call)] == []
    return len(allowed)


def test_the_second_reader_can_tell():
    file = yaml.load(SEED, TextLoader)
    assert [call for call in PROBES if is_written(file, *call)] == [PROBES[0], PROBES[5]]
    assert try_file(SEED) == 2


@pytest.mark.timeout(TIMEOUT_SECONDS)
def test_no_file_crashes_the_loader_or_permits_more_than_it_says():
    seen = Counter()
    for rng in rounds(2500):
        data = mutate(rng, SEED, WORDS)
        try:
            seen[try_file(data)] += 1
        except Exception as error:
            error.add_note(repr([line[:200] for line in data.splitlines() if line not in SEED.splitlines()]))
            raise
    assert seen["refused"] > 500 and seen[2] > 100
