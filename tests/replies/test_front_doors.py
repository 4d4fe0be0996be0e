"""One call of a real coding agent passes its model's reply, its hook and the MCP relay, and counts once."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from shutgate.dispatch import calls
from shutgate.dispatch.judging.clients import Client
from shutgate.dispatch.judging.requests import start_judging
from tests.rigs.coding_agents import ClaudeCode, Codex
from tests.rigs.gateway import Gateway, token
from tests.rigs.hooks import HookedProject
from tests.rigs.programs import npm_modules, program
from tests.rigs.project import eventually
from tests.rigs.provider import Provider
from tests.rigs.replies import Asked, Turns, released, report_in, request, with_routes
from tests.rigs.scripted_model import ScriptedModel, ToolUse

FILESYSTEM = "@modelcontextprotocol/server-filesystem"
ONCE = {"limits": {"calls": 1, "per": "agent"}, "auto": True}


# Codex has `apply_patch` only for a model that it knows, and declares MCP tools at once only to one that it does not.
@pytest.mark.parametrize(("client", "model"), [("claude", "claude"), ("codex", "gpt"), ("codex", "gpt-5.5")])
def test_a_call_that_passes_three_front_doors_is_counted_once(tmp_path, client, model):
    with HookedProject(tmp_path) as project:
        provider, made = Provider(project), project.folder / "docs/made.md"
        server = [program("node"), str(npm_modules(f"{FILESYSTEM}@2026.8.31") / FILESYSTEM / "dist/index.js"), "docs"]
        policy = {
            "policy": {"writes": [{"fs.write_file": ONCE}, {"shell.run": ONCE}, "file.write"], "tool_calls": "judge"},
            "agents": {"bot": {"token": "env:BOT_TOKEN"}},
            "servers": {"fs": {"command": server}},
        }
        with_routes(project, provider, policy)
        if client == "codex":
            project.write(project.path.read_text().replace('"gpt"', f'"{model}"'))
        project.command("lock", "fs", "--accept", "fs.write_file")
        project.command("init", "--hooks", client, "--write", "--agent", "bot")
        url = Gateway(project, tokens=("bot",)).url
        words = ["-m", "shutgate", "mcp", "fs", "--agent", "bot"]
        relay = {"command": sys.executable, "args": words, "env": {"SHUTGATE_STATE": str(project.state)}}
        edited, gate = project.folder / "docs/edited.md", project.gate()

        def approve():
            waiting = eventually(lambda: project.records(outcome="approval_required"), seconds=60)
            gate.approve(waiting[0]["approval_id"], by="lead")

        project.enter_context(ThreadPoolExecutor(1)).submit(approve)
        write = {"path": str(made), "content": "new"}
        if client == "claude":
            change = ToolUse("Edit", {"file_path": str(edited), "old_string": "", "new_string": "approved\n"})
            command = ToolUse("Bash", {"command": "echo once >> count.txt"})
            provider.answer = ScriptedModel(ToolUse("mcp__fs__write_file", write), change, command, command)
            flags = ["--mcp-config", json.dumps({"mcpServers": {"fs": relay}}), "--model", "claude", "--allowedTools"]
            agent = ClaudeCode(tmp_path / "home", project.folder)
            agent.env["ENABLE_TOOL_SEARCH"] = "false"
            done = agent.run(url, "go", *flags, "mcp__fs", "Bash", key=token("bot"))
        else:
            change = ToolUse("apply_patch", f"*** Begin Patch\n*** Add File: {edited}\n+approved\n*** End Patch")
            command = ToolUse("exec_command", {"cmd": "echo once >> count.txt"})
            provider.answer = ScriptedModel(ToolUse("write_file", write, "mcp__fs"), change, command, command)
            agent = Codex(tmp_path / "home", project.folder)
            agent.settings |= {
                "projects": {str(project.folder): {"trust_level": "trusted"}},
                "mcp_servers": {"fs": {**relay, "required": True, "default_tools_approval_mode": "approve"}},
                "web_search": "disabled",
            }
            flags = ["--dangerously-bypass-hook-trust", "-s", "workspace-write", "--model", model]
            done = agent.run(url, "go", *flags, key=token("bot"))

        decisions = sorted(project.records(event="decision"), key=lambda record: record["seq"])
        assert [(each["tool"], each["reason"], "counted_earlier" in each) for each in decisions if each["tool"]] == [
            ("fs.write_file", "policy_ok", False),
            ("fs.write_file", "policy_ok", True),
            ("fs.write_file", "policy_ok", True),
            ("file.write", "write_needs_approval", False),
            ("file.write", "human_approved", False),
            *([("file.write", "human_approved", True)] if model != "gpt" else []),
            ("shell.run", "policy_ok", False),
            ("shell.run", "policy_ok", True),
            ("shell.run", "limit_exceeded", False),
        ], (done.stdout, done.stderr)
        assert (made.read_text(), (project.folder / "count.txt").read_text()) == ("new", "once\n")
        if model != "gpt":
            assert edited.read_text() == "approved\n"
        if model != "gpt-5.5":  # as the client rewrote it from the lock
            assert "write_file" in json.dumps(provider.received[0].body["tools"])


def edit(old, **more):
    return "Edit", {"file_path": "FOLDER/a", "old_string": old, "new_string": "", **more}


@pytest.mark.parametrize(
    ("approved", "hooked", "folder", "is_same"),
    [
        (edit("typo"), edit("typo", replace_all=False), "docs", True),
        (edit("typo"), edit("check_password()"), "", False),
        (edit("typo"), edit("typo", replace_all=True), "", False),
        (edit("typo"), ("Write", {"file_path": "FOLDER/a", "content": ""}), "", False),
        (("Bash", {"command": "rm *"}), ("Bash", {"command": "rm *", "description": "Tidy"}), "", True),
        (("Bash", {"command": "rm *"}), ("Bash", {"command": "rm *"}), "docs", False),
    ],
)
def test_a_replys_approval_reaches_the_hook_only_for_the_same_edit_or_folder(
    tmp_path, monkeypatch, approved, hooked, folder, is_same
):
    monkeypatch.setattr(calls, "start_judging", partial(start_judging, client=Client("claude")))
    with HookedProject(tmp_path) as project:
        approved, hooked = json.loads(json.dumps([approved, hooked]).replace("FOLDER", str(project.folder)))
        provider = Provider(project)
        rules = {"writes": ["file.write", "shell.run"], "tool_calls": "judge", "approval_wait": "0s"}
        policy = json.loads(with_routes(project, provider, {"policy": rules}).path.read_text())
        del policy["agents"]
        gate = project.gate(json.dumps(policy))
        provider.answer = Turns([Asked(*approved)], [Asked(*approved)])
        waiting = report_in(gate.run().dispatch("claude", request("messages")))["tool_calls"][0]
        gate.approve(waiting["approval_id"], by="lead")
        assert released(gate.run().dispatch("claude", request("messages")))
        decided = project.decide("claude", *hooked, cwd=str(project.folder / folder))
        assert decided == ("allow" if is_same else "write_needs_approval")
