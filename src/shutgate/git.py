"""Asks git about the repository that a policy is in."""

import os
import subprocess

# A repository's own settings must not start programs or add to the output.
_FLAGS = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "log.showSignature=false")


def git(folder: str, *words: str, input: bytes = b"", timeout_seconds: float = 60) -> bytes | None:
    """Its output, or None if it fails or is not installed."""
    # Hooks are given these, relative to a folder that may not be ours.
    environ = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    command = ["git", *_FLAGS, "-C", folder, *words]
    try:
        done = subprocess.run(command, input=input, capture_output=True, env=environ, timeout=timeout_seconds)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None


def top_level(folder: str) -> str | None:
    found = git(folder, "rev-parse", "--show-toplevel")
    return os.fsdecode(found.rstrip(b"\n")) if found else None


def keep_out_of_commits(pattern: str, folder: str) -> None:
    """Adds to this clone's own list of ignored files, if the folder is in a repository."""
    if found := git(folder, "rev-parse", "--git-path", "info/exclude"):
        path = os.path.join(folder, os.fsdecode(found.rstrip(b"\n")))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a+b") as file:
            file.seek(0)
            if pattern.encode() not in file.read().splitlines():
                file.write(f"\n{pattern}\n".encode())
