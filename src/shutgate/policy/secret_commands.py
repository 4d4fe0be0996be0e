"""Runs the commands that print secrets, each on a thread of its own, and keeps what they print until it expires."""

import base64
import json
import os
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from shutgate.text import visible

if TYPE_CHECKING:
    from concurrent.futures import Future

LOGGER_NAME = "shutgate.secrets"
DEFAULT_TTL_SECONDS = 180
TIMEOUT_SECONDS = 30
MAX_OUTPUT_BYTES = 2**16
_MIN_KEPT_SECONDS = 2.0  # so that a failing command, or a token that is rejected, does not start a process a call
_EXPIRY_MARGIN_SECONDS = 90.0  # a call may wait for money after it has read the secret
_WARN_EVERY_SECONDS = 10.0


class CommandFailed(Exception):
    """The message completes a sentence that starts with the secret's name. It holds none of the command's output."""


class CommandOutput(Struct):
    """How one run of a command ended. Its times are by the wall clock, which goes on while a laptop sleeps."""

    text: str
    failure: str | None
    printed_at: float
    expires: float

    def __repr__(self) -> str:
        return "<CommandOutput>"

    def value(self, field: str | None) -> str:
        """Raises CommandFailed."""
        if self.failure:
            raise CommandFailed(self.failure)
        if field is None:
            return self.text
        value = _json_object(self.text).get(field)
        if type(value) is not str or not value.strip():
            raise CommandFailed(f"did not print a JSON object with text in `{field}`")
        return value.strip()


class SecretCommand(Struct, frozen=True):
    words: tuple[str, ...]
    folder: str  # where it runs: the policy's
    field: str | None = None  # of the JSON object that it prints; None if it prints the secret alone
    ttl: int = DEFAULT_TTL_SECONDS

    def start(self) -> "Future[CommandOutput]":
        """The latest output, or a new run if that has expired. Callers who come meanwhile share the run."""
        from concurrent.futures import Future

        with _runs.lock:
            latest = _runs.latest.get(self._key)
            if latest is None or (latest.done() and not _is_fresh(latest.result())):
                latest = Future()
                latest.set_running_or_notify_cancel()  # A caller who gives up cannot then cancel it for the others.
                threading.Thread(target=self._run, args=(latest,), name="shutgate-secret", daemon=True).start()
                _runs.latest[self._key] = latest
            return latest

    def expire(self) -> None:
        latest = _runs.latest.get(self._key)
        if latest and latest.done():
            output = latest.result()
            output.expires = output.printed_at + _MIN_KEPT_SECONDS

    def warn(self, problem: str) -> None:
        """Tells the operator why the command gave no secret. Its arguments are left out, since logs are passed on."""
        import logging

        now, last = time.monotonic(), _runs.warned_at.get((self, problem))
        if last is None or now - last >= _WARN_EVERY_SECONDS:
            _runs.warned_at[self, problem] = now
            message = f"A secret is missing: command:{self.words[0]} {problem}."
            logging.getLogger(LOGGER_NAME).warning("%s", visible(message))

    def is_installed(self) -> bool:
        import shutil

        program = self.words[0]
        return shutil.which(os.path.join(self.folder, program) if "/" in program else program) is not None

    @property
    def _key(self) -> object:
        return self.words, self.folder, self.ttl

    def _run(self, result: "Future[CommandOutput]") -> None:
        text, failure = "", None
        try:
            text = _output_of(self.words, self.folder)
        except CommandFailed as error:
            failure = str(error)
        except Exception as error:  # whoever waits for the result must get one
            failure = f"could not be run ({getattr(error, 'strerror', None) or type(error).__name__})"
        now = time.time()
        expires = now if failure else min(now + self.ttl, _stated_expiry(text, now) - _EXPIRY_MARGIN_SECONDS)
        result.set_result(CommandOutput(text, failure, now, max(expires, now + min(_MIN_KEPT_SECONDS, self.ttl))))


def _is_fresh(output: CommandOutput) -> bool:
    return output.printed_at <= time.time() < output.expires


def _output_of(words: tuple[str, ...], folder: str) -> str:
    """What the command prints on standard error is dropped, since it may hold the secret. Raises CommandFailed."""
    import selectors
    import signal
    import subprocess

    deadline, printed = time.monotonic() + TIMEOUT_SECONDS, b""
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen(words, cwd=folder, start_new_session=True, **streams) as process,
        selectors.DefaultSelector() as selector,
    ):
        assert process.stdout is not None
        selector.register(process.stdout, selectors.EVENT_READ)
        try:
            while selector.select(deadline - time.monotonic()):
                chunk = os.read(process.stdout.fileno(), MAX_OUTPUT_BYTES)
                if not chunk:
                    break
                printed += chunk
                if len(printed) > MAX_OUTPUT_BYTES:
                    raise CommandFailed(f"printed more than {MAX_OUTPUT_BYTES} bytes")
            status = process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            raise CommandFailed(f"did not finish within {TIMEOUT_SECONDS} s") from None
        finally:
            if process.poll() is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
    if status != 0:
        raise CommandFailed(f"exited with status {status}; run it by hand to see why")
    text = printed.decode("utf-8-sig", errors="replace").strip()
    if not text:
        raise CommandFailed("printed nothing")
    return text


def _stated_expiry(text: str, now: float) -> float:
    """The earliest expiry that the output states: as OAuth or Azure's CLI do in JSON, or inside a JWT."""
    fields = _json_object(text)
    times: list[Any] = [fields.get("expires_on"), *(_jwt_expiry(value) for value in (text, *fields.values()))]
    if type(fields.get("expires_in")) is int:
        times.append(now + min(fields["expires_in"], 2**31))
    return float(min([2**40, *(max(each, 0) for each in times if type(each) in (int, float))]))


def _jwt_expiry(value: object) -> Any:
    parts = value.split(".") if type(value) is str else []
    if len(parts) != 3:
        return None
    try:
        return _json_object(base64.urlsafe_b64decode(f"{parts[1]}==").decode()).get("exp")
    except ValueError:
        return None


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if type(value) is dict else {}


class _Runs:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.latest: dict[object, Future[CommandOutput]] = {}
        self.warned_at: dict[tuple[SecretCommand, str], float] = {}


_runs = _Runs()
os.register_at_fork(after_in_child=_runs.reset)
