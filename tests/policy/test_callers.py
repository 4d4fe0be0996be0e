import pickle

import pytest

from shutgate import Denied
from shutgate.policy.lock import Lock, Pin

POLICY = """
policy:
  allowlist: [kb.read, {old.read: {expires: 2020-01-01}}]
roles:
  clerk:
    writes: [{pay: {args: {n: {max: 1000}}}}]
  senior:
    writes: [{pay: {args: {n: {max: 50}}, auto: true}}]
  admin:
    allowlist: [audit.read]
agents:
  one: {roles: [clerk, senior], tenants: [acme]}
  two: {roles: [clerk], tenants: [acme, globex]}
  all: {tenants: any}
  bare:
incident_blocklist:
  - "web.*"
  - kb.read: {until: 2020-01-01T00:00:00Z}
"""


@pytest.mark.parametrize(
    ("tool", "context", "args", "reason"),
    [
        ("kb.read", {}, {}, "unknown_agent"),
        ("kb.read", {"agent": "One"}, {}, "unknown_agent"),
        ("web.get", {"agent": "nobody"}, {}, "incident_deny"),
        ("web.get", {"agent": 7}, {}, "invalid_request"),
        ("web.get", {"agent": "one"}, {"n": float("nan")}, "invalid_request"),
        ("kb.read", {"agent": "one", "role": "clerk"}, {}, "invalid_request"),
        ("kb.read", {"agent": "one", "roles": "clerk"}, {}, "invalid_request"),
        ("kb.read", {"agent": "one", "user": ""}, {}, "invalid_request"),
        ("kb.read", ["agent"], {}, "invalid_request"),
        (["kb.read"], {"agent": "one"}, {}, "invalid_request"),
        ("kb.read", {"agent": "one"}, {}, "policy_ok"),
        ("kb.read", {"agent": "one", "tenant": "globex"}, {}, "tenant_not_allowed"),
        ("kb.read", {"agent": "two"}, {}, "tenant_not_allowed"),
        ("kb.read", {"agent": "all"}, {}, "tenant_not_allowed"),
        ("kb.read", {"agent": "all", "tenant": "x"}, {}, "policy_ok"),
        ("kb.read", {"agent": "bare"}, {}, "policy_ok"),
        ("kb.read", {"agent": "bare", "tenant": "acme"}, {}, "tenant_not_allowed"),
        ("old.read", {"agent": "one"}, {}, "grant_expired"),
        ("pay", {"agent": "one"}, {"n": 50}, "policy_ok"),
        ("pay", {"agent": "one"}, {"n": 51}, "write_needs_approval"),
        ("pay", {"agent": "one"}, {"n": 1001}, "argument_not_allowed"),
        ("pay", {"agent": "one", "roles": ["clerk"]}, {"n": 50}, "write_needs_approval"),
        ("pay", {"agent": "one", "roles": []}, {"n": 50}, "tool_not_allowed"),
        ("audit.read", {"agent": "one", "roles": ["admin"]}, {}, "tool_not_allowed"),
    ],
)
def test_reasons(project, tool, context, args, reason):
    assert project.policy(POLICY).evaluate(tool, context, args=args).reason == reason


def test_incident_mode_denies_every_write_and_nothing_else(project):
    policy, who = project.policy(POLICY), {"agent": "one"}
    assert policy.evaluate("pay", who, mode="incident", args={"n": 1}).reason == "incident_deny"
    assert policy.evaluate("kb.read", who, mode="incident").reason == "policy_ok"
    assert policy.evaluate("kb.read", who, mode="off").reason == "invalid_request"


def test_with_no_agents_roles_are_taken_as_given_but_an_empty_section_admits_nobody(project):
    roles = "roles: {a: {allowlist: [t]}}\n"
    assert project.policy(roles).evaluate("t", {"roles": ["a"], "tenant": "x"}).outcome == "allow"
    assert project.policy(roles).evaluate("t").outcome == "deny"
    assert project.policy(roles + "agents:").evaluate("t", {"agent": "x", "roles": ["a"]}).reason == "unknown_agent"


def test_wildcards_cover_only_reviewed_reads_that_are_not_named(project):
    def pin(read):
        return Pin(read=read, input_schema={"properties": {"q": {}, "page": {}}})

    pins = {"find": pin(True), "erase": pin(False), "export": pin(True), "search": pin(False)}
    (project.folder / "shutgate.lock").write_bytes(Lock(servers={"crm": pins}).dump())
    policy = project.policy("""
        policy:
          allowlist: [crm.*, crm.unpinned, web.*, kb.read, {crm.search: {args: {q: a}, other_args: locked}}]
        roles:
          admin: {writes: [crm.export]}
    """)
    assert {name: policy.evaluate(name).reason for name in ("crm.find", "crm.erase", "crm.new", "crm.export")} == {
        "crm.find": "policy_ok",
        "crm.erase": "tool_not_reviewed",
        "crm.new": "tool_not_reviewed",
        "crm.export": "tool_not_allowed",
    }
    assert {policy.evaluate(name).reason for name in ("crm.unpinned", "web.get", "crm.*")} == {"tool_not_reviewed"}
    assert policy.evaluate("kb.read").outcome == "allow"
    calls = [{"q": "a", "page": 2}, {"q": "b"}, {"page": 2}, {"q": "a", "bcc": 1}]
    assert [policy.evaluate("crm.search", args=args).outcome for args in calls] == ["allow", "deny", "deny", "deny"]


def test_a_decision_is_immutable_and_has_no_truth_value(project):
    decision = project.policy(POLICY).evaluate("kb.read")
    with pytest.raises(TypeError, match="no truth value"):
        bool(decision)
    with pytest.raises(AttributeError):
        decision.outcome = "allow"
    assert pickle.loads(pickle.dumps(Denied(decision))).decision == decision
