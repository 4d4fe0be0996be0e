"""Turns the folder and the glob patterns of a search into the paths that it could reach."""

import os
import re

from shutgate.builtin_tools.base import Splitter, UnreadableCall, text_argument, without
from shutgate.policy.values import Arguments

MAX_PATTERNS = 64
_MAX_PATTERN_LENGTH = 1024
_INNERMOST_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_OTHER_SYNTAX = re.compile(r"[{}\\]|[?*+@!]\(")  # a range, an escape, or an extended pattern such as `@(a|b)`


def folder_listing(args: Arguments, cwd: str | None) -> list[Arguments]:
    return [{**args, "path": text_argument(args, "path", ".")}]


def name_search(args: Arguments, cwd: str | None) -> list[Arguments]:
    """For a tool that lists the files below `path` which match the pattern `glob`."""
    folder = text_argument(args, "path", ".")
    paths = [os.path.join(folder, pattern) for pattern in expand_braces([text_argument(args, "glob")])]
    return [{**without(args, "glob"), "path": path} for path in paths]


def content_search(args: Arguments, cwd: str | None) -> list[Arguments]:
    """For a tool that gives `path` and the filter `glob` to ripgrep, where a filter opens ignored files too."""
    path = text_argument(args, "path", ".")
    written = text_argument(args, "glob", "")
    # Some clients pass the filter on whole, and some split it at spaces and commas first.
    filters = [part for each in expand_braces([written]) for part in (each, *re.split(r"[\s,]+", each))]
    opening = [each for each in dict.fromkeys(filters) if each and not each.startswith("!")]
    if len(opening) > MAX_PATTERNS:
        raise UnreadableCall(f"The search has more than {MAX_PATTERNS} glob patterns.")
    paths = [path]
    if not os.path.isfile(os.path.join(cwd or "", path)):
        names = list(dict.fromkeys(os.path.basename(each.rstrip("/")) for each in opening))
        # One filter may open an ignored folder, and another a file in it, so they are also judged together.
        together = ["{" + ",".join(names) + "}"] if len(names) > 1 else []
        paths += [os.path.join(path, "**", name) for name in (*names, *together)]
    return [{**without(args, "glob"), "path": each} for each in dict.fromkeys(paths)]


def in_each_path(search: Splitter) -> Splitter:
    """For a tool whose `path` may be a list."""

    def split(args: Arguments, cwd: str | None) -> list[Arguments]:
        paths = args.get("path")
        if type(paths) is not list:
            return search(args, cwd)
        if len(paths) > MAX_PATTERNS:
            raise UnreadableCall(f"The search has more than {MAX_PATTERNS} paths.")
        return [part for path in paths or ["."] for part in search({**args, "path": path}, cwd)]

    return split


def expand_braces(patterns: list[str]) -> list[str]:
    """Writes out each `{a,b}`. Raises UnreadableCall for syntax that glob libraries read in different ways."""
    waiting = list(patterns)
    expanded: list[str] = []
    while waiting:
        pattern = waiting.pop(0)
        if len(pattern) > _MAX_PATTERN_LENGTH or len(waiting) + len(expanded) >= MAX_PATTERNS:
            raise UnreadableCall(f"The search has a very long glob pattern, or more than {MAX_PATTERNS} of them.")
        braces = _INNERMOST_BRACES.search(pattern)
        if braces:
            waiting += [pattern[: braces.start()] + each + pattern[braces.end() :] for each in braces[1].split(",")]
        elif _OTHER_SYNTAX.search(pattern):
            raise UnreadableCall("A glob pattern may use only `*`, `**`, `?`, `[...]` and `{a,b}`.")
        else:
            expanded.append(pattern)
    return expanded
