"""The package as users get it: outside the checkout, with only its own dependencies."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs.programs import program

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*words):
    return run(sys.executable, "-m", "uv", "--quiet", *words)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_example_runs_from_an_install(tmp_path, origin):
    if origin == "wheel":
        uv("build", "--out-dir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        if run(program("git"), "-C", ROOT, "rev-parse", "--is-shallow-repository").strip() == "true":
            pytest.skip("needs a full git checkout")
        requirement = f"git+{ROOT.as_uri()}"
    python = tmp_path / "env/bin/python"
    uv("venv", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", python, requirement)
    shutil.copytree(ROOT / "examples/support", tmp_path / "support")

    shown = run(python, "support/agent.py", cwd=tmp_path)
    story = ["ran: Late orders", "(tool_not_allowed)", "(incident_deny)", "(argument_not_allowed)"]
    story += [
        "(write_needs_approval)",
        "ran: Refunded 450",
        "(limit_exceeded)",
        "Refunds made: [450]",
        "human_approved",
    ]
    places = [shown.index(line) for line in story]
    assert places == sorted(places)
    run(python.with_name("shutgate"), "check", cwd=tmp_path / "support")
    run(python.with_name("shutgate"), "--help")  # which imports every command
    assert list((tmp_path / "env").glob("lib/*/site-packages/shutgate/py.typed"))
