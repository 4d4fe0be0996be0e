import time
from contextlib import ExitStack

import click

from shutgate.audit.search import last_seq
from shutgate.cli.invocation import FINDING, Invocation, command
from shutgate.cli.output import emit, progress, say
from shutgate.cli.servers import client_option
from shutgate.gate import locked_servers
from shutgate.gate.acceptance import waiting_notice
from shutgate.onboarding.configs.finding import find_clients
from shutgate.policy.errors import PolicyError
from shutgate.policy.source import shown_path
from shutgate.review.check.readiness import CheckedStore
from shutgate.review.check.report import CheckReport, check_policy

_MARKS = {"pass": ("[x]", "green"), "fail": ("[ ]", "red"), "unknown": ("[?]", "yellow")}


@command
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@click.option("--min-score", type=click.IntRange(0, 8), default=0, metavar="N", help="Exit with 1 below this score.")
@client_option
def check(invocation: Invocation, strict: bool, min_score: int, configs: tuple[str, ...]) -> int:
    """Find errors and common mistakes, run the policy's tests, and score its readiness."""
    policy = invocation.policy()
    clients = find_clients(policy.source.folder, configs)
    with ExitStack() as stack:
        state = CheckedStore.of(_store_location(invocation), lambda: stack.enter_context(invocation.store()))
        if state.store:
            locked_servers.check_against_store(policy, state.store)
        with progress("Checking", last_seq(state.store) if state.store else None) as update:
            report = check_policy(policy, state, clients, time.time(), update)
    ok = report.passes(strict, min_score)
    growth = invocation.waiting_growth(policy)
    if invocation.json:
        findings = {"problems": report.problems, "warnings": report.warnings, "growth": growth}
        emit({"ok": ok, **findings, "tests": report.tests, "score": report.score, "checklist": report.checklist})
    else:
        _print(report)
        if growth:
            say(waiting_notice(growth), fg="yellow")
        _print_result(report, shown_path(policy.source.path), ok)
    return 0 if ok else FINDING


def _store_location(invocation: Invocation) -> str:
    try:
        return invocation.location_for_gate()
    except PolicyError:  # Checking needs no state folder that can be written.
        return invocation.store_location


def _print(report: CheckReport) -> None:
    say(f"Readiness: {report.score}/{len(report.checklist)}", bold=True)
    for point in report.checklist:
        mark, colour = _MARKS[point.status]
        evidence = f"Cannot tell. {point.evidence}" if point.status == "unknown" else point.evidence
        say(f"{mark} {point.number}. {point.title}", fg=colour)
        say(f"       {evidence}", dim=point.status == "pass")
        if point.fix:
            say(f"       Fix: {point.fix}")
    say()
    for warning in report.warnings:
        say(f"warning: {warning}", fg="yellow")
    for problem in report.problems:
        say(f"error: {problem}", fg="red")


def _print_result(report: CheckReport, file: str, ok: bool) -> None:
    tests = f"tests passed: {report.tests_passed} of {report.tests}"
    counts = f"errors: {len(report.problems)}, warnings: {len(report.warnings)}, {tests}"
    say(f"{file} {'passes' if ok else 'fails'} ({counts}).", fg="green" if ok else "red", bold=True)
