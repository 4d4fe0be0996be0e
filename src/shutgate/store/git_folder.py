"""Keeps a store in the clone's git folder, in place of a `.shutgate` that a checkout or `git clean` could destroy.

Unlike a home folder, the git folder is the same for every account, work tree and container that shares the clone.

The `.shutgate` then holds only a link to the database. The link leads to the store after the policy's folder has been
renamed, and it shows that there was a store after the git folder has been deleted.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from shutgate.git import WorkTree, find_usable_work_tree
from shutgate.policy.source import STORE_NAME
from shutgate.store.errors import StoreError
from shutgate.store.sqlite import FILE_NAME


def trusted_work_tree(folder: Path) -> WorkTree | None:
    """Another account must not choose the store, as it could with a `.git` of its own in /tmp."""
    work_tree = find_usable_work_tree(str(folder))
    with suppress(OSError):
        if work_tree and os.stat(work_tree.repository).st_uid in (os.getuid(), folder.stat().st_uid):
            return work_tree
    return None


def in_git_folder(place: Path) -> Path | None:
    """The folder that stands in for this `.shutgate`, which may not exist yet.

    None outside a work tree, and where someone has put the `.shutgate` elsewhere, with a volume or a link to a folder.
    """
    work_tree = trusted_work_tree(place.parent)
    if work_tree is None or is_on_volume(place) or (os.path.islink(place) and os.path.isdir(place)):
        return None
    within = place.relative_to(work_tree.top)
    if within == Path(STORE_NAME):
        return Path(work_tree.repository, "shutgate")
    return Path(work_tree.repository, f"shutgate-{hashlib.sha256(os.fsencode(within)).hexdigest()[:16]}")


def is_on_volume(place: Path) -> bool:
    """Whether the place is on a volume that is mounted inside a work tree. That outlasts a container's git folder."""
    work_tree = find_usable_work_tree(str(place.parent))
    if work_tree is None:
        return False
    nearest = next(each for each in (place, *place.parents) if os.path.lexists(each))
    return nearest.lstat().st_dev != os.stat(work_tree.top).st_dev


def leave_link(place: Path, store: Path) -> None:
    """Makes a `.shutgate` that links to the store's database, unless there is one or the tree cannot be written."""
    if os.path.lexists(place):
        return
    # It is made under another name, since a gate that found it empty would make a store in it.
    unfinished = place.with_name(f"{place.name}.{os.urandom(8).hex()}")
    try:
        unfinished.mkdir()
        (unfinished / ".gitignore").write_text("*\n")
        (unfinished / FILE_NAME).symlink_to(os.path.relpath(store / FILE_NAME, place))
        unfinished.rename(place)
    except OSError:
        import shutil

        shutil.rmtree(unfinished, ignore_errors=True)


def follow_link(place: Path) -> Path:
    """The folder that holds this place's database. Raises StoreError if it has only a link that is of no use."""
    link = place / FILE_NAME
    if not os.path.islink(link):
        return place
    store = Path(os.path.realpath(link)).parent
    if is_on_volume(place):
        raise StoreError(
            f"The volume at {place} holds only a link to a store at {store}, which is not on it. To start with an "
            f"empty store on the volume, delete {link}. Leave {STORE_NAME} out of a container's image."
        )
    if not os.path.exists(link):
        raise StoreError(
            f"The store of this policy was at {store}, and is missing. A new one would forget its blocks and limits. "
            f"Put it back, or name it with SHUTGATE_STORE. Or, to start with an empty one, delete the folder {place}."
        )
    return store
