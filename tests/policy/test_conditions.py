import os
from decimal import Decimal

import pytest

ABSENT = object()


def passes(project, condition, section="allowlist", context=None):
    policy = project.policy(f"policy: {{{section}: [{{t: {{args: {{v: {condition}}}}}}}]}}")
    return lambda value: policy.evaluate("t", context, args={} if value is ABSENT else {"v": value}).outcome != "deny"


CARDS = "{at_most: [{count: 1, where: {fields: {id: {matches: 'card_.*'}}}}]}"
CARD, GIFT = {"id": "card_1", "amount": 5}, {"id": "gift_1"}


@pytest.mark.parametrize(
    ("condition", "good", "bad"),
    [
        (
            "{max: 100}",
            [49.99, 0, -0.0, 100, 100.0, Decimal("100.00")],
            [float("nan"), 1e400, 10**400, "50", "1_500", True, -500, None, ABSENT, [50], 100.00000000000001],
        ),
        (
            "{min: 0.1, max: 0.3}",
            [0.1, 0.3, Decimal("0.3")],
            [0.1 + 0.2, Decimal("0.09999999999999999999"), Decimal("nan")],
        ),
        ("{max: 0.29999999999999999999}", [0.29], [0.3]),
        ("{max: 9007199254740993}", [2**53 + 1], [2**53 + 2]),
        ("{max: -1}", [-1, -(10**30)], [0]),
        ("{min: 1}", [10**30], [0, 1e400, Decimal("1e400")]),
        ("any", [None, ABSENT, {"a": []}], [object(), {1: 2}, "\ud800"]),
        ("{is: any}", ["any"], ["other", ABSENT]),
        ("1", [1, 1.0, Decimal("1.00")], [True, "1", [1]]),
        ("true", [True], [1, "true"]),
        ("{is: null}", [None], [ABSENT, "null", 0]),
        ("{is: [1, {a: 2}]}", [[1.0, {"a": 2}], (1, {"a": 2})], [1, [True, {"a": 2}], [1, {"a": 2, "b": 3}]]),
        ("[USD, EUR]", ["USD"], ["usd", "USD ", ["USD"], None]),
        ("{max: 5, optional: true}", [ABSENT, None, 5], [6, "", False]),
        ("{matches: 'a|ord_[0-9]+'}", ["ord_1", "a"], ["ord_1\n", "xord_1", "ab", "ord_٣", 1]),
        ("{matches: '(a+)+'}", ["a" * 100_000], ["a" * 100_000 + "!"]),
        ("{max_length: 2}", ["", "éé", [1, 2]], ["abc", [1, 2, 3], {}, 1]),
        ("{matches: 'a*', max_length: 2}", ["aa"], ["aaa", "b"]),
        (
            "{host: [example.com, '*.cdn.example', 'api.example:8443']}",
            [
                *("https://example.com", "HTTPS://Example.COM:443/a b?c#d", "https://a.b.cdn.example/x"),
                *("https://api.example:8443/", "https://example.com/@evil.example"),
            ],
            [
                *("http://example.com", "https://example.com:8443", "https://api.example/", "https://cdn.example"),
                *("https://example.com.evil.example", "https://evilexample.com", "https://sub.example.com"),
                *("https://user@example.com", "https://example.com@evil.example", "https://example.com\\@evil.example"),
                *(
                    "https://evil.example#.cdn.example",
                    "https://example.com\n.evil.example",
                    "https://example.com/\r\n",
                ),
                *("https://exampl%65.com", "https:example.com", " https://example.com", "example.com"),
                *("http\u017f://example.com", "https://.cdn.example", "https://*.cdn.example"),
            ],
        ),
        ("{host: localhost, schemes: [http]}", ["http://localhost:80/"], ["https://localhost", "http://localhost:443"]),
        (
            "{domain: example.com}",
            ["a.b+c@example.com", "o'x@EXAMPLE.com"],
            [
                *("a@sub.example.com", "a@example.com.evil.example", "a@example.com, b@evil.example"),
                *("A <a@example.com>", "a@evil.example@example.com", "a%evil.example@example.com"),
                *("a@example.com\n", '"a@evil.example"@example.com', "@example.com", ["a@example.com"]),
            ],
        ),
        (
            "{at_most: {count: 0, where: {host: a.example}}}",
            [["https://b.example"]],
            [["http://a.example"], ["https://a.example:8443"], ["a.example"]],
        ),
        ("{each: {max: 5}}", [[], [1, 5]], [[1, 6], [None], 1, {}]),
        ("{fields: {a: 1, b: any}}", [{"a": 1}, {"a": 1, "b": 0}], [{}, {"a": 1, "c": 0}, [1]]),
        (CARDS, [[], [CARD, GIFT, GIFT], [{}]], [[CARD, CARD], [CARD, {}], [CARD, {"id": 7}], [CARD, "card_2"], CARD]),
    ],
)
def test_condition(project, condition, good, bad):
    check = passes(project, condition)
    assert [value for value in good if not check(value)] == []
    assert [value for value in bad if check(value)] == []


def test_same_as_needs_the_caller_to_have_one(project):
    assert list(map(passes(project, "{same_as: user}", context={"user": "7"}), ["7", 7, "8"])) == [True, False, False]
    assert not any(map(passes(project, "{same_as: user}"), [None, "", "None", ABSENT]))


def test_unnamed_arguments_are_denied_and_auto_needs_its_own_present(project):
    policy = project.policy("""
        policy:
          allowlist: [open, {none: {args: {}}}]
          writes:
            - pay:
                args: {amount: {max: 1000, optional: true}}
                auto: {amount: {max: 100, optional: true}}
    """)
    assert policy.evaluate("open", args={"x": 1}).outcome == policy.evaluate("none").outcome == "allow"
    assert policy.evaluate("none", args={"x": None}).reason == "argument_not_allowed"
    assert policy.evaluate("pay", args={"amout": 5000}).reason == "argument_not_allowed"
    assert {policy.evaluate("pay", args=args).outcome for args in ({}, {"amount": None})} == {"approval_required"}
    denied = policy.evaluate("pay", args={"amount": 5000})
    assert (denied.detail, denied.rule) == (
        "The argument `amount` of `pay` must be a number from 0 to 1000.",
        "shutgate.yaml:5",
    )


def test_under_follows_links_and_dots(project):
    root = project.folder
    for name in ("ok/deep/er", "no/sub", "ok2"):
        (root / name).mkdir(parents=True)
    (root / "ok/link").symlink_to(root / "no/sub")
    (root / "ok/inner").symlink_to(root / "ok/deep/er")
    (root / "ok/dangling").symlink_to(root / "no/new")
    (root / "ok/loop").symlink_to(root / "ok/loop")
    check = passes(project, "{under: ok}")
    assert all(check(f"{root}/{path}") for path in ("ok", "ok/new", "ok/new/newer", "ok/deep/../x", "ok/inner/x"))
    outside = ["ok/../no/x", "ok/link/new", "ok2/x", "ok/link/../x", "ok/inner/../../x", "ok/dangling", "ok/x\0"]
    outside += ["ok/loop", "ok/loop/../link/x", "ok/" + "x/" * 3000]
    assert [path for path in outside if check(f"{root}/{path}")] == []
    assert not any(map(check, ["ok/new", "./ok/new", "~/ok", "", f"/proc/self/root{root}/ok/x", f"file://{root}/ok/x"]))


def test_under_never_reaches_the_gates_own_files(project):
    root = project.folder
    (root / "keys").mkdir()
    (root / "keys/token").write_text("secret")
    gate = project.gate("""
        policy:
          allowlist: [{read: {args: {path: {under: .}}}}]
          writes: [{move: {args: {path: {under: .}}, auto: true}}]
        agents: {bot: {token: 'file:keys/token'}}
    """)
    (root / "alias").symlink_to(project.path)
    os.link(root / "keys/token", root / "copy")
    run = gate.run(agent="bot")
    own = ["shutgate.yaml", "SHUTGATE.YAML", "shutgate.lock", ".shutgate", ".shutgate/x", "keys/token", "alias", "copy"]
    allowed = {
        tool: [
            name
            for name in [*own, "keys", "notes", ""]
            if run.authorize(tool, {"path": root / name}).outcome == "allow"
        ]
        for tool in ("read", "move")
    }
    assert allowed == {"read": ["keys", "notes", ""], "move": ["notes"]}

    (root / "rotated").write_text("new secret")
    (root / "keys/token").unlink()
    (root / "keys/token").symlink_to(root / "rotated")
    assert {run.authorize("read", {"path": root / name}).outcome for name in ("keys/token", "rotated")} == {"deny"}


def test_under_follows_its_folder_when_that_is_relinked(project):
    (current := project.folder / "current").symlink_to("r1")
    check = passes(project, "{under: current}")
    assert check(f"{current}/x") and check(f"{project.folder}/r1/x")
    current.unlink()
    current.symlink_to("r2")
    assert check(f"{current}/x") and not check(f"{project.folder}/r1/x")
