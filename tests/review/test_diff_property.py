"""`diff` is held to its word: where it finds no growth, no call is treated more permissively."""

import os
import random

import pytest
from msgspec.structs import replace

from shutgate import Policy, PolicyError
from shutgate.approvals import Answerer
from shutgate.limits import Brakes, settle
from shutgate.limits.counters import MemoryCounters
from shutgate.policy.caller import Caller
from shutgate.policy.conditions import Compiler
from shutgate.policy.decision import Decision
from shutgate.policy.diff import compare
from shutgate.policy.diff.conditions import Prover
from tests.rigs.policies import NOW, TOOLS, Maker

ROUNDS = int(os.environ.get("SHUTGATE_TEST_DIFF_ROUNDS", 1))
RANK = {"deny": 0, "approval_required": 1, "allow": 2}
ANSWERERS = [Answerer(name, proof) for name in ("op1", "op2", "root") for proof in ("operator", "account")]


@pytest.fixture
def maker(tmp_path, request):
    for folder in ("d/sub", "e"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "d/link").symlink_to(tmp_path / "e")
    return Maker(random.Random(request.node.name), tmp_path)


def loaded(maker, files):
    try:
        return Policy(maker.source(files))
    except PolicyError:
        return None


def valid(maker, make):
    while not (policy := loaded(maker, files := make())):
        pass
    return files, policy


def answerers(policy, options, user):
    # An operator's proof is a token from `operators`, so without that section nobody has one.
    people = [a for a in ANSWERERS if a.proof == "account" or policy.rules.operators] + [Answerer("u1", "user")]
    return {a for a in people for option in options if a.may_answer(policy.rules, option.permit.grant.approvers, user)}


def decided(policy, counters, call, commit=False):
    """The rank of the outcome after limits and `after`, and who could approve it."""
    tool, caller, args, now, incident, run, ok, definition = call
    access, brakes = policy.access(caller), Brakes(policy, bytes)
    verdict = policy.decide(tool, access, args, now, incident, fingerprint=definition)
    claim = verdict.options and brakes.claim(verdict, access, run, args)
    options = claim.check(counters, now) if claim else verdict.options
    if isinstance(options, Decision) or not options:
        return 0, set()
    if commit:
        reserved = claim.reserve(counters, options[0]) if claim else ()
        settle(counters, now, ok, brakes.marks(tool, access, run, args, ()), reserved)
    return RANK[options[0].decision.outcome], answerers(policy, options, access.user)


def calls(maker, policy, count):
    """Mostly ones that the policy permits, repeated so that they meet its limits, as time goes by."""
    found, now = [], NOW
    callers = [Caller.of(**maker.caller()) for _ in range(8)]
    for _ in range(count):
        tool, caller, args = maker.pick(TOOLS), maker.pick(callers), maker.arguments()
        if policy.decide(tool, policy.access(caller), args, NOW, blocks=False).options:
            found.append((tool, caller, args))
    pins = [None, None, "other", *(pin.fingerprint() for pin in policy.lock.servers.get("s", {}).values())]
    for step, call in enumerate(maker.random.sample(found, min(len(found), 25))):
        now += 20 * 86400 * (step in (10, 18)) + maker.pick([0, 0, 61])
        for _ in range(maker.pick([1, 1, 4])):
            yield (
                *call,
                now,
                maker.random.random() < 0.2,
                maker.pick("rrs"),
                maker.random.random() < 0.8,
                maker.pick(pins),
            )


def test_without_growth_no_call_is_treated_more_permissively(maker):
    cleared = grown = tried = 0
    for _ in range(1500 * ROUNDS):
        before, old = valid(maker, maker.files)
        after, new = valid(maker, lambda before=before: maker.edited(before))
        if (old.rules, old.lock) == (new.rules, new.lock):
            continue
        if found := compare(old.source, new.source, NOW):
            grown += 1
            for example in filter(None, (growth.example for growth in found)):
                caller, incident = Caller.of(**example.context), example.mode == "incident"
                was, now = (p.decide(example.tool, p.access(caller), example.args, NOW, incident) for p in (old, new))
                assert RANK[now.decision.outcome] > RANK[was.decision.outcome]
            continue
        cleared += 1
        old_counters, new_counters = MemoryCounters(), MemoryCounters()
        for call in calls(maker, new, 150):
            now, may_approve = decided(new, new_counters, call, commit=True)
            # Only what ran under the new policy is put to the old one, so that both have the same history.
            was, could_approve = decided(old, old_counters, call, commit=now > 0)
            assert now <= was and (was == 2 or now == 0 or may_approve <= could_approve), (before, after, call)
            tried += now > 0
    assert min(cleared, grown) > 200 and tried > 2000


def test_a_proved_implication_holds_for_every_value(maker):
    proved = 0
    values = [maker.value() for _ in range(600)]
    for _ in range(2500 * ROUNDS):
        first = {"policy": {"allowlist": [{"t": {"args": {"x": maker.condition()}}}]}, "roles": {}}
        pair = [loaded(maker, files) for files in (first, maker.edited(first))]
        reads = [policy.rules.policy.allowlist for policy in pair if policy]
        found = [grants[0].args["x"] for grants in reads if grants and "x" in (grants[0].args or ())]
        if len(found) < 2 or found[0] == found[1]:
            continue
        ground, who = pair[0].ground, replace(pair[0].access(Caller()), tenant="acme", user="u1")
        for new, old in (found, found[::-1]):
            if Prover(ground, False).implies([new], old):
                proved += 1
                passes, passed = (Compiler(ground, False).check(condition) for condition in (new, old))
                assert not [value for value in values if passes(value, who) and not passed(value, who)], (new, old)
    assert proved > 100


def test_reordering_is_no_growth(maker):
    def shuffled(value):
        if type(value) is dict:
            return {k: shuffled(value[k]) for k in maker.random.sample(list(value), len(value))}
        return [shuffled(item) for item in maker.random.sample(value, len(value))] if type(value) is list else value

    for _ in range(300 * ROUNDS):
        files, policy = valid(maker, maker.files)
        assert compare(policy.source, maker.source(shuffled(files)), NOW) == [], files
