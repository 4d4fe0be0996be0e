import codecs

import jsonschema
import pytest
import yaml

from shutgate import Policy, PolicyError
from shutgate.policy.grammar import json_schema

SMALLEST = """
policy:
  default: deny
  allowlist:
    - search.read
    - kb.read
    - refund.lookup
incident_blocklist:
  - browser.run
"""
REFUNDS = """\
# Rückerstattungen
policy:
  writes:
    - refund.create:
        why: Café orders   # a comment
        args:
          amount: {max: 1000}
          country: [NO, SE, "Åland"]
        auto:
          amount: {max: 100}
"""


def problems(project, text):
    with pytest.raises(PolicyError) as caught:
        project.policy(text)
    return [f"{p.line}:{p.column}: {p.problem} {p.fix}" for p in caught.value.problems]


def test_the_smallest_policy(project):
    policy = project.policy(SMALLEST)
    reasons = [policy.evaluate(tool).reason for tool in ("kb.read", "ticket.close_bulk", "browser.run")]
    assert reasons == ["policy_ok", "tool_not_allowed", "incident_deny"]
    assert policy.evaluate("kb.read").rule == "shutgate.yaml:5"
    jsonschema.validate(yaml.safe_load(SMALLEST), json_schema())


@pytest.mark.parametrize(
    "text", ["policy: {allowlist: []}", "policy:\n  allowlist:\n", "policy:", "{}", "roles: {a: }"]
)
def test_an_empty_list_grants_nothing(project, text):
    assert project.policy(text).evaluate("kb.read", {"roles": ["a"]}).reason == "tool_not_allowed"


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n"])
def test_an_empty_file_is_no_policy(project, text):
    assert "The policy is empty" in problems(project, text)[0]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: f"%YAML 1.2\n---\n{text}...\n".encode(),
        lambda text: f"{text}---\n".encode(),
        lambda text: text.replace("\n", "   \n\n").rstrip().encode(),
        lambda text: yaml.safe_dump(yaml.safe_load(text.replace("NO", "'NO'")), default_flow_style=True).encode(),
    ],
)
def test_a_file_as_people_save_it_means_the_same(project, save):
    clean = project.policy(REFUNDS)
    project.path.write_bytes(save(REFUNDS))
    saved = Policy.load(project.path)
    assert saved.rules == clean.rules
    outcomes = [saved.evaluate("refund.create", args={"amount": n, "country": "NO"}).outcome for n in (5, 500, 5000)]
    assert outcomes == ["allow", "approval_required", "deny"]


def test_scalars_follow_yaml_1_2(project):
    policy = project.policy(
        "policy: {allowlist: [{t: {args: {v: [on, no, '1:30', 1:30, 010, 0o10, 1_000, 1e3, 2020-01-01]}}}]}"
    )
    passing = ["on", "no", "1:30", 10, 8, "1_000", 1000, "2020-01-01"]
    assert [
        v for v in [*passing, True, False, 90, "010"] if policy.evaluate("t", args={"v": v}).outcome == "allow"
    ] == passing


def test_anchors_and_merge_keys(project):
    policy = project.policy("""
        policy:
          allowlist:
            - a: {args: &small {n: {max: 1}, m: any}}
            - b: {args: {<<: *small, n: {max: 5}}}
            - c: {args: {<<: [{n: {max: 2}}, *small]}}
    """)
    outcomes = {
        tool: [policy.evaluate(tool, args={"n": n, "m": 0}).outcome == "allow" for n in (2, 5)] for tool in "abc"
    }
    assert outcomes == {"a": [False, False], "b": [True, True], "c": [True, False]}


def test_every_problem_is_reported_at_once_with_its_place_and_fix(project):
    assert problems(
        project,
        """
        policy:
          alowlist: [kb.read]
          writes:
            - refund.create:
                args: {amount: {max: 1000}}
                auto: {amout: {max: 100}}
            - refund.void:
                args: {amount: {max: 100, max: 5000}}
            - ticket.close:
        """,
    ) == [
        "2:3: `alowlist` is not a known key here. Did you mean `allowlist`?",
        "6:23: `auto` names the argument `amout`, which `args` does not. Did you mean `amount`?",
        "8:35: The key `max` is given twice; it is also on line 8. Keep one.",
        "9:7: `ticket.close:` has nothing under it. Add its keys, or remove the colon.",
    ]


def write(body):
    return f"policy: {{writes: [{{t: {body}}}]}}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("policy: [", "not valid YAML"),
        ("policy:\n\tallowlist: []", "not tabs"),
        ("```yaml\npolicy: {}\n```", "Markdown fence"),
        ("policy:\n  default:\xa0deny\n  allowlist: []", "no-break space"),
        ("policy: {}\n---\npolicy: {}", "second YAML document"),
        ("policy: \x07", "control character"),
        ("policy: !!python/object {}", "tag"),
        ("policy: *nowhere", "No anchor"),
        ("policy: &a {allowlist: *a}", "No anchor"),
        ("- kb.read", "Expected a mapping"),
        ("allowlist: [kb.read]", "under `policy:`"),
        ("policy: {default: allow}", "Expected `deny`"),
        ("policy: {allowlist: kb.read}", "Expected a list"),
        ("policy: {allowlist: ['*']}", "not a tool's name"),
        ("policy: {allowlist: ['kb.re*']}", "not a tool's name"),
        ("policy: {allowlist: ['kb.read - kb.write']}", "not a tool's name"),
        ("policy: {writes: [kb.*]}", "only in an `allowlist`"),
        ("policy: {allowlist: [{t: {auto: true}}]}", "under `writes`"),
        ("policy:\n  allowlist:\n    - t:\n      args: {}", "Indent its keys"),
        ("policy: {allowlist: [t], writes: [t]}", "is a write here and a read"),
        ("roles: {a: {allowlist: [t]}, b: {writes: [t]}}", "is a write here and a read"),
        ("policy: {writes: [t]}\nroles: {a: {writes: [t]}}", "and to everyone"),
        ("policy: {allowlist: [t, {t: {args: {}}}]}", "listed twice"),
        (write("{auto: {}}"), "`auto` is empty"),
        (write("{auto: }"), "`true` or `false`"),
        (write("{auto: yes}"), "`true` or `false`"),
        (write("{auto: {n: {max: 1}}}"), "which `args` does not"),
        (write("{approvers: []}"), "`approvers` is empty"),
        (write("{approvers: }"), "`approvers` is empty"),
        (write("{args: }"), "Expected a mapping"),
        (write("{args: {n: }}"), "condition is empty"),
        (write("{args: {n: {}}}"), "condition is empty"),
        (write("{args: {n: []}}"), "condition is empty"),
        (write("{args: {n: {optional: true}}}"), "condition is empty"),
        (write("{args: {n: {max: }}}"), "Expected a number"),
        (write("{args: {n: {max: '100'}}}"), "Expected a number"),
        (write("{args: {n: {max: 1_000}}}"), "Expected a number"),
        (write("{args: {n: {max: 1,000}}}"), "`000` is not a known key"),
        (write("{args: {n: {max: .inf}}}"), "not finite"),
        (write("{args: {n: {max: 1e999999999}}}"), "out of range"),
        (write("{args: {n: {min: 2, max: 1}}}"), "nothing can pass"),
        (write("{args: {n: {matches: '(?=a)'}}}"), "RE2"),
        (write("{args: {n: {host: 'https://a.com'}}}"), "not a host"),
        (write("{args: {n: {host: '*'}}}"), "not a host"),
        (write("{args: {n: {under: 'docs/*'}}}"), "not a folder"),
        (write("{args: {n: {schemes: http}}}"), "without `host`"),
        (write("{args: {n: any}, limits: [{sum: m, max: 1, per: run}]}"), "`sum` names the argument `m`"),
        (write("{args: {n: any}, limits: [{calls: 1, per: args.m}]}"), "`per` names the argument `m`"),
        (write("{args: {n: any}, after: {tool: t, same: [m]}}"), "`same` names the argument `m`"),
        (write("{limits: [{calls: 1}]}"), "`per` is missing"),
        (write("{limits: [{calls: 1, max: 5, per: run}]}"), "go together"),
        (write("{limits: [{usd: 1, per: run}]}"), "counts nothing"),
        (write("{limits: [{calls: 1, per: run, every: week}]}"), "`minute`"),
        (write("{args: {n: {at_most: {count: 1, where: [{max: 1}]}}}}"), "Remove the `- `"),
        (write("{after: {tool: t, same: }}"), "`same` is empty"),
        (write("{limits: }"), "`limits` is empty"),
        (write("{limits: [{calls: 1, per: run, release_on_error: true}, {calls: 9, per: run}]}"), "shares its counter"),
        (write("{args: {n: {under: $HOME/x}}}"), "not a folder"),
        ("policy: {allowlist: [a.*, {a.b.*: {args: {}}}]}", "without these restrictions"),
        ("agents: {a: {tenants: '*'}}", "`tenants: any`"),
        (write("{after: []}"), "`after` is empty"),
        (write("{expires: 01/02/2027}"), "not a time"),
        (write("{expires: }"), "a date or time"),
        ("agents: {a: {token: env:T}}\noperators: {b: {token: env:T}}", "has the token of"),
        ("servers: {a.b: {command: [x]}}", "server's name"),
        ("servers: {a: {command: [x], url: 'https://a.example'}}", "either"),
        ("routes: {r: {provider: p, model: '${M}'}}", "model id"),
    ],
)
def test_mistakes_do_not_load(project, text, cause):
    assert cause in "\n".join(problems(project, text))


@pytest.mark.parametrize(
    "text",
    [
        "agents: {a: {token: sk-MARKER}}",
        "operators: {a: sk-MARKER}",
        "operators: {a: {token:sk-MARKER}}",
        "alerts: {webhooks: [{url: 'https://hooks.example/MARKER'}]}",
        "servers: {a: {url: 'https://user:MARKER@a.example'}}",
    ],
)
def test_a_literal_secret_is_an_error_that_does_not_repeat_it(project, text):
    assert "MARKER" not in "\n".join(problems(project, text))


def test_limits_of_size_and_nesting(project):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    ladder = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 100))
    assert "more than 1,000,000 values" in problems(project, bomb)[0]
    assert "levels deep" in problems(project, ladder)[0]
    assert "nest" in problems(project, "[" * 500_000)[0]
    assert "over 16 MiB" in problems(project, "#" * (16 * 2**20 + 1))[0]


def test_other_encodings_are_named(project):
    project.path.write_bytes(REFUNDS.encode("cp1252"))
    with pytest.raises(PolicyError, match=r"yaml:1:1: This is not UTF-8 text\. Save"):
        Policy.load(project.path)


def test_deleting_a_role_revokes_it_and_fails_check(project):
    policy = project.policy("roles: {support: {allowlist: [t]}}\nagents: {bot: {roles: [suport]}}")
    assert policy.evaluate("t", {"agent": "bot"}).reason == "tool_not_allowed"
    assert "Did you mean `support`?" in str(policy.dangling()[0])
    assert "`suport`" in project.run("check", code=1).stdout
