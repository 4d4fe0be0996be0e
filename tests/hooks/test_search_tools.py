"""The clients' own search tools, which differ in what they open."""

import json
import random
import subprocess

from shutgate.builtin_tools import gemini
from tests.rigs.coding_agents import ClaudeCode, GeminiCli
from tests.rigs.provider import Provider
from tests.rigs.scripted_model import ScriptedModel, ToolUse
from tests.rigs.shell import ENVIRON, SECRET


def test_gemini_cli_without_ripgrep_runs_no_program_and_prints_no_secret(hooked, tmp_path):
    hooked.init("gemini")
    settings = hooked.folder / ".gemini/settings.json"
    settings.write_text(settings.read_text().replace(" --workspace ", " --wait 0 --workspace "))
    (hooked.folder / "link").symlink_to(hooked.workspace.outside)
    searches = [
        {"pattern": r"^(KEY|other)\s*= [0-9]+"},
        {"pattern": "-Otouch M", "include_pattern": "KEY"},
        {"pattern": "(?:KEY)"},
        {"pattern": "KEY", "max_matches_per_file": 2},
        {"pattern": "s3|[[:none:]]", "include_pattern": "link/notes"},
    ]
    provider = Provider(hooked)
    provider.answer = model = ScriptedModel(*(ToolUse("grep_search", search) for search in searches))
    agent = GeminiCli(tmp_path / "home", hooked.folder)
    agent.settings["tools"] = {"useRipgrep": False}
    agent.run(provider.url, "go", "--yolo")
    assert len(model.results) == len(searches) and "KEY = 1" in json.dumps(model.results["call_0"])
    assert SECRET not in json.dumps(model.results)
    assert not (hooked.folder / "M").exists()


def test_claude_codes_search_prints_no_file_that_only_git_would_skip(hooked, tmp_path):
    hooked.init("claude")
    hooked.workspace.write({".gitignore": "/.env\nsrc/app/.env\n", "src/app/.env": f"KEY={SECRET}"})
    searches = [{}, {"glob": "*.{py,md}"}, {"path": "src"}]
    provider = Provider(hooked)
    uses = [ToolUse("Grep", {"pattern": "KEY", "output_mode": "content", **search}) for search in searches]
    provider.answer = model = ScriptedModel(*uses)
    ClaudeCode(tmp_path / "home", hooked.folder).run(provider.url, "go", "--tools", "Grep")
    assert ["KEY = 1" in json.dumps(result) for result in model.results.values()][:2] == [True, True], model.results
    assert len(model.results) == len(searches) and SECRET not in json.dumps(model.results)


def test_the_filters_of_a_search_are_judged_together(hooked, starter):
    hooked.workspace.write({"build/.keys.json": SECRET})
    globs = ["*.json", "build", "*.{json,py}", "{build,*.json}"]
    answers = [starter.decide("claude", "Grep", {"pattern": "KEY", "glob": glob}) for glob in globs]
    assert answers == ["allow", "allow", "allow", "ask"]


def test_git_takes_every_pattern_that_is_left_out_for_gemini_cli(hooked):
    rng, pieces = random.Random(1), [*"ab()[]{}|*+?^$\\.-:1 é", "a-z", "z-a", "\\(", "\\b", "[a]", "(a|b)", "[-]"]
    patterns = {"".join(rng.choices(pieces, k=rng.randint(1, 7))) for _ in range(20_000)}
    plain = sorted(filter(gemini._is_plain_pattern, {*patterns, r"[(a\[.)]"}))
    command = ["git", "grep", "--quiet", "-E", "-i", "-f", "-"]
    done = subprocess.run(command, input="\n".join(plain).encode(), cwd=hooked.folder, env=ENVIRON, capture_output=True)
    assert len(plain) > 1000 and done.stderr == b""


def test_each_of_copilots_paths_is_judged(starter):
    def search(*paths):
        return starter.decide("copilot", "grep", {"pattern": "KEY", "paths": list(paths)})

    assert [search("src", "docs"), search(), search("src", ".env"), search("src", 1)] == [
        *("allow", "allow", "ask", "invalid_request")
    ]


def test_a_subagent_that_is_handed_files_waits(starter):
    assert starter.decide("codex", "spawn_agent", {"message": "Look."}) == "pass"
    image = {"items": [{"type": "local_image", "path": "../outside/a.png"}]}
    assert starter.decide("codex", "spawn_agent", image) == "read_needs_approval"
    assert starter.decide("cursor", "Task", {"prompt": "Look.", "attachments": [".env"]}) == "read_needs_approval"
