"""The first process: it holds the socket, forks the workers, replaces those that die and has them stop."""

import os
import resource
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from shutgate.alerts import warn
from shutgate.policy.errors import PolicyError
from shutgate.server.app import warn_of
from shutgate.server.config import GatewayConfig
from shutgate.server.endpoint import Endpoint
from shutgate.server.http.server import BACKLOG
from shutgate.server.worker import run_worker
from shutgate.store import StoreError

_RESTART_SECONDS = 1.0
_GRACE_SECONDS = 15.0  # Allowed beyond the drain, for the last records and for MCP servers to exit.
_MAX_FILES = 65536


class Supervisor:
    def __init__(self, config: GatewayConfig, endpoints: Sequence[type[Endpoint]], listener: socket.socket) -> None:
        self._config = config
        self._endpoints = endpoints
        self._listener = listener
        # Each worker's number and process id, by the socket that leads to it. The socket closes when the worker ends.
        self._workers: dict[socket.socket, tuple[int, int]] = {}
        self._stop_signals = 0

    def run(self, on_ready: Callable[[], None]) -> bool:
        """Runs until SIGTERM or SIGINT; a second one cuts the drain short. Returns False if a worker cannot start."""
        _allow_many_files()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        try:
            channels = [self._fork(number) for number in range(self._config.workers)]
            if not all(channel.recv(1) for channel in channels):
                return False
            on_ready()
            while not self._stop_signals:
                for worker in self._reap():
                    time.sleep(_RESTART_SECONDS)
                    if not self._stop_signals:
                        warn(f"Worker {worker} has ended. Starting another.")
                        self._fork(worker)
            return True
        finally:
            self._drain()

    def _on_signal(self, *_: object) -> None:
        self._stop_signals += 1

    def _fork(self, number: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        sys.stdout.flush()
        pid = os.fork()
        if pid:
            theirs.close()
            self._workers[ours] = number, pid
            return ours
        try:
            signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the whole group. The supervisor acts on it.
            for channel in (ours, *self._workers):
                channel.close()
            listeners = [self._listener]
            if self._config.workers > 1:
                listeners.append(self._private_listener(number))
            run_worker(self._config, number, self._endpoints, listeners, theirs)
        except (PolicyError, StoreError, OSError) as error:
            warn(f"Worker {number} cannot start. {error}")
        except Exception as error:  # The worker must not unwind into the supervisor's code.
            warn_of(error, f"Worker {number} failed")
        finally:
            os._exit(0)

    def _private_listener(self, number: int) -> socket.socket:
        """Opens the socket at which the other workers reach this one."""
        path = self._config.socket_path(number)
        with suppress(FileNotFoundError):
            os.unlink(path)
        return socket.create_server(path, family=socket.AF_UNIX, backlog=BACKLOG)

    def _reap(self) -> list[int]:
        """Waits a moment for workers to end, and returns the numbers of those that have."""
        ended = []
        readable, _, _ = select.select(list(self._workers), [], [], 0.1)
        for channel in readable:
            if not channel.recv(1):
                number, pid = self._workers.pop(channel)
                channel.close()
                os.waitpid(pid, 0)
                ended.append(number)
        return ended

    def _drain(self) -> None:
        self._listener.close()
        for channel in self._workers:
            with suppress(OSError):
                channel.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + self._config.drain_seconds + _GRACE_SECONDS
        while self._workers:
            if self._stop_signals > 1 or time.monotonic() > deadline:
                for _, pid in self._workers.values():
                    os.kill(pid, signal.SIGKILL)
            self._reap()


def _allow_many_files() -> None:
    """Each open stream takes two file descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
