"""Asks git about the repository that a policy is in."""

import os
import subprocess

# A repository's own settings must not start programs or add to the output, and nothing here writes to it.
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
