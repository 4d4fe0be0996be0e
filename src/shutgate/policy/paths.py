"""Where a path leads on this machine, and whether it reaches Shutgate's own files."""

import copy
import os
import pwd
import re
import stat
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, Self

from msgspec import Struct

from shutgate.policy.protected_files import fold, installation_paths, is_settings_path

WORKSPACE = "${workspace}"
MAX_PATH_LENGTH = 4096
MAX_PATH_DEPTH = 128
MAX_NAMES_PER_CALL = 20_000  # the names, in all of one call's paths together, that are looked up on disk
MAX_FILES_PER_CALL = 200_000  # the files that one call's folders may hold, where their contents matter
# These three are the only ASCII characters that another character normalizes to.
_HAS_OTHER_SPELLINGS = re.compile(r"[K;`]|[^\x00-\x7f]")


class PathProblem(Exception):
    """A path cannot pass. The message says why, and does not hold the path."""


def resolve(written: str, folder: str) -> str:
    """A path from the policy, as an absolute one."""
    return os.path.normpath(os.path.join(folder, os.path.expanduser(written)))


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


class OwnFiles:
    """Shutgate's own files, which no path condition passes: the policy, the lock, the store and secrets."""

    def __init__(self, paths: Iterable[str], searchable: Iterable[str] = ()) -> None:
        """A search of a folder may come upon the `searchable` ones, the policy and the lock, which hold no secret."""
        self._paths = sorted(paths)
        self.searchable = frozenset(searchable)
        self._known: tuple[list[tuple[int, int] | None], frozenset[str]] = [], frozenset()

    def locate(self) -> tuple[list[tuple[int, int] | None], frozenset[str]]:
        """The files' inodes, and every path that has led to one. Secrets are rotated by relinking, so these change."""
        inodes = [_inode(path) for path in self._paths]
        known_inodes, known_paths = self._known
        if inodes != known_inodes:
            paths = [*map(_entry, self._paths), *map(os.path.realpath, self._paths)]
            self._known = inodes, known_paths.union(map(fold, paths))
        return self._known


class ResolvedPath(Struct, frozen=True):
    """The readings of one path. Tools differ in which they act on, so a condition must hold for all of them."""

    written: str  # absolute, with `..` applied and no link followed
    targets: frozenset[str]  # with links followed, both before and after `..` is applied
    entries: frozenset[str]  # the same, except for a link at the very end, which a delete or a rename does not follow


class _CallState(Struct):
    """What is shared by the resolvers of one call, whatever their working folders."""

    names_left: int = MAX_NAMES_PER_CALL
    files_left: int = MAX_FILES_PER_CALL
    own_files: tuple[list[tuple[int, int] | None], frozenset[str]] | None = None
    spellings: dict[str, dict[str, list[str]]] = {}  # of a folder's names, by normal form


class PathResolver:
    """Looks up the paths of one call, within a limit on the work that they may cause."""

    def __init__(
        self, folder: str, own_files: OwnFiles, accepted: Mapping[str, str], workspace: str | None, cwd: str | None
    ) -> None:
        self.folder = folder  # the policy's
        self.workspace = workspace  # the project that the client was started in
        self.cwd = cwd  # where the tool's relative paths start, if that is known
        self._own_files = own_files
        self._accepted = accepted  # where folders of the policy must still lead
        self._roots: dict[str, tuple[str, str]] = {}
        self._resolved: dict[str, ResolvedPath] = {}
        self._state = _CallState()
        self.results: dict[object, Any] = {}  # what conditions have worked out from the disk for this call

    def moved_to(self, cwd: str | None) -> Self:
        """A resolver for the same call, and within the same limits, whose relative paths start elsewhere."""
        moved = copy.copy(self)
        moved.cwd = cwd
        return moved

    def project(self) -> str:
        """The real path of the workspace or, where there is none, of the policy's folder. Raises PathProblem."""
        return os.path.realpath(self.folder) if self.workspace is None else self.root(WORKSPACE)[1]

    def root(self, written: str) -> tuple[str, str]:
        """A folder from the policy as an absolute path, and where that leads now. Raises PathProblem."""
        if written not in self._roots:
            if written.startswith(WORKSPACE):
                absolute = os.path.normpath(self._checked_workspace() + written.removeprefix(WORKSPACE))
            else:
                absolute = resolve(written, self.folder)
            real = os.path.realpath(absolute)
            if written.startswith(WORKSPACE):
                # Nobody reviews the links of every checkout that one policy serves.
                unlinked = os.path.realpath(self._checked_workspace()) + written.removeprefix(WORKSPACE)
                if real != os.path.normpath(unlinked):
                    raise PathProblem(f"`{written}` is a link to another folder")
            if self._accepted.get(written, real) != real:
                raise PathProblem(f"`{written}` now leads to another folder, which waits for `shutgate accept`")
            self._roots[written] = absolute, real
        return self._roots[written]

    def resolve(self, path: str, relative_to: str | None = None) -> ResolvedPath:
        """Raises PathProblem. `relative_to` is a folder from the policy, used where `cwd` is not known."""
        if not path or "\x00" in path:
            raise PathProblem("it is not a path")
        if not os.path.isabs(path):
            path = os.path.join(self._base(path, relative_to), path)
        if len(path) > MAX_PATH_LENGTH or path.count(os.sep) > MAX_PATH_DEPTH:
            raise PathProblem(f"it has more than {MAX_PATH_LENGTH} characters or {MAX_PATH_DEPTH} names")
        if path not in self._resolved:
            self._resolved[path] = self._look_up(path)
        return self._resolved[path]

    def check_unprotected(self, path: ResolvedPath, writing: bool) -> None:
        """Raises PathProblem if the path reaches Shutgate's own files or, for a write, any protected settings."""
        inodes, own_paths = self._locate_own_files()
        readings = {path.written, *path.targets, *path.entries}
        for folded in map(fold, readings):
            if any(is_inside(folded, own) for own in own_paths):
                raise PathProblem("it is one of Shutgate's own files")
            if writing and any(is_inside(own, folded) for own in own_paths):
                raise PathProblem(
                    "it is a folder that holds Shutgate's own files, which a write could move or remove; "
                    "to name a repository itself, the policy needs `folder` in place of `under`"
                )
            if writing and any(is_inside(folded, each) or is_inside(each, folded) for each in installation_paths()):
                raise PathProblem("no write may touch Shutgate's installed code, or the Python that runs it")
        if writing and any(map(is_settings_path, readings)):
            raise PathProblem("no write may touch `.git`, a policy, or a client's MCP or hook settings")
        for target in path.targets:
            _check_target(target, inodes)

    def walk(self, folder: str) -> Iterator[os.DirEntry[str]]:
        """Everything below a folder, following no link. Raises PathProblem if it is too much or unreadable."""
        waiting = [folder]
        while waiting:
            entries = self.list_folder(waiting.pop())
            yield from entries
            waiting += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]

    def list_folder(self, folder: str) -> list[os.DirEntry[str]]:
        """Raises PathProblem if the folder is unreadable, or the call has looked at too many files."""
        try:
            with os.scandir(folder) as listing:
                entries = list(islice(listing, max(0, self._state.files_left) + 1))
        except OSError:
            raise PathProblem("a folder in it cannot be listed") from None
        self._state.files_left -= len(entries)
        if self._state.files_left < 0:
            raise PathProblem(f"it holds more than {MAX_FILES_PER_CALL:,} files, too many to check")
        return entries

    def unsearchable_own_paths(self) -> tuple[str, ...]:
        """Shutgate's own files and folders that no search may open, folded and each with a `/` at its end."""
        searchable = {fold(spell(path)) for path in self._own_files.searchable for spell in (_entry, os.path.realpath)}
        return tuple(path + os.sep for path in self._locate_own_files()[1] - searchable)

    def _base(self, path: str, relative_to: str | None) -> str:
        if path.startswith("~") or ":" in path.partition(os.sep)[0]:
            raise PathProblem("a tool may read it as a home folder or a URL; give the absolute path")
        if self.cwd is not None:
            return self.cwd
        if relative_to is None:
            raise PathProblem("it is relative, and where it starts is not known; give the absolute path")
        return self.root(relative_to)[0]

    def _look_up(self, path: str) -> ResolvedPath:
        self._state.names_left -= path.count(os.sep)
        if self._state.names_left < 0:
            raise PathProblem(f"the call's paths have more than {MAX_NAMES_PER_CALL:,} names in all")
        written = os.sep + os.path.normpath(path).lstrip(os.sep)
        if written.startswith(("/proc/", "/dev/fd/")):
            raise PathProblem("it leads somewhere else in the tool's process than in the gate's")
        # The kernel follows a link before `..`, and many servers apply `..` first.
        entries = frozenset(map(_entry, {path, written, self._as_spelt_on_disk(written)}))
        targets = frozenset(os.path.realpath(entry) if os.path.islink(entry) else entry for entry in entries)
        return ResolvedPath(written, targets, entries)

    def _as_spelt_on_disk(self, path: str) -> str:
        """Unicode spells some names in several ways. Given a missing one, some servers open the one that exists."""
        if not _HAS_OTHER_SPELLINGS.search(path) or os.path.lexists(path):
            return path
        found = os.sep
        for name in path.split(os.sep):
            if _HAS_OTHER_SPELLINGS.search(name) and not os.path.lexists(os.path.join(found, name)):
                name = self._name_on_disk(found, name)
            found = os.path.join(found, name)
        return found

    def _name_on_disk(self, folder: str, name: str) -> str:
        if not os.path.isdir(folder):
            return name
        if folder not in self._state.spellings:
            by_normal_form: dict[str, list[str]] = {}
            for entry in self.list_folder(folder):
                by_normal_form.setdefault(unicodedata.normalize("NFC", entry.name), []).append(entry.name)
            self._state.spellings[folder] = by_normal_form
        spellings = self._state.spellings[folder].get(unicodedata.normalize("NFC", name), [name])
        if len(spellings) > 1:
            raise PathProblem("several files have other Unicode spellings of its name")
        return spellings[0]

    def _checked_workspace(self) -> str:
        if self.workspace is None:
            raise PathProblem(f"`{WORKSPACE}` is not known for this caller")
        if any(is_inside(home, os.path.realpath(self.workspace)) for home in _home_folders()):
            raise PathProblem(f"the client was started in or above the home folder, which cannot be `{WORKSPACE}`")
        return self.workspace

    def _locate_own_files(self) -> tuple[list[tuple[int, int] | None], frozenset[str]]:
        if self._state.own_files is None:
            self._state.own_files = self._own_files.locate()
        return self._state.own_files


def _entry(path: str) -> str:
    """The path with every link followed, except one at its end."""
    folder, name = os.path.split(path)
    if name in ("", os.curdir, os.pardir):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(folder), name)


def _inode(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return found.st_dev, found.st_ino


def _check_target(target: str, own_inodes: list[tuple[int, int] | None]) -> None:
    try:
        found = os.lstat(target)
    except FileNotFoundError:
        return
    except OSError:  # a loop, a name that is too long, or a folder whose links the gate may not see
        raise PathProblem("the gate cannot tell where it leads") from None
    if stat.S_ISLNK(found.st_mode):
        raise PathProblem("the gate cannot tell where it leads")
    if (found.st_dev, found.st_ino) in own_inodes:  # a hard link
        raise PathProblem("it is one of Shutgate's own files")


def account_home() -> str:
    """The home folder by the system's own record, which a project cannot change."""
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return os.sep


def _home_folders() -> set[str]:
    return {os.path.realpath(os.path.expanduser("~")), os.path.realpath(account_home())}
