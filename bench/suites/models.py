"""Model calls through one gateway process to a provider that answers at once, all on the loopback.

Shutgate checks a token, reserves against a prepaid balance, syncs the send's record to disk and settles it. The peers
keep no balance and no log, Envoy reads no body, and vllm-router uses every core. Every reply is checked, and at the
end so is Shutgate's balance. The callers and the provider share the machine with the gateway; `direct` is those two
alone. `floor` is Shutgate's server, client and store with nothing to decide.
"""

import json
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from bench import environments
from bench.environments import Environment
from bench.proxies import contenders, load
from bench.proxies.contenders import CONTENDERS, CREDIT_USD, MODEL, Running
from bench.proxies.conversations import TOOLS, coding_request
from bench.proxies.provider import LONG_STREAM_EVENTS, SLOW_STREAM_EVENTS
from bench.proxies.turns import Turns
from bench.report import Figures, Report

SHUTGATE, PORTKEY, ROUTER, LITELLM = "Shutgate", "Portkey", "vllm-router", "LiteLLM"
COST_OF_A_CALL_USD = Decimal(20 * 1 + 5 * 4) / 10**6


@dataclass(frozen=True, eq=False)
class Case:
    title: str
    fields: dict[str, Any]
    callers: int = 1
    seconds: float = 0.3
    to_first_chunk: bool = False
    skips_litellm: bool = False  # One of its turns would take as long as all the others'.


def _saying(prompt: str, **fields: Any) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": prompt}], **fields}


def _coding(size: str, size_bytes: int, callers: int, skips_litellm: bool = False) -> Case:
    title = f"An agent's {size} and {TOOLS} tools, streamed, {callers} at a time"
    fields = {**coding_request(size_bytes, "(short stream)"), "stream": True}
    return Case(title, fields, callers, skips_litellm=skips_litellm)


Tables = dict[Case, dict[str, Figures | str]]
QUESTION = _saying("Why was this order returned?")
SHORT = Case("Short calls, 64 at a time", QUESTION, callers=64, seconds=0.8)
LONE = Case("Short calls, one at a time", QUESTION)
LONG = Case("400 kB prompts, 16 at a time", _saying("The parcel came late and wet. " * 13_334), 16, seconds=0.4)
CODING = _coding("400 kB", 400_000, callers=8)
CASES = (
    SHORT,
    LONE,
    Case("Short calls, 640 at a time", QUESTION, callers=640, skips_litellm=True),
    LONG,
    _coding("55 kB", 55_000, callers=8),
    CODING,
    _coding("1 MB", 10**6, callers=4),
    _coding("10 MB", 10**7, callers=1, skips_litellm=True),
    Case("Time to the first streamed chunk", _saying("(short stream)", stream=True), seconds=0.2, to_first_chunk=True),
    Case(f"Streams of {LONG_STREAM_EVENTS:,} events", _saying("(long stream)", stream=True), seconds=0.2),
    Case(
        f"Streams of {SLOW_STREAM_EVENTS} events that come singly, 16 at a time",
        _saying("(slow stream)", stream=True),
        16,
        seconds=0.2,
    ),
)


def run(report: Report, quick: bool) -> None:
    installed = environments.install_all(report, CONTENDERS)
    with environments.scratch_folder() as scratch, ExitStack() as ending:
        direct, running = contenders.start_all(installed, scratch, ending)
        tables, calls = _measure({**running, "direct": direct}, rounds=1 if quick else 4)
        if SHUTGATE in running:
            _check_balance(report, installed[SHUTGATE], running[SHUTGATE], calls)
    for case, rows in tables.items():
        report.table(case.title, rows)
    for name, case, peer, wanted in (
        ("short calls", SHORT, PORTKEY, 5),
        ("short calls", SHORT, ROUTER, 0.25),
        ("400 kB prompts", LONG, ROUTER, 0.8),
        ("a coding agent's 400 kB requests", CODING, ROUTER, 0.8),
    ):
        rates = {name: row.extra["requests/s"] for name, row in tables[case].items() if isinstance(row, Figures)}
        report.target(f"{name} a second, over {peer}'s", _over(rates, peer), wanted)
    times = {name: row.median_seconds for name, row in tables[LONE].items() if isinstance(row, Figures)}
    report.target(f"a lone call's time, over {PORTKEY}'s", _over(times, PORTKEY), 1, "at most")


def _over(values: dict[str, float], peer: str) -> float | None:
    return values[SHUTGATE] / values[peer] if {SHUTGATE, peer} <= values.keys() else None


def _measure(running: dict[str, Running], rounds: int) -> tuple[Tables, int]:
    """Contenders take turns, so that a drift in the machine's speed reaches them all. Also counts Shutgate's calls."""
    tables: Tables = {case: {} for case in CASES}
    turns: dict[tuple[Case, str], Turns] = {}
    for case in CASES:
        for name, gateway in running.items():
            if not (case.skips_litellm and name == LITELLM):
                message = load.request(gateway.port, gateway.headers, {"model": MODEL, **case.fields})
                turns[case, name] = Turns(gateway, message, case.callers)
    for number in range(rounds + 1):
        for (case, name), each in list(turns.items()):
            try:
                if number == 0:
                    each.warm_up(2 if case is SHORT else 0.05)  # Node needs that long to compile its code.
                else:
                    each.take(case.seconds)
            except (load.WrongReply, OSError) as wrong:
                if name == SHUTGATE:
                    raise
                tables[case][name] = f"it answered wrongly: {wrong}"
                del turns[case, name]
    for (case, name), each in turns.items():
        tables[case][name] = each.figures(case.to_first_chunk)
    return tables, sum(each.calls for (_, name), each in turns.items() if name == SHUTGATE)


def _check_balance(report: Report, environment: Environment, gateway: Running, calls: int) -> None:
    status = [environment.program("shutgate"), "status", "--json"]
    printed = subprocess.run(status, cwd=gateway.folder, env=environment.variables, check=True, capture_output=True)
    (balance,) = json.loads(printed.stdout, parse_float=Decimal)["balances"]
    if (balance["balance_usd"], balance["held_usd"]) != (CREDIT_USD - calls * COST_OF_A_CALL_USD, 0):
        report.failure(f"Shutgate's balance is wrong after {calls:,} calls: {balance}")
