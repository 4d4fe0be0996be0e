"""Model calls whose replies have their tool calls checked, through one gateway process, all on the loopback.

Shutgate decides and records each tool call, besides all that it does in the `models` suite. LiteLLM keeps no log. Each
gateway must first be seen to refuse a call, and every reply that is counted must hold the permitted one.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from typing import Any

from bench import environments
from bench.proxies import contenders, load
from bench.proxies.contenders import CONTENDERS, JUDGING_CONTENDERS, MODEL, Running
from bench.proxies.conversations import coding_request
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
        first = _take_turns(running, partial(_request, "(short stream)"), 1, seconds=0.25, rounds=2 if quick else 16)
        seconds, rounds = (1, 1) if quick else (2, 6)
        whole = _take_turns(running, partial(_request, "(tool call)"), 64, seconds, rounds)
        del running[PLAIN]  # It passes a call's arguments on in pieces, in which the callers cannot find the answer.
        streamed = _take_turns(running, partial(_request, "(streamed call)"), 64, seconds, rounds)
        coding = _take_turns(running, _coding_request, 8, seconds / 2, rounds)
    chunks = {name: Figures.of([s for each in loads for s in each.first_chunk]) for name, loads in first.items()}
    report.table("Time to the first text chunk", chunks)
    delay = chunks[JUDGING].median_seconds / chunks[PLAIN].median_seconds if JUDGING in chunks else None
    report.target("time to the first text chunk, judged over unjudged", delay, 1.1, "at most")
    _report_rates(report, "replies with one tool call", whole, wanted=20)
    _report_rates(report, f"streams of {STREAMED_CALL_WORDS} words and one tool call", streamed, wanted=20)
    _report_rates(report, "streams for a coding agent's 400 kB requests", coding, wanted=2)


def _report_rates(report: Report, what: str, loads_by_name: dict[str, list[load.Load]], wanted: int) -> None:
    rates, rows = {}, {}
    for name, loads in loads_by_name.items():
        samples = [seconds for each in loads for seconds in each.whole]
        rates[name] = len(samples) / sum(each.seconds for each in loads)
        rows[name] = Figures.of(samples, extra={"calls/s": rates[name]})
    report.table(what[0].upper() + what[1:], rows)
    ratio = rates[JUDGING] / rates[PEER] if {JUDGING, PEER} <= rates.keys() else None
    report.target(f"judged {what} a second, over LiteLLM's", ratio, wanted)


def _body(prompt: str) -> dict[str, Any]:
    messages = [{"role": "user", "content": prompt}]
    return {"model": MODEL, "messages": messages, "tools": _TOOLS, "stream": "stream" in prompt}


def _request(prompt: str, gateway: Running) -> bytes:
    return load.request(gateway.port, gateway.headers, _body(prompt))


def _coding_request(gateway: Running) -> bytes:
    """Its history holds calls that this gateway has released, since Shutgate looks each of them up."""
    with closing(HTTPConnection("127.0.0.1", gateway.port)) as connection:
        fields = coding_request(400_000, "(streamed call)", _released_ids(connection, gateway))
    fields |= {"model": MODEL, "tools": [*fields["tools"], *_TOOLS], "stream": True}
    return load.request(gateway.port, gateway.headers, fields)


def _released_ids(connection: HTTPConnection, gateway: Running) -> Iterator[str]:
    headers = {"content-type": "application/json", **gateway.headers}
    while True:
        connection.request("POST", "/v1/chat/completions", json.dumps(_body("(tool call)")), headers)
        yield json.load(connection.getresponse())["choices"][0]["message"]["tool_calls"][0]["id"]


def _refuses(gateway: Running) -> bool:
    try:
        load.apply(gateway.port, _request("(refused call)", gateway), callers=1, seconds=0)
    except load.WrongReply:
        return True
    return False


def _take_turns(
    running: dict[str, Running], request_for: Callable[[Running], bytes], callers: int, seconds: float, rounds: int
) -> dict[str, list[load.Load]]:
    """Taking turns lets a drift in the machine's speed reach them all. A first round only warms them up."""
    requests = {name: request_for(gateway) for name, gateway in running.items()}
    loads = defaultdict(list)
    for turn in range(rounds + 1):
        for name, gateway in running.items():
            done = load.apply(gateway.port, requests[name], callers=callers, seconds=seconds)
            if turn:
                loads[name].append(done)
    return loads
