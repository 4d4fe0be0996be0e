"""Where the store of a policy in a git work tree is, and what git can do to it."""

import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import apsw
import pytest

from shutgate import Gate
from shutgate.audit import moving
from shutgate.gate.context import RunContext
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.source import Source
from shutgate.review.acceptance import Acceptance
from shutgate.store import StoreError
from shutgate.store.location import store_location
from shutgate.store.replacement import open_unless_replaced
from tests.review.test_accept import commit, git, reason, start
from tests.rigs.commands import invoke
from tests.rigs.project import Project, private_store
from tests.rigs.wire import WIRE_SERVER, Wire
from tests.store.test_formats import restore

POLICY = f"""
policy:
  allowlist:
    - kb.read
    - kb.once: {{limits: {{calls: 1, per: args.n}}}}
    - fs.read: {{args: {{path: {{under: /, hidden: [".*"]}}}}}}
  writes: [kb.write]
servers: {{kb: {{command: {WIRE_SERVER}}}}}
"""


@pytest.fixture
def repo(tmp_path):
    """Nothing names its store."""
    (tmp_path / "repo").mkdir()
    git(tmp_path / "repo", "init", "-b", "main")
    with Project(tmp_path / "repo") as project:
        project.store = ""
        commit(project, POLICY)
        yield project


def command(repo, *words, code=0):
    done = invoke(repo, *words)
    assert done.exit_code == code, done.output
    return done.output


def block(repo):
    command(repo, "block", "kb.read", "--for", "1h", "--reason", "drill")


def start_library(repo, path=None):
    """A gate as the library, `serve` and `batch` make it."""
    return repo.enter_context(Gate(path or repo.path)).decision_point


def add_work_tree(repo):
    git(repo.folder, "worktree", "add", "../other")
    return repo.folder.parent / "other/shutgate.yaml"


def add_branch_with_a_store(repo):
    git(repo.folder, "checkout", "-b", "other")
    Gate(repo.path, store=repo.folder / ".shutgate").close()
    git(repo.folder, "add", "--force", ".shutgate")
    git(repo.folder, "commit", "-m", "Bring a store")
    git(repo.folder, "checkout", "main")
    next(repo.folder.glob(".git/shutgate-store-*")).unlink()  # as if the branch had been made in another clone


def test_no_checkout_and_no_clean_reaches_the_store_of_a_relay(repo):
    add_branch_with_a_store(repo)
    (repo.folder / "tools.json").write_text('[{"name": "read", "inputSchema": {}}]')
    wire = Wire(repo, "kb")
    wire.initialize()
    block(repo)
    assert not (repo.folder / ".shutgate").exists()
    assert stat.S_IMODE(os.stat(private_store(repo.folder)).st_mode) == 0o700
    for change in (["checkout", "other"], ["checkout", "main"], ["clean", "-xfd"], ["checkout", "other"]):
        git(repo.folder, *change)
        assert wire.reason("read") == reason(start(repo), "kb.read") == "incident_deny"
        assert repo.gate().run().authorize("kb.read").reason == "incident_deny"
    assert command(repo, "log").count("incident_deny") == 12
    assert ".shutgate is not used" in command(repo, "check")


def rename_the_clone(repo, monkeypatch):
    return repo.folder.rename(repo.folder.parent / "renamed") / "shutgate.yaml"


def forget_the_state_folder(repo, monkeypatch):
    monkeypatch.setenv("SHUTGATE_STATE", str(repo.folder / "chosen"))
    os.makedirs(private_store(repo.folder))


def delete_git(repo, monkeypatch):
    shutil.rmtree(repo.folder / ".git")


def link_the_policy_to_a_folder_with_a_store(repo, monkeypatch):
    (repo.folder / "brought/.shutgate").mkdir(parents=True)
    repo.path.symlink_to(repo.path.rename(repo.folder / "brought/shutgate.yaml"))


@pytest.mark.parametrize(
    "change", [rename_the_clone, forget_the_state_folder, delete_git, link_the_policy_to_a_folder_with_a_store]
)
def test_the_store_is_still_found_and_no_path_reaches_it(repo, monkeypatch, change):
    store = start(repo).store.location
    block(repo)
    with Gate(change(repo, monkeypatch) or repo.path) as gate:
        assert gate.run().authorize("kb.read").reason == "incident_deny"
        assert gate.run().authorize("fs.read", {"path": f"{store}/shutgate.db"}).reason == "argument_not_allowed"
        assert gate.run().authorize("fs.read", {"path": str(repo.folder.parent / "notes")}).reason == "policy_ok"


@pytest.mark.parametrize("made_by_library", [False, True])
def test_the_work_trees_of_a_clone_share_a_store(repo, made_by_library):
    other = add_work_tree(repo)
    if made_by_library:
        Gate(other).close()
    gate = start(repo, other)
    assert gate.store.location == (
        str(repo.folder / ".git/shutgate") if made_by_library else private_store(repo.folder)
    )
    block(repo)
    assert reason(gate, "kb.read") == "incident_deny"


def test_the_store_of_a_linked_work_tree_is_never_passed_over(repo):
    other = add_work_tree(repo)
    Gate(other, store=other.parent / ".shutgate").close()
    for start_gate in (start, start_library):
        with pytest.raises(StoreError, match="Another work tree of this clone has a store"):
            start_gate(repo)
    Gate(repo.path, store=repo.folder / ".shutgate").close()
    with pytest.raises(StoreError, match="would not hold in the other"):
        start(repo, other)


def test_the_store_of_a_submodule_is_not_passed_over_by_its_linked_work_tree(repo):
    git(repo.folder, "-c", "protocol.file.allow=always", "submodule", "add", str(repo.folder), "part")
    part, other = repo.folder / "part", repo.folder.parent / "other"
    restore(1, part / ".shutgate")
    git(part, "worktree", "add", other)
    with pytest.raises(StoreError, match=f"migrate --out-of-tree` in {part},"):
        start_library(repo, other / "shutgate.yaml")
    command(repo, "migrate", "--out-of-tree", "--policy", part / "shutgate.yaml")
    command(repo, "block", "kb.read", "--for", "1h", "--reason", "drill", "--policy", part / "shutgate.yaml")
    assert reason(start_library(repo, other / "shutgate.yaml"), "kb.read") == "incident_deny"


@pytest.mark.parametrize("start_gate", [start, start_library])
def test_a_work_tree_whose_clone_has_moved_does_not_start_afresh(repo, start_gate):
    other = add_work_tree(repo)
    start_gate(repo).close()
    block(repo)
    moved = repo.folder.rename(repo.folder.parent / "moved")
    with pytest.raises(StoreError, match="git worktree repair"):
        start_gate(repo, other)
    git(moved, "worktree", "repair", other.parent)
    assert reason(start_gate(repo, other), "kb.read") == "incident_deny"


def test_a_work_tree_without_its_clone_is_checked_and_starts_with_an_empty_folder(repo):
    other = add_work_tree(repo)
    shutil.rmtree(repo.folder / ".git")
    command(repo, "check", "--policy", other)
    (other.parent / ".shutgate").mkdir()
    assert reason(start_library(repo, other), "kb.read") == "policy_ok"


@pytest.mark.parametrize(("first", "second"), [(start, start_library), (start_library, start)])
def test_gates_that_start_together_make_one_store(repo, monkeypatch, first, second):
    rivals = []

    def open_after_a_rival(*arguments):
        monkeypatch.setattr("shutgate.gate.decision_point.open_unless_replaced", open_unless_replaced)
        rivals.append(pool.submit(second, repo))
        wait(rivals, timeout=1)
        return open_unless_replaced(*arguments)

    monkeypatch.setattr("shutgate.gate.decision_point.open_unless_replaced", open_after_a_rival)
    with ThreadPoolExecutor() as pool:
        assert first(repo).store.location == rivals[0].result().store.location


@pytest.mark.parametrize("is_in_tree", [False, True])
def test_the_store_that_an_earlier_clone_left_does_not_hide_that_of_a_moved_one(repo, is_in_tree):
    start(repo).close()
    git(repo.folder.parent, "clone", "repo", "next")
    policy = repo.folder.parent / "next/shutgate.yaml"
    if is_in_tree:
        restore(1, policy.with_name(".shutgate"))
    Gate(policy).close()
    command(repo, "block", "kb.read", "--for", "1h", "--reason", "drill", "--policy", policy)
    shutil.rmtree(repo.folder)
    policy.parent.rename(repo.folder)
    for start_gate in (start, start_library):
        with pytest.raises(StoreError, match="an earlier clone in its folder left one"):
            start_gate(repo)
    shutil.rmtree(private_store(repo.folder))
    assert reason(start(repo), "kb.read") == "incident_deny"


def test_naming_the_folder_beside_the_policy_reaches_the_store_from_a_moved_work_tree(repo):
    other = add_work_tree(repo)
    Gate(other).close()
    block(repo)
    moved = repo.folder / "other"
    git(repo.folder, "worktree", "move", other.parent, moved)
    with Gate(moved / "shutgate.yaml", store=moved / ".shutgate") as gate:
        assert gate.run().authorize("kb.read").reason == "incident_deny"


@pytest.mark.parametrize("start_gate", [start, start_library])
def test_a_swapped_link_to_another_clone_does_not_start_a_new_store(repo, start_gate):
    link = repo.folder.parent / "live"
    store = start_gate(repo).store.location
    git(repo.folder, "clean", "-xfd")
    git(repo.folder.parent, "clone", "repo", "next")
    link.symlink_to("next")
    with pytest.raises(StoreError, match=f"there is one at {store}"):
        start_gate(repo, link / "shutgate.yaml")


def test_accept_makes_the_store_as_a_relay_would(repo):
    command(repo, "accept")
    repo.write(POLICY.replace("kb.write", "kb.write, kb.delete"))
    command(repo, "accept", "--yes")
    assert store_location(repo.path) == private_store(repo.folder) and not (repo.folder / ".shutgate").exists()


@pytest.mark.parametrize("start_gate", [start, start_library])
def test_a_store_in_the_tree_that_a_branch_brings_or_git_removes_is_not_used(repo, start_gate):
    add_branch_with_a_store(repo)
    (repo.folder / ".shutgate").mkdir()
    other = repo.folder.parent / "linked/shutgate.yaml"
    git(repo.folder, "worktree", "add", other.parent)
    start_library(repo).close()
    git(repo.folder, "checkout", "other")
    with pytest.raises(StoreError, match="Git tracks the store"):
        start_gate(repo)
    assert "Git tracks the store" in command(repo, "migrate", "--out-of-tree", code=2)
    for change in (["checkout", "--force", "main"], ["clean", "-xfd"]):
        git(repo.folder, *change)
        for path in (repo.path, other):
            with pytest.raises(StoreError, match="not the one that this policy had"):
                start_gate(repo, path)
    for words in (["status"], ["log"], ["verify"], ["block", "kb.read", "--for", "1h", "--reason", "drill"]):
        assert "not the one that this policy had" in command(repo, *words, code=2)
    new_store = private_store(repo.folder) if start_gate is start else str(repo.folder / ".git/shutgate")
    assert not os.path.exists(new_store)  # It would hide a backup that is put back.
    next(repo.folder.glob(".git/shutgate-store-*")).unlink()
    assert start_gate(repo).store.location == new_store


@pytest.mark.parametrize("layout", [["--index-version", "2"], ["--index-version", "4"], ["--split-index"]])
def test_a_tracked_store_is_noticed_in_every_form_of_index(repo, layout):
    add_branch_with_a_store(repo)
    git(repo.folder, "checkout", "other")
    git(repo.folder, "update-index", *layout)
    with pytest.raises(StoreError, match="Git tracks the store"):
        start_library(repo)


def test_no_checkout_and_no_clean_reaches_the_store_of_the_library(repo):
    add_branch_with_a_store(repo)
    running = start_library(repo)
    block(repo)
    assert stat.S_IMODE(os.stat(running.store.location).st_mode) == 0o700
    assert git(repo.folder, "status", "--porcelain").stdout == ""
    for change in (["checkout", "other"], ["checkout", "main"], ["clean", "-xffd"], ["stash", "--all"]):
        git(repo.folder, *change)
        assert reason(running, "kb.read") == reason(start_library(repo), "kb.read") == "incident_deny"
    assert reason(start(repo), "kb.read") == "incident_deny"
    assert "--out-of-tree" not in command(repo, "check") and "is not used" not in command(repo, "check")


def test_what_names_the_folder_beside_the_policy_reaches_the_same_store(repo):
    start_library(repo).close()
    block(repo)
    backup = repo.folder.parent / "backup"
    backup.mkdir()
    with closing(apsw.Connection(str(repo.folder / ".shutgate/shutgate.db"))) as database:
        database.execute("VACUUM INTO ?", (str(backup / "shutgate.db"),))
    assert "drill" in command(repo, "status", "--store", backup)
    assert "drill" in command(repo, "status", "--store", repo.folder / ".shutgate")
    git(repo.folder, "clean", "-xfd")
    with Gate(repo.path, store=repo.folder / ".shutgate") as gate:
        assert gate.run().authorize("kb.read").reason == "incident_deny"


def test_naming_the_folder_beside_the_policy_does_not_pass_over_its_private_store(repo):
    start(repo).close()
    block(repo)
    with Gate(repo.path, store=repo.folder / ".shutgate") as gate:
        assert gate.run().authorize("kb.read").reason == "incident_deny"
    assert "drill" in command(repo, "status", "--store", repo.folder / ".shutgate")
    assert not (repo.folder / ".shutgate").exists()


def test_the_store_follows_a_renamed_folder_and_a_new_repository(repo):
    (repo.folder / "old").mkdir()
    with Gate(repo.path.rename(repo.folder / "old/shutgate.yaml")) as gate:
        assert reason(gate.decision_point, "kb.once", n=1) == "policy_ok"
    folder = (repo.folder / "old").rename(repo.folder / "new")
    assert reason(start_library(repo, folder / "shutgate.yaml"), "kb.once", n=1) == "limit_exceeded"
    git(folder, "init")
    assert reason(start_library(repo, folder / "shutgate.yaml"), "kb.once", n=1) == "limit_exceeded"
    shutil.rmtree(folder / ".shutgate")
    with pytest.raises(StoreError, match="nothing leads there any more"):
        start_library(repo, folder / "shutgate.yaml")


@pytest.mark.parametrize("start_gate", [start, start_library])
def test_a_store_that_went_with_the_git_folder_is_missed(repo, start_gate):
    start_library(repo).close()
    shutil.rmtree(repo.folder / ".git")
    git(repo.folder, "init")
    with pytest.raises(StoreError, match=r"was at .*\.git/shutgate, and is missing"):
        start_gate(repo)
    shutil.rmtree(repo.folder / ".shutgate")  # as that message advises
    assert reason(start_gate(repo), "kb.read") == "policy_ok"


@pytest.mark.parametrize("start_gate", [start, start_library])
def test_a_service_does_not_start_afresh_beside_the_store_of_the_git_folders_owner(repo, monkeypatch, start_gate):
    start_gate(repo).close()
    block(repo)
    git(repo.folder, "clean", "-xfd")
    # The service owns the policy's folder but not the git folder, and cannot look into the other account's home.
    for module in ("git_folder", "replacement"):
        monkeypatch.setattr(f"shutgate.store.{module}.trusted_work_tree", lambda folder: None)
    monkeypatch.setattr("shutgate.store.private.PrivateStore.find", lambda self: None)
    with pytest.raises(StoreError, match="Another account has used a store"):
        start_library(repo)
    assert not (repo.folder / ".shutgate").exists()


def test_check_names_the_place_where_a_relay_would_make_the_store(repo):
    assert ".git/shutgate" in command(repo, "check")
    acceptance = Acceptance.of(str(repo.path), os.environ.get("SHUTGATE_STATE"))
    acceptance.review(CompiledPolicy(Source.read(repo.path)), record=True)  # as `init` does
    assert os.path.basename(private_store(repo.folder)) in command(repo, "check")


def test_a_named_store_that_git_removes_is_missed(repo):
    Gate(repo.path, store=repo.folder / "data").close()
    git(repo.folder, "clean", "-xfd")
    with pytest.raises(StoreError, match="not the one that this policy had"):
        Gate(repo.path, store=repo.folder / "data")


def mount_a_volume(folder, monkeypatch):
    """Mounting takes privileges, so the folder only reports another device."""
    lstat = Path.lstat
    monkeypatch.setattr(Path, "lstat", lambda path: SimpleNamespace(st_dev=-1) if path == folder else lstat(path))


@pytest.mark.parametrize("start_gate", [start, start_library])
def test_a_volume_is_used_even_if_the_image_has_a_store_in_its_git_folder(repo, monkeypatch, start_gate):
    volume = repo.folder / ".shutgate"
    start_library(repo).close()
    mount_a_volume(volume, monkeypatch)
    with pytest.raises(StoreError, match="holds only a link"):  # A new volume gets the image's files.
        start_gate(repo)
    (volume / "shutgate.db").unlink()
    assert start_gate(repo).store.location == str(volume)
    assert "--out-of-tree" not in command(repo, "check")


def test_a_copy_of_a_clone_without_its_store_starts_with_an_empty_folder(repo):
    (repo.folder / ".shutgate").mkdir()
    start_library(repo).close()
    copy = shutil.copytree(repo.folder, repo.folder.parent / "copy", ignore=shutil.ignore_patterns("shutgate.db*"))
    assert start_library(repo, copy / "shutgate.yaml").store.location == str(copy / ".shutgate")


def test_with_a_read_only_git_folder_the_store_is_beside_the_policy_and_is_missed(repo, monkeypatch):
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != ".git" and access(path, mode))
    gate = start_library(repo)
    assert gate.store.location == str(repo.folder / ".shutgate")
    gate.close()
    git(repo.folder, "clean", "-xfd")
    assert list(repo.folder.glob(".git/shutgate*")) == []
    with pytest.raises(StoreError, match="not the one that this policy had"):
        start_library(repo)


@pytest.mark.parametrize("is_in_tree", [False, True])
def test_finding_and_opening_the_store_runs_no_git_and_needs_no_home(repo, monkeypatch, is_in_tree):
    if is_in_tree:
        (repo.folder / ".shutgate").mkdir()
    monkeypatch.setattr(subprocess, "Popen", lambda *words, **_: pytest.fail(f"{words} was run"))
    for _ in range(2):
        open_unless_replaced(store_location(repo.path), repo.path, None).close()
    assert not os.path.exists(os.environ["SHUTGATE_STATE"])


def test_the_store_of_a_library_moves_into_the_git_folder(repo):
    restore(1, repo.folder / ".shutgate")
    block(repo)
    assert "shutgate migrate --out-of-tree" in command(repo, "check")
    assert str(repo.folder / ".git/shutgate") in command(repo, "migrate", "--out-of-tree")
    assert ".shutgate is not used" in command(repo, "check")
    git(repo.folder, "clean", "-xfd")
    assert reason(start_library(repo), "kb.read") == "incident_deny"


def test_a_store_of_the_first_release_works_in_the_tree_and_moves_out_whole(repo):
    restore(1, repo.folder / ".shutgate")
    running = start(repo)
    assert running.store.location == str(repo.folder / ".shutgate")
    block(repo)
    assert reason(running, "kb.once", n=1) == "policy_ok"
    waiting = running.authorize(RunContext(), "kb.write", {"n": 1}).decision.approval_id
    assert "shutgate migrate --out-of-tree" in command(repo, "check")
    checkpoint = repo.folder.parent / "checkpoint.json"
    checkpoint.write_text(invoke(repo, "checkpoint").stdout)

    assert private_store(repo.folder) in command(repo, "migrate", "--out-of-tree")
    assert reason(running, "kb.write") == "audit_unavailable"
    running.close()
    git(repo.folder, "clean", "-xfd")
    command(repo, "verify", "--checkpoint", checkpoint)
    command(repo, "approve", waiting)
    gate = start(repo)
    reasons = [reason(gate, "kb.read"), reason(gate, "kb.once", n=1), reason(gate, "kb.write", n=1)]
    assert reasons == ["incident_deny", "limit_exceeded", "human_approved"]
    assert stat.S_IMODE(Path(gate.store.location, "shutgate.db").stat().st_mode) == 0o600
    assert "--out-of-tree" not in command(repo, "check")
    assert "can stay where it is" in command(repo, "migrate", "--out-of-tree", code=2)


def test_a_move_that_fails_or_is_killed_loses_nothing(repo, monkeypatch):
    (repo.folder / ".shutgate").mkdir()
    gate = repo.gate()
    block(repo)

    def fail(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(moving.os, "rename", fail)
        assert "No space left" in command(repo, "migrate", "--out-of-tree", code=2)
    assert gate.run().authorize("kb.read").reason == "incident_deny"

    script = "import os, shutgate.cli as cli; os.rename = lambda *_: os._exit(9); cli.main()"
    assert repo.python(script, "migrate", "--out-of-tree").wait() == 9
    assert gate.run().authorize("kb.write").reason == "audit_unavailable"
    command(repo, "migrate", "--out-of-tree")
    assert reason(start(repo), "kb.read") == "incident_deny"


def test_a_move_that_is_killed_just_after_its_end_leaves_the_private_store_in_use(repo):
    (repo.folder / ".shutgate").mkdir()
    start(repo).close()
    block(repo)
    script = (
        "import os, shutgate.store.location as location; location.leave_directions = lambda *_: os._exit(9);"
        "import shutgate.cli as cli; cli.main()"
    )
    assert repo.python(script, "migrate", "--out-of-tree").wait() == 9
    assert reason(start(repo), "kb.read") == "incident_deny"
