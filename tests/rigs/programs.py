"""Programs from outside Python that some tests need."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shutgate-tests"


def missing(what):
    """Skips the test, or fails it in CI, where everything should have been installed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    return shutil.which(name) or missing(f"the program `{name}`")


def npm_modules(*packages):
    """The `node_modules` folder with these exact `name@version` packages, installed once and kept."""
    npm = program("npm")
    folder = CACHE / "+".join(packages).replace("/", "_")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            flags = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts", "--prefix", folder]
            subprocess.run([npm, "install", *flags, *packages], check=True, capture_output=True)
            (folder / "done").touch()
    return folder / "node_modules"
