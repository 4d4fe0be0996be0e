"""Model calls whose replies have their tool calls checked, through one gateway process, all on the loopback.

Shutgate decides and records each tool call, besides all that it does in the `models` suite. LiteLLM keeps no log. Each
gateway must first be seen to refuse a call, and every reply that is counted must hold the permitted one.
"""

from collections import defaultdict
from contextlib import ExitStack

from bench import environments
from bench.proxies import contenders, load
from bench.proxies.contenders import CONTENDERS, JUDGING_CONTENDERS, MODEL, Running
from bench.proxies.provider import STREAMED_CALL_WORDS, TOOL
from bench.report import Figures, Report

PLAIN = "Shutgate"
JUDGING, PEER = JUDGING_CONTENDERS
_SCHEMA = {"type": "object", "properties": {"note": {"type": "string"}}}
_TOOLS = [{"type": "function", "function": {"name": TOOL, "description": "Adds a note.", "parameters": _SCHEMA}}]


def run(report: Report, quick: bool) -> None:
    installed = environments.install_all(report, {PLAIN: CONTENDERS[PLAIN], **JUDGING_CONTENDERS})
    with environments.scratch_folder() as scratch, ExitStack() as ending:
        _, running = contenders.start_all(installed, scratch, ending)
        for name in running.keys() - {PLAIN}:
            if not _refuses(running[name]):
                raise load.WrongReply(f"{name} passed a call that no rule permits")
        first = _take_turns(running, "(short stream)", callers=1, seconds=0.25, rounds=2 if quick else 16)
        seconds, rounds = (1, 1) if quick else (2, 6)
        whole = _take_turns(running, "(tool call)", 64, seconds, rounds)
        del running[PLAIN]  # It passes a call's arguments on in pieces, in which the callers cannot find the answer.
        streamed = _take_turns(running, "(streamed call)", 64, seconds, rounds)
    chunks = {name: Figures.of([s for each in loads for s in each.first_chunk]) for name, loads in first.items()}
    report.table("Time to the first text chunk", chunks)
    delay = chunks[JUDGING].median_seconds / chunks[PLAIN].median_seconds if JUDGING in chunks else None
    report.target("time to the first text chunk, judged over unjudged", delay, 1.1, "at most")
    _report_rates(report, "replies with one tool call", whole)
    _report_rates(report, f"streams of {STREAMED_CALL_WORDS} words and one tool call", streamed)


def _report_rates(report: Report, what: str, loads_by_name: dict[str, list[load.Load]]) -> None:
    rates, rows = {}, {}
    for name, loads in loads_by_name.items():
        samples = [seconds for each in loads for seconds in each.whole]
        rates[name] = len(samples) / sum(each.seconds for each in loads)
        rows[name] = Figures.of(samples, extra={"calls/s": rates[name]})
    report.table(f"{what.capitalize()}, 64 at a time", rows)
    ratio = rates[JUDGING] / rates[PEER] if {JUDGING, PEER} <= rates.keys() else None
    report.target(f"judged {what} a second, over LiteLLM's", ratio, 20)


def _request(gateway: Running, prompt: str) -> bytes:
    body = {"model": MODEL, "messages": [{"role": "user", "content": prompt}], "tools": _TOOLS}
    return load.request(gateway.port, gateway.headers, {**body, "stream": "stream" in prompt})


def _refuses(gateway: Running) -> bool:
    try:
        load.apply(gateway.port, _request(gateway, "(refused call)"), callers=1, seconds=0)
    except load.WrongReply:
        return True
    return False


def _take_turns(
    running: dict[str, Running], prompt: str, callers: int, seconds: float, rounds: int
) -> dict[str, list[load.Load]]:
    """Taking turns lets a drift in the machine's speed reach them all. A first round only warms them up."""
    loads = defaultdict(list)
    for turn in range(rounds + 1):
        for name, gateway in running.items():
            done = load.apply(gateway.port, _request(gateway, prompt), callers=callers, seconds=seconds)
            if turn:
                loads[name].append(done)
    return loads
