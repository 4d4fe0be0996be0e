"""MCP through one relay process to a server that answers at once, all on the loopback.

Shutgate checks a token and two arguments, and commits a record before and after each call. ctrlrun judges one argument
and keeps receipts; FastMCP's proxy and the bare relay have no policy and no log. Every reply is checked. The callers
and the server share the machine with the relay; `direct` is those two alone.
"""

import json
import resource
import socket
import subprocess
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from bench import environments
from bench.environments import Environment
from bench.proxies import load
from bench.proxies.contenders import Running
from bench.relays import contenders, pipes
from bench.relays.contenders import ARGUMENTS, BARE, CONTENDERS, DIRECT, PATH, SHUTGATE, in_session, stateless
from bench.report import Figures, Report

PEERS = ("FastMCP", "ctrlrun")
STREAMS = 1000


@dataclass(frozen=True)
class Case:
    title: str
    tool: str | None  # None lists the tools
    callers: int = 1
    seconds: float = 0.4
    write: Callable[..., bytes] = stateless


Tables = dict[Case, dict[str, Figures]]
LATENCY = (Case("1 kB result, stateless", "small"), Case("1 kB result, in a session", "small", write=in_session))
THROUGHPUT = Case("1 kB results, 32 at a time", "small", callers=32, seconds=1)
CASES = (*LATENCY, THROUGHPUT, Case("5 MB result", "large"), Case("A list of 1,000 tools", None))


def run(report: Report, quick: bool) -> None:
    installed = environments.install_all(report, CONTENDERS)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * STREAMS, most_files))
    with environments.scratch_folder() as scratch, ExitStack() as ending:
        server = contenders.start(DIRECT, installed[DIRECT], scratch / DIRECT, "", ending)
        running = {(DIRECT, False): server, (DIRECT, True): server}
        for name in installed.keys() - {DIRECT}:
            for many in (False, True):
                url = f"http://127.0.0.1:{server.port}/{'many' if many else 'few'}"
                running[name, many] = contenders.start(name, installed[name], scratch / f"{name}-{many}", url, ending)
        for each in running.values():
            each.wait_until_up()
        tables, calls = _measure(report, running, rounds=1 if quick else 4)
        for case, rows in tables.items():
            report.table(case.title, rows)
        gateway = running[SHUTGATE, False]
        calls += _watch_memory(report, gateway, 20_000 if quick else 200_000)
        _hold_streams(report, gateway)
        _check_log(report, installed[SHUTGATE], gateway, calls)
        over_stdio = pipes.measure(installed[SHUTGATE], scratch / "stdio", rounds=4 if quick else 20)
    report.table("1 kB result, over stdio", over_stdio)
    _set_targets(report, tables, over_stdio)


def _call(tool: str) -> tuple[str, dict[str, Any]]:
    return "tools/call", {"name": tool, "arguments": ARGUMENTS}


def _measure(report: Report, running: dict[tuple[str, bool], Running], rounds: int) -> tuple[Tables, int]:
    """Contenders take turns, so that a drift in the machine's speed reaches them all. Also counts Shutgate's calls."""
    turns: dict[tuple[Case, str], list[tuple[load.Load, float]]] = defaultdict(list)
    messages, calls = {}, 0
    for case in CASES:
        for (name, many), relay in running.items():
            if many == (case.tool is None):
                asked = _call(case.tool) if case.tool else ("tools/list", {})
                messages[case, name] = relay, case.write(relay, *asked, "/many" if many and name == DIRECT else PATH)
    for turn in range(rounds + 1):
        for (case, name), (relay, message) in list(messages.items()):
            before, seconds = relay.usage(), case.seconds * (1 if turn else 0.2)  # the first warms up
            try:
                done = load.apply(relay.port, message, callers=case.callers, seconds=seconds)
            except (load.WrongReply, OSError) as wrong:
                if name not in PEERS:
                    raise
                report.note(f"{name} has no figures for `{case.title}`: {wrong}")
                del messages[case, name]
                continue
            calls += len(done.whole) * (name == SHUTGATE and case.tool is not None)
            if turn:
                turns[case, name].append((done, relay.usage()[0] - before[0] if before else 0.0))
    tables: Tables = {case: {} for case in CASES}
    for (case, name), (relay, _) in messages.items():
        samples = [seconds for done, _ in turns[case, name] for seconds in done.whole]
        extra = {"requests/s": len(samples) / sum(done.seconds for done, _ in turns[case, name])}
        if usage := relay.usage():
            extra["CPU each, µs"] = sum(cpu for _, cpu in turns[case, name]) / len(samples) * 1e6
        tables[case][name] = Figures.of(samples, memory_bytes=usage and usage[1], extra=extra)
    return tables, calls


def _watch_memory(report: Report, gateway: Running, wanted: int) -> int:
    message, calls, sizes = stateless(gateway, *_call("small")), 0, []
    while calls < wanted or len(sizes) < 2:
        calls += len(load.apply(gateway.port, message, callers=32, seconds=0.5).whole)
        sizes.append((gateway.usage() or (0, 0))[1] / 2**20)
    report.note(f"Memory over {calls:,} calls: {sizes[0]:.1f} MiB at first, at most {max(sizes):.1f} MiB.")
    report.target(
        f"most memory over {wanted:,} calls, to the first", sizes[0] and max(sizes) / sizes[0], 1.1, "at most"
    )
    return calls


def _hold_streams(report: Report, gateway: Running) -> None:
    """Opens them all, has the server send each a notification, and counts those that get it."""

    def hears(connection: socket.socket, word: bytes) -> bool:
        return any(word in chunk for chunk in iter(lambda: connection.recv(65536), b""))

    def ask(method: str, params: dict[str, Any]) -> socket.socket:
        connection = ending.enter_context(socket.create_connection(("127.0.0.1", gateway.port), timeout=30))
        connection.sendall(stateless(gateway, method, params))
        return connection

    with ExitStack() as ending:
        before = gateway.usage()
        streams = [ask("subscriptions/listen", {"notifications": {"toolsListChanged": True}}) for _ in range(STREAMS)]
        streams = [stream for stream in streams if hears(stream, b"acknowledged")]
        if before:
            report.note(f"{len(streams):,} open streams took {(gateway.usage()[1] - before[1]) / 2**20:.0f} MiB more.")
        hears(ask(*_call("announce")), b"result")
        served = sum(hears(stream, b"list_changed") for stream in streams)
    report.target(f"share of {STREAMS:,} open streams that are served", served / STREAMS, 1)


def _check_log(report: Report, environment: Environment, gateway: Running, calls: int) -> None:
    command = [environment.program("shutgate"), "verify", "--json"]
    printed = subprocess.run(command, cwd=gateway.folder, env=environment.variables, check=True, capture_output=True)
    if (records := json.loads(printed.stdout)["records"]) < 2 * calls:
        report.failure(f"Shutgate's log has {records:,} records after {calls:,} calls.")


def _set_targets(report: Report, tables: Tables, over_stdio: dict[str, Figures]) -> None:
    def added(rows: dict[str, Figures], name: str) -> float:
        return rows[name].median_seconds - rows[DIRECT].median_seconds

    ours = max(added(tables[case], SHUTGATE) for case in LATENCY)
    for peer in PEERS:
        theirs = min((added(tables[case], peer) for case in LATENCY if peer in tables[case]), default=None)
        report.target(f"latency added by {peer} at its best, over Shutgate's", theirs and theirs / ours, 30)
    rates = {name: row.extra["requests/s"] for name, row in tables[THROUGHPUT].items()}
    report.target("requests a second, over the bare relay's", rates[SHUTGATE] / rates[BARE], 0.5)
    floor = added(over_stdio, BARE) + over_stdio[pipes.LIBRARY].median_seconds
    report.target(
        "stdio's added latency, over a bare relay's plus run.call", added(over_stdio, SHUTGATE) / floor, 2, "at most"
    )
