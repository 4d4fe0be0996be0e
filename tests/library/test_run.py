import asyncio
import inspect
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, StrEnum
from pathlib import Path
from uuid import UUID

import pydantic
import pytest

from shutgate import ApprovalRequired, Denied, PolicyError

POLICY = """
policy:
  allowlist:
    - kb.read
    - echo: {log: all}
    - once: {limits: [{calls: 1, per: run}]}
    - pay: {args: {amount: {max: 100}, currency: USD}}
  writes: [close]
roles:
  a: {allowlist: [a.read]}
  b: {allowlist: [b.read]}
"""


@pytest.fixture
def gate(project):
    return project.gate(POLICY)


def test_the_record_is_committed_before_the_tool_runs(project, gate):
    seen = gate.run(id="r1").call("kb.read", lambda: project.records(run_id="r1"))
    assert [(record["event"], record["outcome"]) for record in seen] == [("decision", "allow")]
    assert project.records(event="result")[0]["call"] == seen[0]["seq"]


def test_stop_reason_is_the_refusal_that_left_the_block(gate):
    with gate.run() as run:
        with pytest.raises(Denied):
            run.call("nope", dict)
        assert run.call("kb.read", dict, {"q": 1}) == {"q": 1}
    assert run.stop_reason is None
    with pytest.raises(ApprovalRequired), gate.run() as run:
        run.call("close", dict)
    assert run.stop_reason == "write_needs_approval"

    async def main():
        async with run, asyncio.TaskGroup() as group:
            group.create_task(run.acall("nope", dict))

    with pytest.raises(ExceptionGroup):
        asyncio.run(main())
    assert run.stop_reason == "tool_not_allowed"


def test_the_decorator_binds_by_name_with_defaults(project, gate):
    @gate.tool("pay", ignore=["db"])
    def pay(db, amount: float, currency: str = "EUR") -> str:
        return db

    class Shop:
        @gate.tool("echo")
        def echo(self, a, /, b=2, *rest, c=3, **more):
            return self, a, b, rest, c, more

    db, shop = object(), Shop()
    assert list(inspect.signature(pay).parameters) == ["db", "amount", "currency"]
    with gate.run():
        assert pay(db, 40, "USD") is db
        assert shop.echo(1, 5, 6, d=7) == (shop, 1, 5, (6,), 3, {"d": 7})
        calls = [lambda: pay(db, 40), lambda: pay(db), lambda: pay(db, 1, "USD", 9), lambda: pay(db, 1, amount=2)]
        reasons = [pytest.raises(Denied, call).value.decision.reason for call in calls]
    assert reasons == ["argument_not_allowed"] + ["invalid_request"] * 3
    assert project.records(tool="echo")[0]["args"] == {"a": 1, "b": 5, "rest": [6], "c": 3, "d": 7}


def test_a_decorated_tool_outside_a_run_is_refused(project, gate):
    read = gate.tool("kb.read")(lambda: "ran")
    with gate.run() as run, ThreadPoolExecutor() as pool:
        assert pool.submit(read).exception().decision.reason == "invalid_request"
        assert pool.submit(run.call, "kb.read", read).result() == "ran"
    assert "outside a run" in pytest.raises(Denied, read).value.decision.detail
    assert len(project.records(outcome="allow")) == 1


def test_python_types_are_judged_as_json_and_reach_the_tool_as_they_were(project, gate):
    class Colour(Enum):
        RED = "red"

    @dataclass
    class Line:
        price: Decimal
        tags: tuple

    class Order(pydantic.BaseModel, extra="allow"):
        lines: list[Line]
        hidden: int = pydantic.Field(exclude=True)

    order = Order(lines=[Line(Decimal("0.10"), (Colour.RED,))], hidden=9000, more=1)
    args = {
        "order": order,
        "day": date(2027, 1, 2),
        "at": datetime(2027, 1, 2, tzinfo=UTC),
        "file": Path("/a"),
        "id": UUID(int=0),
    }
    given = gate.run().call("echo", dict, args)
    assert given == args and given["order"] is not order and given["order"].lines[0] is not order.lines[0]
    assert project.records(event="decision")[0]["args"] == {
        "order": {"lines": [{"price": 0.1, "tags": ["red"]}], "hidden": 9000, "more": 1},
        "day": "2027-01-02",
        "at": "2027-01-02T00:00:00+00:00",
        "file": "/a",
        "id": str(UUID(int=0)),
    }


def test_arguments_past_the_limits_are_refused(gate):
    wide, deep = ["x" * 1000], []
    for _ in range(60):
        wide, deep = [wide, wide], [[deep]]
    assert "32 MiB" in gate.run().authorize("echo", {"v": wide}).detail
    assert "64 levels" in gate.run().authorize("echo", {"v": deep}).detail
    assert gate.run().authorize("kb.read", {"v": "x" * 2**24}).outcome == "allow"


def test_an_async_tool_is_never_recorded_as_done_without_running(project, gate):
    async def tool():
        return 1

    with pytest.raises(TypeError, match="acall"):
        gate.run().call("kb.read", tool)
    assert project.records(event="result")[0]["status"] == "error"


def test_a_nested_run_inherits_and_only_narrows(gate):
    def allowed(run):
        return [tool for tool in ("kb.read", "a.read", "b.read") if run.authorize(tool).outcome == "allow"]

    with gate.run(agent="bot", tenant="acme", roles=["a"]) as outer:
        outer.authorize("once")
        assert gate.run(id="fresh").authorize("once").reason == "limit_exceeded"
        assert allowed(gate.run(tenant="acme", roles=["a", "b"])) == ["kb.read", "a.read"]
        for change in ({"agent": "admin"}, {"tenant": "globex"}, {"user": "u1"}):
            assert gate.run(**change).authorize("kb.read").reason == "invalid_request"
        with gate.run(roles=[], mode="incident"):
            assert allowed(gate.run(roles=["a"])) == ["kb.read"]
            assert gate.run(mode="normal").authorize("close").reason == "incident_deny"
        with gate.run(only=["a.read"]):
            assert allowed(gate.run(only=["a.read", "b.read", "kb.read"])) == allowed(gate.run()) == ["a.read"]
    with gate.run():
        assert allowed(gate.run(roles=["a"])) == ["kb.read"]


def test_only_narrows_a_run_to_its_task(project, gate):
    run = gate.run(
        only=[{"pay": {"args": {"amount": [Decimal("9.5"), 500], "currency": "any"}}}, "kb.*", "close", "nope"]
    )
    reasons = [run.authorize("pay", {"amount": amount, "currency": "USD"}).reason for amount in (9.5, 10, 500)]
    assert reasons == ["policy_ok", "out_of_scope", "argument_not_allowed"]
    reasons = [run.authorize(tool).reason for tool in ("kb.read", "close", "echo", "nope")]
    assert reasons == ["policy_ok", "write_needs_approval", "out_of_scope", "tool_not_allowed"]
    assert [tool for tool in ("kb.read", "echo", "nope") if run.offers(tool)] == ["kb.read"]
    assert gate.run(only=[]).authorize("kb.read").reason == "out_of_scope"

    run = gate.run(only=["kb.read", {"echo": {"after": "kb.read", "limits": [{"calls": 1, "per": "run"}]}}])
    assert run.authorize("echo").reason == "prerequisite_missing"
    run.call("kb.read", dict)
    assert [run.authorize("echo").reason for _ in range(2)] == ["policy_ok", "limit_exceeded"]
    for bad in ("kb.read", [{"pay": {"arg": {}}}], ["*"], [object()]):
        with pytest.raises(PolicyError):
            gate.run(only=bad)


def test_concurrent_tasks_keep_their_own_runs(project, gate):
    @gate.tool("echo")
    async def echo(n):
        await asyncio.sleep(0)
        return n

    async def task(n):
        async with gate.run(id=f"r{n}"):
            await asyncio.sleep(0)
            return await echo(n)

    async def main():
        return await asyncio.gather(*map(task, range(600)))

    assert asyncio.run(main()) == list(range(600))
    assert sorted((r["args"]["n"], r["run_id"]) for r in project.records(event="decision")) == [
        (n, f"r{n}") for n in range(600)
    ]
    assert len(project.records(event="result")) == 600


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_gate_survives_threads_and_fork(project, gate):
    def calls(_=None):
        assert all(gate.run().call("kb.read", lambda: True) for _ in range(50))

    children = [multiprocessing.get_context("fork").Process(target=calls) for _ in range(3)]
    with ThreadPoolExecutor(4) as pool:
        threads = pool.map(calls, range(4))
        for child in children:
            child.start()
        list(threads)
    gate.close()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert len(project.records(event="result")) == 350
    project.run("verify")


def test_importing_the_gate_loads_nothing_heavy():
    code = "import sys; from shutgate import Gate; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert not loaded & {
        "asyncio",
        "click",
        "rich",
        "re2",
        "pydantic",
        "psycopg",
        "urllib.request",
        "httpx2",
        "logging",
    }


def test_a_gate_for_tools_alone_loads_nothing_of_model_calls(project, gate):
    code = "import sys; from shutgate import Gate; print(Gate().run().authorize('kb.read').outcome, *sys.modules)"
    options = {"cwd": project.folder, "env": project.environ(), "capture_output": True, "text": True, "check": True}
    outcome, *loaded = subprocess.run([sys.executable, "-c", code], **options).stdout.split()
    assert outcome == "allow"
    assert [name for name in loaded if name.startswith(("shutgate.llm", "shutgate.dispatch"))] == []


def test_names_may_be_string_enums(project, gate):
    names = StrEnum("Names", {"READ": "kb.read", "BOT": "bot"})
    assert gate.run(agent=names.BOT).authorize(names.READ).outcome == "allow"
    assert [(r["agent"], r["tool"]) for r in project.records(event="decision")] == [("bot", "kb.read")]
