"""Which files a search of a folder would open."""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct

from shutgate.git import find_work_tree, git, is_top_of_work_tree
from shutgate.policy.paths import PathProblem, PathResolver, account_home, is_inside

_IGNORE_FILES = (".gitignore", ".ignore", ".rgignore")
_REPOSITORY_FOLDERS = (".git", ".jj")  # the outer ignore files end beside one of these, for ripgrep 15
_MAX_IGNORE_FILE_BYTES = 2**20
# ripgrep stops at a line that is not UTF-8, and may keep a byte order mark. It has no `[[:alpha:]]`. It knows braces
# and drops white space at a line's end, which matters where the line starts with `!`. Its brackets have no escapes,
# and may match `/`. Only git lets the `**/` of `a**/b` stand for several folders.
_READ_OTHERWISE_BY_RIPGREP = re.compile(
    r"[\ufffd\ufeff]|^(?!#).*(\[:|\[[^][\n]*[\\/]|[^/!*\n]\*\*+/)|^!.*(\{|\[[!^]|[^\S\r\n]\r?$)", re.MULTILINE
)
_NAMES_A_PATH = re.compile(r"(?!#)(!?\*\*/)?+.*/.")  # a line of an ignore file, unless it holds one name at any depth
_ANY_PATTERN = re.compile(r"[^#]")
_GIT_TIMEOUT_SECONDS = 5
_SYSTEM_PATH = "/usr/local/bin:/opt/homebrew/bin:/usr/bin:/bin"
# The files that `init --hooks` writes. They are meant to be committed, and may not have been yet.
_HOOK_SETTINGS = re.compile(r"/\.(claude/settings|gemini/settings|codex/hooks|cursor/hooks|github/hooks/[^/]+)\.json$")


class Search(Struct, frozen=True, kw_only=True):
    """How a program walks a folder. Patterns are of one name, in lower case. The default opens every file."""

    skips_hidden: bool = False
    skips_ignored: bool = False  # it skips what git ignores
    follows_links: bool = False
    only: tuple[str, ...] = ()  # if there are any, it opens no file that matches none of them
    forced: tuple[str, ...] = ()  # it opens files and folders that match, though they are hidden or ignored
    types: tuple[str, ...] = ()  # it opens files that match, though they are hidden
    skipped_folders: frozenset[str] = frozenset()
    prefers_pipe: bool = False  # given no path, it reads from a pipe if there is one
    is_client_tool: bool = False  # hidden files that the repository shares with all who clone it do not count


def client_search(glob: str | None = None) -> Search:
    """The search of a coding agent's own tool. Clients differ on hidden files, so it is taken to open them."""
    patterns = name_patterns([glob] if glob else [])
    return Search(
        skips_ignored=True, only=patterns, forced=patterns, skipped_folders=frozenset({".git"}), is_client_tool=True
    )


def name_patterns(globs: Iterable[str]) -> tuple[str, ...]:
    """Patterns of one name that match at least what the globs do."""
    patterns: list[str] = []
    for glob in globs:
        name = glob.rstrip("/").rpartition("/")[2].lower()
        name = re.sub(r"\[[\w!^.-]+\]", "*", name)
        choices = re.fullmatch(r"([^{}]*)\{([^{}]*)\}([^{}]*)", name)
        names = [choices[1] + choice + choices[3] for choice in choices[2].split(",")] if choices else [name]
        # To ripgrep, a glob that starts with `#` is a comment, and `-g=!a` is `-g '!a'`.
        is_filter = not glob.startswith(("!", "#", "="))
        is_plain = is_filter and all(re.fullmatch(r"[\w.*?+@-]+", each, re.ASCII) for each in names)
        # A `?` may stand for one byte of a longer character.
        patterns += [each.replace("?", "*") for each in names] if is_plain else ["*"]
    return tuple(patterns)


class FolderSearch:
    """One search of one real folder. Where it cannot be told whether a file is opened, it counts as opened."""

    def __init__(self, folder: str, search: Search, paths: PathResolver) -> None:
        self._folder = folder
        self._search = search
        self._paths = paths
        work_tree = find_work_tree(folder) if search.skips_ignored else None
        self._work_tree = work_tree if work_tree and is_top_of_work_tree(Path(work_tree.top)) else None
        self._ignored = self._listed_by_git("--others", "--ignored", "--exclude-standard", "--directory")
        # An ignore file's `!name` makes ripgrep open a hidden name. Outside `.gitignore` it also overrules git.
        self._unhidden: set[str] = set()
        self._forced = set(search.forced)
        self._unignored: set[str] = set()  # the names of `!` lines that ripgrep may apply in the wrong folder
        self._unreliable_lines: set[tuple[str, int]] = set()  # by real path and number; ripgrep may not apply these

    def opened_files(self) -> Iterator[os.DirEntry[str]]:
        """The files, and the links that are followed. Raises PathProblem if there are too many."""
        self._read_outer_ignore_files()
        self._keep_reliably_ignored()
        waiting = [self._folder]
        while waiting:
            folder = waiting.pop()
            entries = self._paths.list_folder(folder)
            for entry in entries:
                if entry.name in _IGNORE_FILES:
                    self._read_ignore_file(entry.path)
                elif entry.name in _REPOSITORY_FOLDERS and folder != self._folder:
                    self._ignored = {path for path in self._ignored if not is_inside(path, folder)}
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if self._skips(entry, is_folder):
                    continue
                if is_folder:
                    waiting.append(entry.path)
                elif entry.is_symlink():
                    if self._search.follows_links:
                        yield entry
                elif not self._search.only or _matches_any(entry.name, self._search.only):
                    yield entry

    def is_shared(self, path: str) -> bool:
        """Whether a client's search may open this hidden file, because it is part of the repository."""
        if not self._search.is_client_tool:
            return False
        return path in self._listed_by_git("--cached") or _HOOK_SETTINGS.search(path) is not None

    def _skips(self, entry: os.DirEntry[str], is_folder: bool) -> bool:
        name = entry.name
        if self._forced and _matches_any(name, self._forced):
            return False
        if name in self._search.skipped_folders and (is_folder or self._search.is_client_tool):
            return True
        if entry.path in self._ignored and not _matches_any(name, self._unignored):
            return True
        if not (self._search.skips_hidden and name.startswith(".")):
            return False
        return not _matches_any(name, self._unhidden) and (is_folder or not _matches_any(name, self._search.types))

    def _listed_by_git(self, *options: str) -> set[str]:
        """The paths that `git ls-files` gives for the whole work tree. It is asked once for each call."""
        if self._work_tree is None:
            return set()
        top = self._work_tree.top
        key = (FolderSearch, top, options)
        if key not in self._paths.results:
            settings = self._ignore_settings(top) if "--ignored" in options else []
            names = os.fsdecode(ask_git(top, *settings, "ls-files", "-z", *options) or b"")
            listed = {os.path.join(top, name.rstrip("/")) for name in names.split("\0") if name}
            # Git also lists a folder that is not ignored itself, if all that it holds is. A search enters that folder.
            self._paths.results[key] = listed - {os.path.dirname(path) for path in listed}
        paths: set[str] = self._paths.results[key]
        return paths

    def _ignore_settings(self, top: str) -> list[str]:
        """The options with which git ignores no more than ripgrep does."""
        key = (FolderSearch, top)
        if key not in self._paths.results:
            self._paths.results[key] = ["-c", "core.ignoreCase=false"]
            # ripgrep does not read this setting from a repository, nor Gemini CLI's `git grep` from the user's file.
            if ask_git(top, "config", "--get", "core.excludesFile") is not None:
                self._paths.results[key] += ["-c", f"core.excludesFile={os.devnull}"]
        settings: list[str] = self._paths.results[key]
        return settings

    def _read_outer_ignore_files(self) -> None:
        """ripgrep 13 and 14 match the lines of an ignore file above the folder against a wrong path."""
        tree = self._work_tree
        unreliable = _NAMES_A_PATH if tree and tree.top != self._folder else None
        for folder in Path(self._folder).parents:
            for name in _IGNORE_FILES:
                is_gits = name == ".gitignore" and tree and folder.is_relative_to(tree.top)
                self._read_ignore_file(str(folder / name), unreliable if is_gits else None)
        self._read_ignore_file(os.path.join(account_home(), ".config/git/ignore"), _reaching_above(self._folder))
        if tree:
            # ripgrep does not find this file in a submodule, or wherever else `.git` names another folder outright.
            is_found = tree.is_linked or os.path.isdir(f"{tree.top}/.git")
            self._read_ignore_file(f"{tree.repository}/info/exclude", unreliable if is_found else _ANY_PATTERN)

    def _keep_reliably_ignored(self) -> None:
        """Leaves out what ripgrep may open though git ignores it, by the line that git gives for each path."""
        self._ignored = {path for path in self._ignored if is_inside(path, self._folder)}
        if self._work_tree is None or not self._ignored:
            return
        top = self._work_tree.top
        if top == self._folder and not self._unreliable_lines:
            return
        paths = b"".join(os.fsencode(path) + b"\0" for path in {self._folder, *self._ignored} - {top})
        command = [*self._ignore_settings(top), "check-ignore", "--no-index", "--verbose", "--stdin", "-z"]
        fields = os.fsdecode(ask_git(top, *command, input=paths) or b"").split("\0")
        lines = {
            path: (os.path.realpath(os.path.join(top, source)), int(number))
            for source, number, pattern, path in zip(*(fields[start::4] for start in range(4)), strict=False)
            if not pattern.startswith("!")
        }
        # ripgrep enters the folder that it is given, though that is ignored.
        if self._folder in lines or _is_in_inner_repository(self._folder, top):
            lines = {}
        self._ignored = {path for path, line in lines.items() if line not in self._unreliable_lines}

    def _read_ignore_file(self, path: str, unreliable: re.Pattern[str] | None = None) -> None:
        if not self._search.skips_ignored or not os.path.isfile(path):
            return
        try:
            with open(path, "rb") as file:
                content = file.read(_MAX_IGNORE_FILE_BYTES + 1)
        except OSError:
            raise PathProblem("an ignore file in it cannot be read") from None
        if len(content) > _MAX_IGNORE_FILE_BYTES:
            raise PathProblem("an ignore file in it is too large to check")
        text = content.decode(errors="replace")
        if _READ_OTHERWISE_BY_RIPGREP.search(text):
            self._ignored = set()
        lines = text.removeprefix("\ufeff").splitlines()
        patterns = name_patterns(line[1:].rstrip() for line in lines if line.startswith("!"))
        self._unhidden.update(patterns)
        if os.path.basename(path) in (".ignore", ".rgignore"):
            self._forced.update(patterns)
        for number, line in enumerate(map(str.rstrip, text.split("\n")), 1):
            if unreliable and unreliable.match(line):
                self._unreliable_lines.add((os.path.realpath(path), number))
                self._unignored.update(name_patterns([line[1:]] if line.startswith("!") else []))


def ask_git(folder: str, *words: str, input: bytes = b"") -> bytes | None:
    """Runs the system's git with none of this process's environment, which a project can set."""
    environ = {"PATH": _SYSTEM_PATH, "HOME": account_home()}
    return git(folder, *words, input=input, environ=environ, timeout_seconds=_GIT_TIMEOUT_SECONDS)


def _is_in_inner_repository(folder: str, top: str) -> bool:
    below_top = [each for each in (Path(folder), *Path(folder).parents) if Path(top) in each.parents]
    return any(os.path.lexists(each / name) for each in below_top for name in _REPOSITORY_FOLDERS)


def _reaching_above(folder: str) -> re.Pattern[str]:
    """The lines that may need more of a path than its part below the folder.

    ripgrep matches the user's own ignore file against a path as it was given, and not from the work tree's top.
    """
    names = "|".join(map(re.escape, Path(folder).parts[1:]))
    return re.compile(rf"(?!#|!?\*\*/).*/.|!?\*\*/({names}|[^/*?[\\]*[*?[\\][^/]*)/.")


def _matches_any(name: str, patterns: Iterable[str]) -> bool:
    lower = name.lower()
    return any(fnmatchcase(lower, pattern) for pattern in patterns)
