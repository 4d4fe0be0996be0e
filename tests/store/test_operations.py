"""What docs/operations.md and docs/guarantees.md say."""

import re
import subprocess
from contextlib import closing
from pathlib import Path

import apsw

from tests.rigs import postgres
from tests.rigs.project import Project

ROOT = Path(__file__).parents[2]
POLICY = "policy: {allowlist: [{quota.use: {limits: [{calls: 1, per: run}]}}]}"


def check_restored(project, copy):
    (project.folder / "checkpoint.json").write_text(project.run("checkpoint").stdout)
    with Project(project.folder, copy) as restored:
        gate = restored.gate()
        assert [gate.run(id=run).authorize("quota.use").reason for run in "ab"] == ["limit_exceeded", "policy_ok"]
        restored.run("verify", "--checkpoint", "checkpoint.json")


def test_sqlite_is_backed_up_while_in_use(project):
    project.gate(POLICY).run(id="a").authorize("quota.use")
    (project.folder / "copy").mkdir()
    with closing(apsw.Connection(f"{project.store}/shutgate.db")) as live:
        live.execute("VACUUM INTO ?", (str(project.folder / "copy/shutgate.db"),))
    check_restored(project, str(project.folder / "copy"))


def test_an_ordinary_role_can_run_the_store_and_dump_and_restore_it(project, cluster):
    cluster.sql("CREATE ROLE ordinary LOGIN PASSWORD 'p@ss/word'")
    first, second = (
        project.enter_context(cluster.database("OWNER ordinary")).replace(
            f"gate:{postgres.PASSWORD}", "ordinary:p%40ss%2Fword"
        )
        for _ in range(2)
    )
    project.store = first
    project.gate(POLICY).run(id="a").authorize("quota.use")
    dump = project.folder / "shutgate.dump"
    subprocess.run(
        [postgres.programs() / "pg_dump", "--format=custom", "--schema=shutgate", "--file", dump, first], check=True
    )
    subprocess.run([postgres.programs() / "pg_restore", "--no-owner", "--dbname", second, dump], check=True)
    check_restored(project, second)


def test_every_guarantee_names_tests_that_exist():
    sections = (ROOT / "docs/guarantees.md").read_text().split("\n## ")[1:]
    for section in sections:
        named = re.findall(r"`(\S+\.py)::(\w+)`", section)
        assert named and "**Limit" in section, section.splitlines()[0]
        for path, name in named:
            assert re.search(rf"^def {name}\(", (ROOT / "tests" / path).read_text(), re.MULTILINE), f"{path}::{name}"
    assert sections
