"""Asks git about the repository that a policy is in."""

import os
from pathlib import Path
from typing import NamedTuple

# A repository's own settings must not start programs or add to the output.
_FLAGS = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "log.showSignature=false")


def git(
    folder: str, *words: str, input: bytes = b"", timeout_seconds: float = 60, environ: dict[str, str] | None = None
) -> bytes | None:
    """Runs git and returns its output, or None if it fails or is not installed."""
    import subprocess

    if environ is None:
        # Git sets these for its hooks, relative to a folder that may not be the policy's.
        environ = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    command = ["git", *_FLAGS, "-C", folder, *words]
    try:
        done = subprocess.run(command, input=input, capture_output=True, env=environ, timeout=timeout_seconds)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None


def top_level(folder: str) -> str | None:
    found = git(folder, "rev-parse", "--show-toplevel")
    return os.fsdecode(found.rstrip(b"\n")) if found else None


class WorkTree(NamedTuple):
    top: str
    repository: str  # the git folder that all the work trees of one clone share
    is_linked: bool  # it was made by `git worktree add`
    git_folder: str  # this work tree's own, which holds its index

    def in_main_tree(self, folder: Path) -> Path:
        """The same folder in the clone's main work tree. A bare repository has none, and stands for it."""
        repository = Path(self.repository)
        return (repository.parent if repository.name == ".git" else repository) / folder.relative_to(self.top)

    def has_lost_its_clone(self) -> bool:
        """Whether this is a linked work tree whose clone has been moved or deleted, or is outside the container."""
        return Path(self.git_folder).parent.name == "worktrees" and not os.path.exists(self.git_folder)


def find_work_tree(folder: str) -> WorkTree | None:
    """The work tree that a real folder is in, by the layout in gitrepository-layout(5).

    Git itself is not asked, because its answer depends on variables and settings, and it may not be installed.
    """
    for top in (Path(folder), *Path(folder).parents):
        git_folder = top / ".git"
        if os.path.lexists(git_folder):
            git_folder = top / (_first_line(git_folder).removeprefix("gitdir: ") or ".git")
            common = _first_line(git_folder / "commondir")
            return WorkTree(str(top), os.path.realpath(git_folder / common), bool(common), str(git_folder))
    return None


def find_usable_work_tree(folder: str) -> WorkTree | None:
    """As `find_work_tree`, but like git it passes over a `.git` that is no repository, such as an empty folder."""
    work_tree = find_work_tree(folder)
    while work_tree is not None and not is_top_of_work_tree(Path(work_tree.top)):
        above = os.path.dirname(work_tree.top)
        work_tree = find_work_tree(above) if above != work_tree.top else None
    return work_tree


def is_top_of_work_tree(folder: Path) -> bool:
    return os.path.lexists(folder / ".git/HEAD") or _first_line(folder / ".git").startswith("gitdir: ")


def work_trees_of_clone(work_tree: WorkTree) -> list[Path]:
    """The tops of a clone's main work tree, if it is known, and of those that `git worktree add` has made."""
    links = Path(work_tree.repository).glob("worktrees/*/gitdir")
    linked = [Path(os.path.normpath(link.parent / _first_line(link))).parent for link in links]
    main = _main_work_tree(work_tree)
    return [main, *linked] if main else linked


def _main_work_tree(work_tree: WorkTree) -> Path | None:
    repository = Path(work_tree.repository)
    if not work_tree.is_linked:
        return Path(work_tree.top)
    if repository.name == ".git":
        return repository.parent
    named = git(work_tree.repository, "config", "core.worktree")  # as in a submodule
    return Path(os.path.normpath(repository / os.fsdecode(named.rstrip(b"\n")))) if named else None


def tracks(folder: str, prefix: str) -> bool:
    """Whether git tracks a file in this folder whose name starts so. Git is run only if the index may list one."""
    real_folder = Path(os.path.realpath(folder))
    work_tree = find_usable_work_tree(str(real_folder))
    if work_tree is None or real_folder.is_relative_to(work_tree.repository) or not os.path.isdir(real_folder):
        return False
    return _index_may_hold(work_tree, prefix) and bool(git(folder, "ls-files", "--", f"{prefix}*"))


def _index_may_hold(work_tree: WorkTree, text: str) -> bool:
    """By gitformat-index(5), versions 2 and 3 spell each path out, though a split index keeps some in another file."""
    try:
        index = Path(work_tree.git_folder, "index").read_bytes()
        is_split = any(name.startswith("sharedindex.") for name in os.listdir(work_tree.git_folder))
    except OSError:
        return False
    return is_split or int.from_bytes(index[4:8], "big") not in (2, 3) or os.fsencode(text) in index


def _first_line(path: Path) -> str:
    """Empty unless the path is a file that can be read."""
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.readline(4096).replace(b"\0", b"").strip())
    except OSError:
        return ""


def keep_out_of_commits(pattern: str, folder: str) -> None:
    """Adds to this clone's own list of ignored files, if the folder is in a repository."""
    found = git(folder, "rev-parse", "--git-path", "info/exclude")
    if found:
        path = os.path.join(folder, os.fsdecode(found.rstrip(b"\n")))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a+b") as file:
            file.seek(0)
            if pattern.encode() not in file.read().splitlines():
                file.write(f"\n{pattern}\n".encode())
