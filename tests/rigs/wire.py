"""A client that speaks to `shutgate mcp` line by line, to send what no SDK would."""

import itertools
import json
import queue
import subprocess
import sys
import threading
from pathlib import Path

from tests.rigs.project import SHUTGATE

WIRE_SERVER = json.dumps([sys.executable, "-S", str(Path(__file__).with_name("wire_server.py"))])
MODERN = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


class Wire:
    def __init__(self, project, server, *flags, env=None):
        self.project = project
        command = [*SHUTGATE, "mcp", server, "--policy", str(project.path), *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd="/", env=project.environ(**env or {}), **pipes)
        self.unasked = []
        self._lines = queue.SimpleQueue()
        self._ids = itertools.count(1)
        threading.Thread(target=lambda: [self._lines.put(line) for line in self.process.stdout], daemon=True).start()
        project.callback(self.close)

    def write(self, line):
        self.process.stdin.write((line if isinstance(line, bytes) else line.encode()) + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}))

    def read(self):
        return json.loads(self._lines.get(timeout=30))

    def reply(self):
        while "method" in (message := self.read()):
            self.unasked.append(message)
        return message

    def request(self, method, **params):
        self.send(id=(own := next(self._ids)), method=method, params=params)
        reply = self.reply()
        assert reply["id"] == own
        return reply

    def initialize(self, **capabilities):
        reply = self.request("initialize", protocolVersion="2025-11-25", capabilities=capabilities)
        self.send(method="notifications/initialized")
        return reply["result"]

    def call(self, name, arguments=None, **params):
        return self.request("tools/call", name=name, arguments=arguments or {}, **params)["result"]

    def reason(self, name, arguments=None, **params):
        """Why the gate refused a call, or None if the server answered it."""
        return decision_in(self.call(name, arguments, **params)).get("reason")

    def close(self):
        if self.process.poll() is None:
            self.process.stdin.close()
            self.process.terminate()
        self.process.wait()


def decision_in(result):
    return result.get("_meta", {}).get("shutgate/decision", {})


def received(project, method=None):
    """What has reached the wire server."""
    path = project.folder / "received.jsonl"
    messages = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return [message for message in messages if method in (None, message.get("method"))]
