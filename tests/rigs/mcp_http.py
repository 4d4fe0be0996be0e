"""A client that speaks Streamable HTTP message by message, to send what no SDK would."""

import itertools
import json

from tests.rigs.gateway import bearer
from tests.rigs.wire import MODERN, decision_in


def messages(response):
    """Those of a reply, as they arrive."""
    if response.headers["content-type"] == "application/json":
        yield json.loads(response.read())
    else:
        yield from (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


class HttpWire:
    """Every request takes a new connection, so that with several workers it may reach any."""

    def __init__(self, gateway, server, agent="bot", modern=False, **claims):
        self.http = gateway.http
        self.path = f"/mcp/{server}"
        self.modern = modern
        self.headers = {
            "Accept": "application/json, text/event-stream",
            "Connection": "close",
            **bearer(agent, **claims),
        }
        self._project = gateway.project
        self._ids = itertools.count(1)

    def open(self, method, headers=None, **options):
        """A response whose body is yet to be read."""
        headers = {name: value for name, value in (self.headers | (headers or {})).items() if value is not None}
        response = self.http.send(self.http.build_request(method, self.path, headers=headers, **options), stream=True)
        self._project.callback(response.close)
        return response

    def post(self, headers=None, **message):
        return self.open("POST", headers, json={"jsonrpc": "2.0", **message})

    def ask(self, method, headers=None, id=None, **params):
        mirrored = {}
        if self.modern:
            params["_meta"] = {**MODERN, **params.get("_meta", {})}
            mirrored = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method, "Mcp-Name": params.get("name")}
        return self.post(mirrored | (headers or {}), id=id or next(self._ids), method=method, params=params)

    def request(self, method, **params):
        return [*messages(self.ask(method, **params))][-1]

    def begin(self, **capabilities):
        """Shakes hands, if its protocol does."""
        if not self.modern:
            hello = {"capabilities": capabilities, "clientInfo": {"name": "test", "version": "1"}}
            response = self.ask("initialize", protocolVersion="2025-11-25", **hello)
            assert "result" in next(messages(response))
            self.headers |= {"Mcp-Session-Id": response.headers["mcp-session-id"], "MCP-Protocol-Version": "2025-11-25"}
            assert self.post(method="notifications/initialized").status_code == 202
        return self

    def call(self, name, arguments=None, **params):
        return self.request("tools/call", name=name, arguments=arguments or {}, **params)["result"]

    def text(self, name, arguments=None, **params):
        return self.call(name, arguments, **params)["content"][0]["text"]

    def reason(self, name, arguments=None, **params):
        """Why the gate refused a call, or None if the server answered it."""
        return decision_in(self.call(name, arguments, **params)).get("reason")
