"""Drives a contender's worker process (`bench.peers.__main__`), one request at a time and each within a time limit."""

import json
import select
import subprocess
from pathlib import Path
from typing import Any

from bench.environments import ROOT, Environment


class WorkerError(Exception):
    """The worker failed a check or crashed."""


class TooSlowError(WorkerError):
    """The worker did not answer in time."""


class Worker:
    def __init__(self, environment: Environment, module: str, folder: Path) -> None:
        folder.mkdir()
        self._errors = folder / "stderr.txt"
        with self._errors.open("w") as errors:
            self._process = subprocess.Popen(
                [environment.python, "-m", "bench.peers", module],
                cwd=folder,
                env=environment.variables | {"PYTHONPATH": str(ROOT)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
            )

    def ask(self, method: str, *arguments: object, within_seconds: float) -> Any:
        """Call a method of the worker's `Trial`."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        try:
            requests.write(json.dumps([method, *arguments]).encode() + b"\n")
        except BrokenPipeError:
            raise self._crash(method) from None
        answer = b""
        while not answer.endswith(b"\n"):
            if not select.select([answers], [], [], within_seconds)[0]:
                self._process.kill()
                raise TooSlowError(f"too slow: `{method}` was stopped after {within_seconds:g} s")
            if not (chunk := answers.read(2**16)):
                raise self._crash(method)
            answer += chunk
        return json.loads(answer)

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def _crash(self, method: str) -> WorkerError:
        self._process.wait()
        return WorkerError(f"`{method}` failed:\n" + "\n".join(self._errors.read_text().splitlines()[-12:]))
