"""The real gate against the reference model, on seeded random histories."""

import json
import os
import random
from collections import Counter
from itertools import islice
from typing import get_args

import pytest

from shutgate.policy.decision import Reason
from tests.model.crowded import CrowdedHistory, CrowdedPolicies
from tests.model.driver import Driver
from tests.model.events import Result
from tests.model.histories import History
from tests.model.judged import JudgedHistory, JudgedPolicies
from tests.model.labelled import LabelledHistory, LabelledPolicies
from tests.model.policies import START, Policies
from tests.model.reference import Reference, Unspecified
from tests.model.samples import make_tree
from tests.rigs.provider import Provider

SEEDS = range(600 if os.environ.get("SHUTGATE_TEST_LONG") else 64)
LABELLED_SEEDS = SEEDS[3::4]
JUDGED_SEEDS = range(1000, 1000 + len(SEEDS) // 6)
EVENTS = 250
# These depend on a provider's secret and prices, which the tests of model calls cover.
NOT_MODELLED = {"secret_missing", "price_unknown", "cost_unbounded"}
NOT_MODELLED |= {"policy_not_accepted"}  # the library follows the file, and never gives this


def begin(seed, folder, **provider):
    """Of every four histories, one is crowded and one is labelled. Judged ones have seeds of their own."""
    make_tree(folder)
    if seed >= JUDGED_SEEDS.start:
        policies = JudgedPolicies(random.Random(seed), folder, **provider)
        return JudgedHistory(policies, Reference(folder, policies.policy(), None, START))
    if seed in LABELLED_SEEDS:
        policies = LabelledPolicies(random.Random(seed), folder, **provider)
        return LabelledHistory(policies, Reference(folder, policies.policy(), None, START))
    if seed % 4 == 2:
        policies = CrowdedPolicies(random.Random(seed), folder, **provider)
        return CrowdedHistory(policies, Reference(folder, policies.policy(), None, START))
    policies = Policies(random.Random(seed), folder, **provider)
    lock = policies.lock() if policies.chance(0.7) else None
    return History(policies, Reference(folder, policies.policy(), lock, START))


def expectations(history):
    """Each event of a history, with what the model says of it."""
    for event in islice(history, EVENTS):
        try:
            yield event, getattr(history.reference, event.method)(event)
        except Unspecified:
            continue


def report(number, event, expected, actual, reference):
    policy = json.dumps(reference.files.policy)
    return f"Event {number}: {event}\nThe model says {expected}, and the gate {actual}.\nPolicy: {policy}"


@pytest.fixture(autouse=True)
def _no_alerts_in_the_report(caplog):
    caplog.set_level("ERROR", logger="shutgate")


def compare(seed, project, monkeypatch):
    provider = Provider(project)
    history = begin(seed, project.folder, provider_url=provider.url)
    reference = history.reference
    driver = Driver(project, monkeypatch, reference.files.policy, reference.files.lock, START, provider)
    sends = 0
    for number, (event, expected) in enumerate(expectations(history)):
        actual = getattr(driver, event.method)(event)
        assert actual == expected, report(number, event, expected, actual, reference)
        if event.method == "model_call" and expected.outcome == "allow":
            sends += 1
        if event.method == "turn" and expected.sent.outcome == "allow":
            sends += 1
    assert len(provider.received) == sends


@pytest.mark.parametrize("seed", [*SEEDS, *JUDGED_SEEDS])
def test_the_gate_agrees_with_the_model(seed, project, monkeypatch):
    compare(seed, project, monkeypatch)


@pytest.mark.parametrize("seed", [*SEEDS[: len(SEEDS) // 16], JUDGED_SEEDS[0]])
def test_the_gate_agrees_with_the_model_on_postgres(seed, postgres_project, monkeypatch):
    compare(seed, postgres_project, monkeypatch)


def test_the_histories_reach_every_reason(tmp_path):
    seen = Counter()
    for seed in SEEDS:
        for _, expected in expectations(begin(seed, tmp_path / str(seed))):
            seen[expected.reason if isinstance(expected, Result) else expected] += 1
    wanted = {*get_args(Reason), "answer taken", "answer refused"} - NOT_MODELLED
    assert [reason for reason in wanted if seen[reason] < 5] == [], seen
