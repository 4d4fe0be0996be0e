"""A private store: one that is kept in the state folder, where no checkout and no `git clean` can reach it.

Its name comes from the policy's folder in the clone's main work tree. A note in the git folder also says where it is,
so that it is found after the clone has been moved, and by a process that was not told of the state folder.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from shutgate.git import find_usable_work_tree
from shutgate.policy.source import state_folders


class PrivateStore:
    """The private store of the policies in one real folder. It may not exist yet."""

    def __init__(self, policy_folder: Path) -> None:
        self._policy_folder = main_folder = policy_folder
        self._note: Path | None = None
        work_tree = find_usable_work_tree(str(policy_folder))
        if work_tree:
            main_folder, subfolder = work_tree.in_main_tree(policy_folder), policy_folder.relative_to(work_tree.top)
            self._note = Path(work_tree.repository, f"shutgate-private-store-{_digest(subfolder)}")
        self._name = f"{main_folder.name[:40]}-{_digest(main_folder)}"

    def place_in(self, state_folder: str) -> str:
        return os.path.join(state_folder, "stores", self._name)

    def find(self) -> str | None:
        places = [*self._noted(), *(self.place_in(os.path.abspath(folder)) for folder in state_folders())]
        return next(filter(os.path.isdir, places), None)

    def note(self, place: str) -> None:
        """Notes the place of a store, if it is this private one.

        The note is added to, since a clone that is shared with a container has a store on each side.
        """
        if self._note and os.path.basename(place) == self._name and not self.is_noted(place):
            # In a repository that cannot be written, the store is still found by its name.
            with suppress(OSError), open(self._note, "ab") as file:
                file.write(os.fsencode(place) + b"\0")

    def is_noted(self, place: str) -> bool:
        return place in self._noted()

    def _noted(self) -> list[str]:
        if self._note is None:
            return []
        try:
            # Another account must not choose the store, as it could with a `.git` of its own in /tmp.
            if self._note.stat().st_uid not in (os.getuid(), self._policy_folder.stat().st_uid):
                return []
            return [os.fsdecode(place) for place in self._note.read_bytes().split(b"\0") if os.path.isabs(place)]
        except OSError:
            return []


def _digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
