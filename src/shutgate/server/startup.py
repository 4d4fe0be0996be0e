"""Starts the gateway: checks its tokens, opens its port and hands over to the supervisor."""

import os
import socket
import tempfile
from collections.abc import Callable
from typing import Any

from shutgate.admin.credentials import Credentials
from shutgate.gate.decision_point import DecisionPoint
from shutgate.policy.model import Rules
from shutgate.server.config import GatewayConfig, GatewayOptions
from shutgate.server.endpoints import ENDPOINTS
from shutgate.server.http.server import BACKLOG
from shutgate.server.shared_metrics import SharedMetrics
from shutgate.server.supervisor import Supervisor


class StartupError(Exception):
    """The gateway cannot start. The message tells the operator why."""


def check_tokens(rules: Rules) -> list[str]:
    """Returns warnings about tokens that let nobody in. Raises StartupError if two names share a token."""
    problems = Credentials(rules).problems()
    shared = [message for kind, message in problems if kind == "shared"]
    if shared:
        raise StartupError("\n".join(shared))
    warnings = [message for _, message in problems]
    if not any(agent.token or agent.sign_in for agent in (rules.agents or {}).values()):
        warnings.append("No agent can sign in. Give one a token, as in `agents: {bot: {token: env:BOT_TOKEN}}`.")
    return warnings


def run_gateway(options: GatewayOptions, on_ready: Callable[[dict[str, str]], None]) -> None:
    """Serves until a signal stops it. `on_ready` is given the URL, the store and the like. Raises StartupError."""
    with _listen(options.host, options.port) as listener, tempfile.TemporaryDirectory(prefix="shutgate-") as folder:
        settings: dict[str, Any] = vars(options) | {
            "policy_path": os.path.abspath(options.policy_path),
            "port": listener.getsockname()[1],
        }
        if options.host[:1].isalpha():
            settings["allowed_hosts"] = options.allowed_hosts | {options.host.lower()}
        config = GatewayConfig(**settings, folder=folder, metrics=SharedMetrics(options.workers))
        greeting = _greeting(config)
        if not Supervisor(config, ENDPOINTS, listener).run(lambda: on_ready(greeting)):
            raise StartupError("The gateway could not start.")


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        message = f"Cannot listen on {host}, port {port}: {error}. Choose others with --host and --port."
        raise StartupError(message) from None


def _greeting(config: GatewayConfig) -> dict[str, str]:
    """The decision point is closed again before the workers are forked, since each opens its own."""
    decision_point = DecisionPoint(config.policy_path, config.store)
    try:
        greeting = {"url": config.url, "store": decision_point.store.location}
        for endpoint in ENDPOINTS:
            greeting |= endpoint.greeting(config, decision_point)
        return greeting
    finally:
        decision_point.close()
