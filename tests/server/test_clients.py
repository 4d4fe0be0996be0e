"""The official clients, through the gateway, to servers on the official SDKs."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

from tests.rigs import sdk_server
from tests.rigs.gateway import Gateway, bearer, token
from tests.rigs.programs import npm_modules, program
from tests.rigs.project import SHUTGATE

PROTOCOLS = pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
LISTED = ["introspect", "test_tool_with_progress"]


def write(project, entry):
    return project.write(f"""
        policy:
          allowlist: [s.test_tool_with_progress, s.list_allowed_directories]
          writes: [{{s.introspect: {{approvers: [user]}}}}]
        agents:
          bot: {{token: env:BOT_TOKEN}}
        servers:
          s: {json.dumps(entry)}
    """)


def over_http(gateway):
    http = httpx2.AsyncClient(headers=bearer("bot", user="u1"), trust_env=False, timeout=30)
    return streamable_http_client(f"{gateway.url}/mcp/s", http_client=http)


@PROTOCOLS
@pytest.mark.parametrize(("front", "upstream"), [("http", "url"), ("http", "command"), ("stdio", "url")])
def test_python_client(project, sdk_url, mode, version, front, upstream):
    write(project, {"url": sdk_url} if upstream == "url" else {"command": [sys.executable, sdk_server.__file__]})
    words = [*SHUTGATE[1:], "mcp", "s", "--agent", "bot", "--user", "u1", "--policy", str(project.path)]
    stdio = StdioServerParameters(command=SHUTGATE[0], args=words)
    transport = over_http(Gateway(project, workers=2)) if front == "http" else stdio
    answers, progress = ["cancel", "accept", "decline"], []

    async def confirm(context, params):
        assert 'region: "Zürich"' in params.message
        return ElicitResult(action=answers.pop(0))

    async def note(done, total, message):
        progress.append(done)

    async def main():
        async with Client(transport, mode=mode, elicitation_callback=confirm) as client:
            assert client.protocol_version == version
            assert sorted(tool.name for tool in (await client.list_tools()).tools) == LISTED
            await client.call_tool("test_tool_with_progress", progress_callback=note)
            denied = await client.call_tool("test_simple_text")
            assert denied.is_error and "tool_not_allowed" in denied.content[0].text
            return [await client.call_tool("introspect", {"region": "Zürich"}) for _ in range(3)]

    waiting, confirmed, declined = asyncio.run(main())
    assert progress == [0, 50, 100]
    assert waiting.meta["shutgate/decision"]["outcome"] == "approval_required"
    assert json.loads(confirmed.content[0].text)["arguments"] == {"region": "Zürich"}
    assert declined.meta["shutgate/decision"]["reason"] == "approval_rejected"
    assert [record["reason"] for record in project.records(tool="s.introspect", outcome="allow")] == ["human_approved"]


@pytest.mark.parametrize("upstream", ["url", "command"])
def test_a_call_without_its_param_header_is_refused_before_it_uses_anything_up(project, sdk_url, upstream):
    write(project, {"url": sdk_url} if upstream == "url" else {"command": [sys.executable, sdk_server.__file__]})
    project.write(project.path.read_text().replace("approvers: [user]", "auto: true, limits: [{calls: 1, per: agent}]"))
    gateway = Gateway(project)

    async def main():
        async with Client(over_http(gateway)) as client:  # it learns of the header only when it is refused
            return await client.call_tool("introspect", {"region": "eu"})

    assert not asyncio.run(main()).is_error
    assert [record["reason"] for record in project.records(event="decision")] == ["invalid_request", "policy_ok"]


@PROTOCOLS
def test_typescript_client(project, sdk_url, mode, version):
    gateway = Gateway(write(project, {"url": sdk_url}), workers=2)
    script, modules = Path(__file__).with_name("client.mjs"), npm_modules("@modelcontextprotocol/client@2.6.0")
    command = [program("node"), script, modules, f"{gateway.url}/mcp/s", mode]
    seen = json.loads(subprocess.check_output(command, env={**os.environ, "TOKEN": token("bot")}))
    assert (seen["version"], seen["tools"], seen["progress"]) == (version, LISTED, [0, 50, 100])
    assert (seen["denied"], seen["confirmed"]["arguments"]) == ("tool_not_allowed", {"region": "eu"})
    assert len(seen["questions"]) == 1 and 'region: "eu"' in seen["questions"][0]


def test_a_client_falls_back_for_a_server_that_only_shakes_hands(project):
    package = npm_modules("@modelcontextprotocol/server-filesystem@2026.8.31") / "@modelcontextprotocol"
    command = [program("node"), str(package / "server-filesystem/dist/index.js"), "."]
    gateway = Gateway(write(project, {"command": command}))

    async def main():
        async with Client(over_http(gateway)) as client:
            return client.protocol_version, (await client.call_tool("list_allowed_directories")).content[0].text

    version, text = asyncio.run(main())
    assert version == "2025-11-25" and str(project.folder) in text
