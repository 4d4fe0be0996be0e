"""An exception from a signal handler, such as KeyboardInterrupt, at any point of a call."""

import asyncio
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from shutgate.audit.records import PolicyVersion, note
from shutgate.audit.verification import verify
from shutgate.store import Store, StoreError, facts


class Alarm(Exception):
    """What a timeout's signal handler raises. Unlike KeyboardInterrupt, `except Exception` catches it."""


def interrupt(call, point, exception):
    """Raises the exception at this one of the points where Python runs signal handlers: as a function starts, and
    after a built-in returns. Returns whether the call got that far."""
    points = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and "shutgate/store" in frame.f_code.co_filename and next(points) == point:
            raise exception

    with suppress(exception, StoreError):
        try:
            sys.setprofile(profile)
            call()
        finally:
            sys.setprofile(None)
    return next(points) > point


def count(tx):
    tx.lock(b"n")
    number = int(facts.read(tx, "n") or 0) + 1
    facts.swap(tx, "n", str(number))
    note(tx, PolicyVersion(), "count")
    return number


@pytest.mark.parametrize("way", ["write", "rehearse", "read", "shared"])
def test_after_an_interruption_anywhere_every_thread_and_process_goes_on(any_project, way):
    store, other = (any_project.enter_context(Store(any_project.store)) for _ in range(2))
    call = {
        "write": lambda: store.write(count),
        "rehearse": lambda: store.rehearse(count),
        "read": lambda: facts.read(store, "n"),
        "shared": lambda: store._group_committer().write(count, True),
    }[way]
    step = 1 if store.database.folder else 5  # each interruption costs a new connection
    with ThreadPoolExecutor(1) as elsewhere:
        for point in itertools.count(step=step):
            reached = interrupt(call, point, KeyboardInterrupt)
            other.write(count)
            assert elsewhere.submit(store.write, count, True).result() <= int(facts.read(store, "n"))
            elsewhere.submit(facts.read, store, "n").result()
            if not reached:
                break
    found = verify(store)
    assert point > 3 and (found.faults, found.records) == ([], int(facts.read(store, "n")))


@pytest.mark.parametrize("exception", [KeyboardInterrupt, Alarm])
@pytest.mark.parametrize("letters", ["a", "ab"])
def test_an_interrupted_event_loop_goes_on_and_commits_nothing_twice(project, exception, letters):
    async def one(name):
        with suppress(StoreError, exception):
            await store.awrite(lambda tx: note(tx, PolicyVersion(), "job", run_id=name))

    async def some(name):
        await asyncio.wait([loop.create_task(one(f"{name}{letter}")) for letter in letters])

    store, loop = project.enter_context(Store(project.store)), asyncio.new_event_loop()
    project.callback(loop.close)
    for point in itertools.count():
        store.write(lambda tx: None)  # so that the next commits run on the loop
        first = loop.create_task(some(f"first{point}"))
        reached = interrupt(lambda first=first: loop.run_until_complete(first), point, exception)
        loop.run_until_complete(asyncio.wait([first, loop.create_task(some(f"next{point}"))]))
        if not reached:
            break
    runs = [record["run_id"] for record in project.records()]
    assert len(runs) == len(set(runs))
    assert sum(run.startswith("next") for run in runs) == len(letters) * (point + 1) > 20


def test_real_signals_leave_a_gate_that_works_and_a_process_that_exits(project):
    script = """
        import random, signal, threading
        from shutgate import Gate

        def handler(*_):
            if armed:
                raise KeyboardInterrupt

        def neighbour():
            while True:
                run.authorize("note.add")

        armed, run = False, Gate().run()
        for tool in ("kb.read", "note.add"):
            run.call(tool, lambda: None)
        threading.Thread(target=neighbour, daemon=True).start()
        signal.signal(signal.SIGALRM, handler)
        for number in range(300):
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 5e-4), 0.05)
                while True:
                    run.call(("kb.read", "note.add")[number % 2], lambda: None)
            except KeyboardInterrupt:
                armed = False
            assert run.authorize("kb.read").outcome == "allow"
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    project.write("policy: {allowlist: [kb.read], writes: [{note.add: {auto: true}}]}")
    assert project.python(script).wait(60) == 0


def test_code_that_interrupts_a_transaction_cannot_join_it_but_can_close_the_store(project):
    def work(tx):
        with pytest.raises(StoreError, match="interrupted"):
            store.write(count)
        store.close()
        return count(tx)

    store = Store(project.store)
    assert store.write(work) == 1 and len(project.records()) == 1
    with pytest.raises(StoreError, match="closed"):
        store.write(count)


def test_a_gate_is_closed_from_a_thread_of_any_name(project):
    gate = project.gate("policy: {allowlist: [kb.read]}")
    run = gate.run()
    thread = threading.Thread(target=gate.close, name="shutgate-x")
    thread.start()
    thread.join()
    assert run.authorize("kb.read").reason == "audit_unavailable"


def test_an_edit_whose_loading_was_interrupted_still_applies(project, monkeypatch):
    def interrupted(policy, settled):
        monkeypatch.undo()
        raise KeyboardInterrupt

    gate = project.gate("policy: {allowlist: [kb.read]}")
    reloader = gate.decision_point.reloader
    with reloader.lock:
        reloader.poll = lambda: None  # so that it is the call that loads the edit
    monkeypatch.setattr(reloader, "_activate", interrupted)
    project.write("policy: {allowlist: []}")
    reloader.trusted_until = 0.0
    with pytest.raises(KeyboardInterrupt):
        gate.run().authorize("kb.read")
    assert gate.run().authorize("kb.read").reason == "tool_not_allowed"


@pytest.mark.parametrize("durable", [False, True])
def test_a_write_from_a_handler_inside_a_transaction_fails_at_once(project, durable):
    """It cannot wait for a shared commit, since that would wait for the transaction that it has interrupted."""
    store = project.enter_context(Store(project.store))

    def interrupted(tx):
        with pytest.raises(StoreError, match="the code that this call interrupted"):
            store.write(count, durable)
        return count(tx)

    assert store.write(interrupted) == 1
