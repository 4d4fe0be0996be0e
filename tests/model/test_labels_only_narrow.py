"""Adding a label never permits more: in the model, in the gate, and when threads and processes race."""

from collections import Counter
from copy import deepcopy
from itertools import islice

import pytest

from tests.model.driver import Driver
from tests.model.policies import START
from tests.model.reference import Unspecified
from tests.model.test_histories import LABELLED_SEEDS, begin, expectations
from tests.rigs.provider import Provider

RANK = {"deny": 0, "approval_required": 1, "allow": 2}


def outcome_in_model(reference, event, label=None):
    runs = [*event.runs, {"labels": [label]}] if label else event.runs
    trial = deepcopy(reference, {id(reference.files): reference.files})
    return getattr(trial, event.method)(type(event)(**vars(event) | {"runs": runs})).outcome


def test_in_the_model(tmp_path):
    narrowed = 0
    for seed in LABELLED_SEEDS[:6]:
        history = begin(seed, tmp_path / str(seed))
        reference = history.reference
        for event in islice(history, 60):
            try:
                for label in reference.files.policy["labels"] if hasattr(event, "runs") else ():
                    plain, labelled = (RANK[outcome_in_model(reference, event, each)] for each in (None, label))
                    assert labelled <= plain, (seed, event, label)
                    narrowed += labelled < plain
                getattr(reference, event.method)(event)
            except Unspecified:
                continue
    assert narrowed > 20


@pytest.mark.parametrize("seed", LABELLED_SEEDS[: len(LABELLED_SEEDS) // 8])
def test_in_the_gate(seed, any_project, monkeypatch):
    provider = Provider(any_project)
    history = begin(seed, any_project.folder, provider_url=provider.url)
    reference, narrowed = history.reference, 0
    driver = Driver(any_project, monkeypatch, reference.files.policy, None, START, provider)
    for event, _ in islice(expectations(history), 120):
        for label in reference.files.policy["labels"] if event.method == "call" and reference.running else ():
            plain, labelled = RANK[driver.rehearse(event)], RANK[driver.rehearse(event, label)]
            assert labelled <= plain, (event, label)
            narrowed += labelled < plain
        getattr(driver, event.method)(event)
    assert narrowed > 0


RACED = """
policy:
  allowlist: [read]
  writes: [send: {auto: true, log: all, limits: {calls: 9, per: run}}]
labels:
  untrusted: {from: read, reads: true, to: [send: {args: {to: [inside]}, limits: {calls: 2, per: run}}]}
"""
RACER = """
    import sys
    from concurrent.futures import ThreadPoolExecutor
    from shutgate import Gate

    def work(thread):
        for number in range(12):
            run = gate.run(id=f"r{number}")
            for step in range(4):
                if step == (number + thread) % 4:
                    assert run.call("read", lambda: run.authorize("send", {"to": "outside"})).outcome == "deny"
                run.authorize("send", {"to": "outside" if (step + thread) % 2 else "inside"})

    with Gate() as gate, ThreadPoolExecutor(3) as pool:
        print("ready", flush=True)
        sys.stdin.readline()
        list(pool.map(work, range(3)))
"""


def test_when_threads_and_processes_race_the_log_is_a_history_that_the_rules_allow(any_project):
    any_project.gate(RACED)
    racers = [any_project.python(RACER) for _ in range(2)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    assert [racer.wait(100) for racer in racers] == [0, 0]

    labelled, sends, labelled_sends, seen = set(), Counter(), Counter(), Counter()
    for record in any_project.records():
        run = record.get("run_id")
        if record["event"] == "label":
            assert run not in labelled
            labelled.add(run)
        elif record["event"] == "decision" and record["tool"] == "send":
            expected = "policy_ok"
            if run in labelled and record["args"]["to"] != "inside":
                expected = "label_not_allowed"
            elif sends[run] == 9 or (run in labelled and labelled_sends[run] == 2):
                expected = "limit_exceeded"
            assert record["reason"] == expected, record
            sends[run] += expected == "policy_ok"
            labelled_sends[run] += expected == "policy_ok" and run in labelled
            seen[expected] += 1
    assert len(labelled) == 12 and len(seen) == 3, seen
