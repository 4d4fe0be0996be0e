"""The calls that are timed, and their floor. Run as a program, it makes them for a while and prints their times."""

import itertools
import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psycopg

from bench import timing
from shutgate import Gate

POLICY = """\
policy:
  allowlist:
    - kb.read: &read {args: {amount: {max: 1000}, currency: [USD, EUR]}}
    - kb.limited: {<<: *read, limits: [{calls: 1000000000, per: run}]}
  routes: [chat]
agents:
  bot: {tenants: [acme]}
providers:
  local: {api: openai, base_url: "%s"}
routes:
  chat: {provider: local, model: m, max_output_tokens: 10, price: {input: 1, output: 1}}
"""
PLAIN = "plain insert"
PLAIN_TABLE = "CREATE TABLE plain (seq BIGSERIAL PRIMARY KEY, body TEXT NOT NULL)"
_BODY = "x" * 300  # about as long as a record


def operation(stack: ExitStack, policy: Path, store: str, what: str) -> Callable[[], None]:
    """`what` is a tool, or PLAIN."""
    if what == PLAIN:
        cursor = stack.enter_context(psycopg.connect(store, autocommit=True)).cursor()

        def insert() -> None:
            cursor.execute("INSERT INTO plain (body) VALUES (%s)", (_BODY,), prepare=True)

        return insert
    run = stack.enter_context(Gate(policy, store=store)).run(agent="bot")
    amounts = itertools.cycle(range(1000))

    def decide() -> None:
        decision = run.authorize(what, {"amount": next(amounts), "currency": "USD"})
        if decision.outcome != "allow":
            raise RuntimeError(str(decision))

    return decide


def time(function: Callable[[], None], seconds: float) -> list[float]:
    return timing.time_calls(function, itertools.repeat(()), seconds=seconds)


if __name__ == "__main__":
    path, location, name, duration = sys.argv[1:]
    with ExitStack() as opened:
        timed = operation(opened, Path(path), location, name)
        print(flush=True)
        sys.stdin.readline()  # so that all start together
        print(json.dumps(time(timed, float(duration))))
