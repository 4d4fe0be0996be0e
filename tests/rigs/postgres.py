"""A PostgreSQL cluster of the tests' own, on loopback."""

import glob
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PASSWORD = "pw-marker-7c1e"


def programs():
    """The folder of the server's programs, or None. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    """Its data outlives a killed server either way; `fsync` is for measuring."""

    def __init__(self, fsync=False, parent=None):
        self.folder = Path(tempfile.mkdtemp(prefix="shutgate-postgres-", dir=parent))
        self.port = free_port()
        self._fsync = fsync
        self._names = itertools.count()
        self._server = None
        self.account = {}
        if os.geteuid() == 0:  # which the server refuses to run as
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        (self.folder / "password").write_text(PASSWORD)
        options = ["-D", "data", "-U", "gate", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale", "-N"]
        self._spawn("initdb", *options).wait()
        self.start()

    def start(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "on" if self._fsync else "off",
        }
        self._server = self._spawn("postgres", "-D", "data", *(f"--{key}={value}" for key, value in settings.items()))
        self.wait()

    def wait(self):
        import psycopg

        deadline = time.monotonic() + 60
        while self._server.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                return self.sql("SELECT 1")
            time.sleep(0.02)
        raise RuntimeError((self.folder / "log").read_text()[-2000:])

    def stop(self, crash=False):
        """A crash loses whatever the server has not written out."""
        self._server.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._server.wait()

    def url(self, name="postgres", port=None):
        return f"postgresql://gate:{PASSWORD}@127.0.0.1:{port or self.port}/{name}"

    def sql(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def database(self, options=""):
        """The URL of a new, empty database."""
        name = f"store{next(self._names)}"
        self.sql(f"CREATE DATABASE {name} {options}")
        try:
            yield self.url(name)
        finally:
            self.sql(f"DROP DATABASE {name} WITH (FORCE)")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def _spawn(self, program, *words):
        with open(self.folder / "log", "a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen([programs() / program, *words], cwd=self.folder, **streams, **self.account)
