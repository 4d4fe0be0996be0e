"""How `shutgate log` words a record."""

from shutgate.cli.log_lines import _details


def test_a_list_is_shown_as_words():
    record = {"event": "decision", "reason": "policy_ok", "verified": ["agent", "user"]}
    assert _details(record) == "policy_ok (verified agent and user)"
