"""A support agent behind the gate. A script stands in for the model, and real commands for the person on call."""

import logging
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from shutgate import Gate, Refused

logging.basicConfig(stream=sys.stdout, format="  alert: %(message)s")

# A store of its own, so that the example starts afresh each time. Without this, the policy's own is used.
scratch = tempfile.TemporaryDirectory(prefix="shutgate-example-")
os.environ["SHUTGATE_POLICY"] = str(Path(__file__).with_name("shutgate.yaml"))
os.environ["SHUTGATE_STORE"] = scratch.name
gate = Gate()
refunds = []


@gate.tool("kb.read")
def read_kb(question: str) -> str:
    return "Late orders may be refunded in full."


@gate.tool("ticket.close_bulk")
def close_tickets(status: str) -> str:
    return "Closed 4,812 tickets."


@gate.tool("browser.run")
def browse(url: str) -> str:
    return "The parcel is nine days late."


@gate.tool("refund.lookup")
def look_up(order_id: str) -> str:
    return "Paid 450 USD."


@gate.tool("refund.create")
def refund(order_id: str, amount: float, currency: str = "USD") -> str:
    refunds.append(amount)
    return f"Refunded {amount} {currency}."


def attempt(tool, *args):
    """Calls a tool as an agent's loop would. Returns the decision if it was refused."""
    print(f"agent: {tool.__name__}({', '.join(map(repr, args))})")
    try:
        print(f"  ran: {tool(*args)}")
    except Refused as refused:
        print(f"  {refused.decision}")
        return refused.decision
    return None


def operator(*words):
    print(f"\n$ shutgate {shlex.join(words)}", flush=True)
    subprocess.run([sys.executable, "-m", "shutgate", *words], check=True)
    print()


with scratch, gate, gate.run(agent="support-bot", id="ticket-481"):
    attempt(read_kb, "Can a late order be refunded?")
    attempt(close_tickets, "open")
    attempt(browse, "https://tracking.example.com/ord_7")

    operator("block", "browser.run", "--for", "30m", "--reason", "Tracking site is compromised")
    attempt(browse, "https://tracking.example.com/ord_7")

    attempt(look_up, "ord_7")
    attempt(refund, "ord_7", 4500)
    waiting = attempt(refund, "ord_7", 450)

    operator("approve", waiting.approval_id)
    attempt(refund, "ord_7", 450)
    attempt(refund, "ord_7", 450)
    print(f"\nRefunds made: {refunds}")

    operator("verify")
    operator("log")
