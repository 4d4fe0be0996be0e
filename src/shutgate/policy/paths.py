"""Whether a path is inside a folder, on this machine, without touching the gate's own files."""

import os
import stat
import unicodedata
from collections.abc import Iterable

MAX_PATH_LENGTH = 4096


def resolve(written: str, folder: str) -> str:
    """A path from the policy as an absolute one."""
    return os.path.normpath(os.path.join(folder, os.path.expanduser(written)))


def _inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _fold(path: str) -> str:
    """Some file systems, and some servers, take these spellings for one name."""
    return unicodedata.normalize("NFC", path).casefold()


class Ground:
    """The policy's folder, and the files that no `under` may reach: policy, lock, store and secrets."""

    def __init__(self, folder: str, protected: Iterable[str]) -> None:
        self.folder = folder
        self._files = sorted(protected)
        # Both the name and what it leads to, since replacing a link replaces the file.
        names = (os.path.join(os.path.realpath(os.path.dirname(p)), os.path.basename(p)) for p in self._files)
        self._protected = {_fold(path) for path in (*names, *map(os.path.realpath, self._files))}

    def roots(self, written: Iterable[str]) -> tuple[str, ...]:
        return tuple(os.path.realpath(resolve(folder, self.folder)) for folder in written)

    def contains(self, roots: tuple[str, ...], path: str, writing: bool) -> bool | None:
        """None when it cannot be told."""
        if len(path) > MAX_PATH_LENGTH or "\x00" in path or not os.path.isabs(path):
            return None
        tidy = os.path.normpath(path)
        if tidy.lstrip("/").startswith(("proc/", "dev/fd/")):
            return None  # leads somewhere else in the tool's process than in ours
        # The kernel follows a link before `..`, and many servers apply `..` first. Both readings must hold.
        for real in {os.path.realpath(spelling) for spelling in {path, tidy}}:
            if not any(_inside(real, root) for root in roots):
                return False
            if not self._harmless(real, writing and real not in roots):
                return None
        return True

    def _harmless(self, real: str, may_move: bool) -> bool:
        folded = _fold(real)
        if any(_inside(folded, own) or (may_move and _inside(own, folded)) for own in self._protected):
            return False
        try:
            found = os.lstat(real)
        except FileNotFoundError:
            return True
        except OSError:  # a loop, a path too long, or a folder whose links we may not see
            return False
        if stat.S_ISLNK(found.st_mode):
            return False
        hard_linked = stat.S_ISREG(found.st_mode) and found.st_nlink > 1
        return not (hard_linked and any(os.path.exists(own) and os.path.samefile(own, real) for own in self._files))
