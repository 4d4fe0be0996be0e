"""The stores: a decision on PostgreSQL beside a plain insert, several processes at once, and a long log.

The server is local and syncs every commit; a second, with fsync off, stands for a disk that takes no time. The plain
insert is one prepared statement through psycopg, of a row as long as a record. The long log has 1 million records, or
SHUTGATE_BENCH_RECORDS. Commands are timed from process start to exit.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter

from bench import environments, timing
from bench.report import Figures, Report
from bench.stores import history, workload
from bench.stores.workload import PLAIN
from tests.rigs import postgres
from tests.rigs.provider import Provider

CALLS = {"decision": "kb.read", "decision with a limit": "kb.limited", PLAIN: PLAIN}
PROCESSES = (1, 2, 4)
# Its own peak memory, which `getrusage` would confuse with that of the process that started it.
COMMAND = """
import atexit, contextlib, sys
from shutgate.cli import main
@atexit.register
def report():
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        sys.stderr.write(status.read())
main()
"""


def run(report: Report, quick: bool) -> None:
    if not postgres.programs():
        report.failure("PostgreSQL's server programs are not installed.")
        return
    records = int(os.environ.get("SHUTGATE_BENCH_RECORDS") or (50_000 if quick else 1_000_000))
    with ExitStack() as stack:
        folder = stack.enter_context(environments.scratch_folder())
        cluster = stack.enter_context(postgres.Cluster(fsync=True, parent="/var/tmp"))  # /tmp may be in memory
        report.version("PostgreSQL", cluster.sql("SHOW server_version")[0][0])
        policy = folder / "shutgate.yaml"
        policy.write_text(workload.POLICY % Provider(stack).url)
        url = stack.enter_context(cluster.database())
        cluster.sql(workload.PLAIN_TABLE, url)
        _measure_decisions(report, policy, "PostgreSQL", url, quick)
        with postgres.Cluster(fsync=False) as unsynced:
            unsynced.sql(workload.PLAIN_TABLE)
            _measure_decisions(report, policy, "PostgreSQL with fsync off", unsynced.url(), quick)
        _measure_processes(report, policy, url, seconds=0.4 if quick else 2.0)
        empty, long = ({"SQLite": str(folder / n), "PostgreSQL": stack.enter_context(cluster.database())} for n in "ab")
        history.fill(policy, long["SQLite"], records)
        _measure_long_log(report, policy, "SQLite", empty["SQLite"], long["SQLite"], records, quick)
        moved, _ = _command(policy, long["SQLite"], "migrate", "--to", long["PostgreSQL"])
        report.table(f"Moving {records:,} records to PostgreSQL", {"migrate": moved})
        cluster.sql("CHECKPOINT")  # or the copy's writing would be timed with the calls
        _measure_long_log(report, policy, "PostgreSQL", empty["PostgreSQL"], long["PostgreSQL"], records, quick)
        sqlite_bytes = sum(path.stat().st_size for path in Path(long["SQLite"]).iterdir())
        ((postgres_bytes,),) = cluster.sql("SELECT pg_database_size(current_database())", long["PostgreSQL"])
        report.note(f"Disk a record: SQLite {sqlite_bytes // records} B, PostgreSQL {postgres_bytes // records} B.")


def _compare(policy: Path, contenders: dict[str, tuple[str, str]], quick: bool) -> dict[str, Figures]:
    with ExitStack() as stack:
        operations = {name: workload.operation(stack, policy, *each) for name, each in contenders.items()}
        timers = {name: partial(workload.time, operation, 0.05) for name, operation in operations.items()}
        return {name: Figures.of(each) for name, each in timing.interleave(timers, rounds=5 if quick else 30).items()}


def _measure_decisions(report: Report, policy: Path, server: str, url: str, quick: bool) -> None:
    rows = _compare(policy, {name: (url, what) for name, what in CALLS.items()}, quick)
    report.table(f"One commit on {server}", rows)
    ratio = rows["decision"].median_seconds / rows[PLAIN].median_seconds
    report.target(f"run.authorize on {server}, time over a plain insert", ratio, 2, "at most")


def _measure_processes(report: Report, policy: Path, url: str, seconds: float) -> None:
    contenders = {
        "SQLite": (str(policy.with_name("shared")), "kb.read"),
        "PostgreSQL": (url, "kb.read"),
        f"PostgreSQL, {PLAIN}": (url, PLAIN),
    }
    for count in PROCESSES:
        rows = {name: _together(policy, *each, count, seconds) for name, each in contenders.items()}
        report.table(f"Decisions from {count} process{'es' * (count > 1)}", rows)


def _together(policy: Path, store: str, what: str, count: int, seconds: float) -> Figures:
    command = [sys.executable, "-m", workload.__name__, str(policy), store, what, str(seconds)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        workers = [stack.enter_context(subprocess.Popen(command, cwd=environments.ROOT, **pipes)) for _ in range(count)]
        for worker in workers:
            worker.stdout.readline()
        for worker in workers:
            worker.stdin.close()
        samples = [sample for worker in workers for sample in json.loads(worker.stdout.readline())]
    return Figures.of(samples, extra={"a second": len(samples) / seconds})


def _measure_long_log(
    report: Report, policy: Path, kind: str, empty: str, long: str, records: int, quick: bool
) -> None:
    title = f"{kind}, {records:,} records"
    calls = _compare(policy, {"decision, new store": (empty, "kb.read"), "decision": (long, "kb.read")}, quick)
    growth = calls["decision"].median_seconds / calls["decision, new store"].median_seconds
    report.target(f"{title}: a decision's time over a new store's", growth, 1.2, "at most")
    runs, rows = records // history.RECORDS_A_RUN, {}
    questions = {
        "log --run": (("log", "--run", history.run_id(runs // 2)), history.RECORDS_A_RUN),
        "exposure --run": (("exposure", "--run", history.run_id(runs // 2)), 2),
        "exposure --route": (("exposure", "--route", "chat"), 2 * runs),
    }
    _command(policy, long, "exposure", "--route", "chat")  # catches up with the calls just made, as a gate soon would
    for name, (words, expected) in questions.items():
        rows[name], output = _command(policy, long, *words, times=1 if quick else 3)
        found = len(output.splitlines()) if words[0] == "log" else int(re.findall(r'"sends":(\d+)', output)[0])
        if found != expected:
            report.failure(f"{title}: `{name}` found {found}, not {expected}.")
        report.target(f"{title}: {name}, time over one second", rows[name].median_seconds, 1, "at most")
    rows["verify, new store"], rows["verify"] = (_command(policy, store, "verify")[0] for store in (empty, long))
    report.table(title, calls | rows)
    if (small := rows["verify, new store"].memory_bytes) and (large := rows["verify"].memory_bytes):
        report.target(f"{title}: verify's memory over a new store's", large / small, 1.2, "at most")


def _command(policy: Path, store: str, *words: str, times: int = 1) -> tuple[Figures, str]:
    command = [sys.executable, "-c", COMMAND, *words, "--json", "--policy", str(policy), "--store", store]
    samples = []
    for _ in range(times):
        start = perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        samples.append(perf_counter() - start)
        if done.returncode:
            raise RuntimeError(f"`{words[0]}` failed: {done.stdout or done.stderr}")
    peak = re.search(r"VmHWM:\s*(\d+)", done.stderr)
    return Figures.of(samples, memory_bytes=int(peak[1]) * 1024 if peak else None), done.stdout
