import json
import os
import subprocess

from tests.rigs.project import SHUTGATE

POLICY = """
policy:
  allowlist: [kb.read, web.get]
  writes:
    - refund: {why: Late orders}
incident_blocklist: [web.get]
"""
NASTY = "ok\x1b[2J\r\n    amount: 1\u202e\u200b\x9b\x7f\U000e0041\u3164"


def test_explain_is_a_dry_run_that_sees_live_blocks(project):
    project.write(POLICY)
    assert "shutgate.yaml:2: allowlist: [kb.read, web.get]" in project.run("explain", "kb.read").stdout
    assert project.json("explain", "refund", "--args", '{"n": 1}', code=4)["reason"] == "write_needs_approval"
    assert "not valid JSON" in project.run("explain", "refund", "--args", '{"n": 1, "n": 2}', code=2).stderr
    assert not (project.folder / ".shutgate").exists()
    project.gate()
    project.run("block", "--writes", "--for", "1m", "--reason", "Drill")
    assert project.json("explain", "refund", code=3)["reason"] == "incident_deny"
    assert project.records(event="decision") == []


def test_check_runs_the_tests_on_the_grants_alone(project):
    project.write(POLICY + "tests:\n  - {tool: refund, expect: approval_required}\n").run("check")
    project.write(POLICY + "tests:\n  - {tool: web.get, expect: deny}\n")
    assert (
        "shutgate.yaml:7:5: The test of `web.get` expects deny, but gets allow" in project.run("check", code=1).stdout
    )
    project.write("policy: {alowlist: []}")
    assert project.json("check", code=2)["problems"][0]["fix"] == "Did you mean `allowlist`?"


def test_an_approver_sees_all_of_every_argument_and_no_control_character(project):
    args = {"note": NASTY + "x" * 5000 + "END", NASTY: {"n": "5"}, "amount": 9000}
    approval_id = project.gate(POLICY).run(agent="bot").authorize("refund", args).approval_id
    assert project.json("approvals")[0]["args"] == args
    shown = project.run("approvals").stdout
    assert 'END"' in shown and "Late orders" in shown and '{"n":"5"}' in shown and "\\u202e" in shown
    assert [line for line in shown.splitlines() if line.startswith("    amount")] == ["    amount: 9000"]
    printed = (
        shown + project.run("approvals", "--json").stdout + project.run("approve", approval_id, "--note", NASTY).stdout
    )
    project.run("block", "x", "--for", "1m", "--reason", NASTY)
    printed += "".join(project.run(*words).stdout for words in (["log"], ["log", "--json"], ["status"]))
    assert printed.isascii() and printed.replace("\n", "").isprintable()


def test_log_lines_have_the_documented_fields_and_can_be_followed(project):
    run = project.gate(POLICY).run(id="r1", agent="bot")
    run.authorize("kb.read")
    run.authorize("nope")
    fields = {"seq", "time", "event", "run_id", "agent", "tenant", "tool", "outcome", "reason", "policy", "commit"}
    assert all(fields <= json.loads(line).keys() for line in project.run("log", "--json").stdout.splitlines())
    assert project.json("log", "--outcome", "deny", "--since", "1h")["tool"] == "nope"
    command = [*SHUTGATE, "log", "--json", "--follow", "--last", "1", "--run", "r1"]
    with subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["tool"] == "nope"
            run.authorize("web.get")
            assert json.loads(follower.stdout.readline())["reason"] == "incident_deny"
        finally:
            follower.kill()


def test_errors_say_what_to_do_next(project):
    assert "Did you mean `status`?" in project.run("stauts", code=2).stderr
    assert "shutgate init" in project.run("explain", "x", code=2).stderr
    project.gate(POLICY)
    assert "shutgate approvals" in project.json("approve", "ap_0", code=1)["error"]
    assert "shutgate log" in project.run("show", "ffff", code=1).stderr
    assert "UTF-8" in project.run("block", "x", "--for", "1m", "--reason", "caf\udce9", code=2).stderr
    assert "such as 2h" in project.run("log", "--since", "yesterday", code=2).stderr


def test_a_closed_pipe_does_not_turn_a_denial_into_success(project):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*SHUTGATE, "explain", "nope"], cwd=project.write(POLICY).folder, stdout=writing)
    os.close(writing)
    assert done.returncode == 141


def test_looking_before_any_gate_has_started_shows_nothing_and_makes_no_store(project):
    unnamed = {"env": {"SHUTGATE_STORE": ""}}
    assert project.write(POLICY).run("log", "--json", **unnamed).stdout == ""
    assert project.json("approvals", **unnamed) == project.json("status", **unnamed)["alerts"] == []
    assert "no store" in project.run("status", **unnamed).stderr
    assert not (project.folder / ".shutgate").exists()
    project.run("log", "--store", "misspelt", code=2)
