"""Starts each gateway as one process on the loopback, in front of the same provider."""

import http.client
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from bench import environments
from bench.environments import Environment, Source
from bench.proxies.conversations import TOOL_NAMES
from bench.proxies.provider import TOOL

MODEL = "gpt-4o-mini"
CREDIT_USD = 1000
_TOKEN = "sk-bench-0123456789abcdef"
_START_SECONDS = 120
_NOTE = "[A-Za-z .]+"
# Portkey's gateway has no option for its address, and would listen on every interface.
_LOOPBACK_ONLY = """const { Server } = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", ...rest.filter((each) => typeof each === "function"));
};
"""
_ENVOY_SETTINGS = Template("""
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: $port}}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: models
                generate_request_id: false
                route_config:
                  virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: mock}}]}]
                http_filters:
                  - name: router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
    - name: mock
      load_assignment:
        cluster_name: mock
        endpoints: [lb_endpoints: [endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: $upstream}}}]]
""")  # noqa: E501

Launch = tuple[list[str], dict[str, str]]  # the command, and the headers that a caller adds


@dataclass
class Running:
    port: int
    headers: dict[str, str]
    process: subprocess.Popen[bytes]
    folder: Path

    def wait_until_up(self) -> None:
        """Waits for any reply. An open port is too little, since a gateway opens it before its workers start."""
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            probe = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_START_SECONDS)
            with closing(probe), suppress(OSError, http.client.HTTPException):
                probe.request("GET", "/")
                probe.getresponse()
                return
            time.sleep(0.1)
        raise OSError("it did not start:\n" + (self.folder / "output.txt").read_text()[-1500:])

    def children(self) -> list[int]:
        """The ids of the processes that it has started, where /proc tells."""
        listed = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        return [int(pid) for pid in listed.read_text().split()] if listed.exists() else []

    def usage(self) -> tuple[float, int] | None:
        """CPU seconds and resident bytes of it and its children, where /proc tells. A shared page counts for each."""
        try:
            stats = [Path(f"/proc/{pid}/stat").read_text() for pid in (self.process.pid, *self.children())]
        except OSError:
            return None
        fields = [stat.rpartition(")")[2].split() for stat in stats]
        return sum(int(f[11]) + int(f[12]) for f in fields) / 100, sum(int(f[21]) for f in fields) * 4096


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def _shutgate(environment: Environment, folder: Path, port: int, upstream: str, judges: bool = False) -> Launch:
    policy = {
        "policy": {"routes": [MODEL]},
        "agents": {"bench": {"token": "env:BENCH_KEY"}},
        "providers": {"mock": {"api": "openai", "base_url": upstream, "secret": "env:BENCH_KEY", "prepaid": True}},
        "routes": {
            MODEL: {"provider": "mock", "model": MODEL, "max_output_tokens": 4000, "price": {"input": 1, "output": 4}}
        },
    }
    if judges:
        grants = [{TOOL: {"args": {"note": {"matches": _NOTE}}}}, *TOOL_NAMES]
        policy["policy"] |= {"tool_calls": "judge", "allowlist": grants}
    (folder / "shutgate.yaml").write_text(json.dumps(policy))
    program = environment.program("shutgate")
    credit = [program, "credit", "mock", str(CREDIT_USD)]
    subprocess.run(credit, cwd=folder, env=environment.variables, check=True, capture_output=True)
    return [program, "serve", "--port", str(port)], {}


def _floor(environment: Environment, folder: Path, port: int, upstream: str) -> Launch:
    script = environments.ROOT / "bench" / "proxies" / "floor.py"
    return [environment.python, str(script), str(port), upstream, str(folder / "store")], {}


def _portkey(environment: Environment, folder: Path, port: int, upstream: str) -> Launch:
    (folder / "loopback.cjs").write_text(_LOOPBACK_ONLY)
    command = ["node", "-r", "./loopback.cjs", environment.program("gateway"), f"--port={port}", "--headless"]
    return command, {"x-portkey-provider": "openai", "x-portkey-custom-host": upstream}


def _litellm(environment: Environment, folder: Path, port: int, upstream: str, judges: bool = False) -> Launch:
    model = {"model": f"openai/{MODEL}", "api_base": upstream, "api_key": _TOKEN}
    settings = {
        "model_list": [{"model_name": MODEL, "litellm_params": model}],
        "general_settings": {"master_key": _TOKEN, "disable_spend_logs": True},
        "litellm_settings": {"telemetry": False},
    }
    if judges:
        rule = {"id": "note", "tool_name": TOOL, "decision": "allow", "allowed_param_patterns": {"note": _NOTE}}
        guardrail = {"guardrail": "tool_permission", "mode": "post_call", "default_on": True, "rules": [rule]}
        guardrail |= {"default_action": "deny", "on_disallowed_action": "rewrite"}
        settings["guardrails"] = [{"guardrail_name": "tools", "litellm_params": guardrail}]
    (folder / "config.yaml").write_text(json.dumps(settings))
    return [environment.program("litellm"), "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)], {}


def _vllm_router(environment: Environment, folder: Path, port: int, upstream: str) -> Launch:
    command = [environment.program("vllm-router"), "--host", "127.0.0.1", "--port", str(port), "--log-level", "error"]
    command += ["--worker-urls", upstream.removesuffix("/v1"), "--policy", "round_robin"]
    return [*command, "--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())], {}


def _envoy(environment: Environment, folder: Path, port: int, upstream: str) -> Launch:
    (folder / "envoy.yaml").write_text(_ENVOY_SETTINGS.substitute(port=port, upstream=urlsplit(upstream).port))
    options = ["--concurrency", "1", "--disable-hot-restart", "--log-level", "error"]
    return [environment.program("envoy"), "--config-path", "envoy.yaml", *options], {}


CONTENDERS: dict[str, tuple[Source, Callable[[Environment, Path, int, str], Launch]]] = {
    "Shutgate": (environments.SHUTGATE, _shutgate),
    "floor": (environments.SHUTGATE, _floor),
    "Portkey": (environments.PORTKEY, _portkey),
    "LiteLLM": (environments.LITELLM, _litellm),
    "vllm-router": (environments.VLLM_ROUTER, _vllm_router),
    "Envoy": (environments.ENVOY, _envoy),
}
# These check the tool calls in each reply against one rule.
JUDGING_CONTENDERS: dict[str, tuple[Source, Callable[[Environment, Path, int, str], Launch]]] = {
    "Shutgate, judging": (environments.SHUTGATE, partial(_shutgate, judges=True)),
    "LiteLLM, with its tool guardrail": (environments.LITELLM, partial(_litellm, judges=True)),
}


def start(name: str, environment: Environment, folder: Path, upstream: str, ending: ExitStack) -> Running:
    folder.mkdir()
    port = free_port()
    command, headers = (CONTENDERS | JUDGING_CONTENDERS)[name][1](environment, folder, port, upstream)
    quiet = {"NODE_ENV": "production", "LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    with open(folder / "output.txt", "w") as output:
        variables = {**environment.variables, **quiet, "BENCH_KEY": _TOKEN}
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=output, stderr=output)
    ending.enter_context(process)
    ending.callback(process.terminate)
    return Running(port, {"authorization": f"Bearer {_TOKEN}", **headers}, process, folder)


def start_all(installed: dict[str, Environment], folder: Path, ending: ExitStack) -> tuple[Running, dict[str, Running]]:
    """The provider, and each gateway in front of it."""
    command = [sys.executable, "-m", "bench.proxies.provider"]
    provider = ending.enter_context(subprocess.Popen(command, cwd=environments.ROOT, stdout=subprocess.PIPE))
    ending.callback(provider.kill)
    direct = Running(int(provider.stdout.readline()), {}, provider, folder)
    upstream = f"http://127.0.0.1:{direct.port}/v1"
    running = {name: start(name, each, folder / name, upstream, ending) for name, each in installed.items()}
    for each in running.values():
        each.wait_until_up()
    return direct, running
