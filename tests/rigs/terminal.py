"""Runs a command on a terminal of its own, and types the answers to its questions."""

import os
import pty
import subprocess

from tests.rigs.project import SHUTGATE


def converse(project, words, answers=(), code=0):
    """`answers` pairs the start of each question with what is typed. Returns all that was shown."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environ = project.environ(TERM="xterm")
    process = subprocess.Popen([*SHUTGATE, *map(str, words)], cwd=project.folder, env=environ, **streams)
    project.callback(process.kill)
    os.close(theirs)
    shown, since, waiting = b"", 0, list(answers)
    with open(ours, "r+b", buffering=0) as terminal:
        while chunk := _read(terminal):
            shown += chunk
            if waiting and waiting[0][0].encode() in shown[since:]:
                terminal.write(waiting.pop(0)[1].encode() + b"\n")
                since = len(shown)
    assert (process.wait(), waiting) == (code, []), shown.decode()
    return shown.decode()


def _read(terminal):
    try:
        return terminal.read(65536)
    except OSError:  # how Linux says that the other end has closed
        return b""
