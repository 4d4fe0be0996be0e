"""Opens a policy's store, unless it is no longer the one that the policy had.

Git overwrites and removes ignored files without asking. So a branch can bring a store of its own, with approvals in it
and no blocks, and `git clean` can leave none. No checkout reaches the git folder, so a note there says which it was.
"""

import hashlib
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from shutgate.git import find_usable_work_tree, tracks
from shutgate.policy.source import STORE_NAME, state_folders
from shutgate.store.errors import StoreError
from shutgate.store.git_folder import is_on_volume, trusted_work_tree
from shutgate.store.location import has_database, leave_directions, named_store
from shutgate.store.sqlite import FILE_NAME
from shutgate.store.store import Store


def open_unless_replaced(
    location: str, policy_path: str, given: str | os.PathLike[str] | None, create: bool = True
) -> Store:
    """Raises StoreError if this policy has had another store. The first that it is seen with is noted.

    `location` is what `store_location` says of the same policy and `given` store.
    """
    is_named = bool(named_store(given))
    notes = _note_paths(location, policy_path, is_named)
    if notes:
        _refuse_if_tracked(location)
    elif not is_named:
        _refuse_if_noted_by_another_account(location, policy_path)
    note, noted = _first_note(notes)
    if note and not has_database(location):  # A new store would be in the way of one that is restored.
        raise _replaced(location, note, noted)
    with ExitStack() as on_failure:
        store = on_failure.enter_context(Store(location, create=create))
        identity = _digest(store.digest_key)  # unlike the store's id, this is in no checkpoint or export
        if note and not noted.startswith(identity):
            raise _replaced(location, note, noted)
        text = f"{identity} {store.location}"
        if notes and noted != text:
            _write_note(notes[-1], text)
        if create and not is_named:
            leave_directions(policy_path, location)
        on_failure.pop_all()
    return store


def _refuse_if_tracked(folder: str) -> None:
    """A file that a branch has brought may be read through the journal of the true store, and so pass for it."""
    if tracks(folder, FILE_NAME):
        raise StoreError(
            f"Git tracks the store at {folder}, so a branch may have brought it, and it cannot be trusted. "
            f"Remove it from the repository, or name a store outside the tree with SHUTGATE_STORE."
        )


def _refuse_if_noted_by_another_account(location: str, policy_path: str) -> None:
    """A git folder that is not trusted cannot choose the store, but a note in it still forbids making a second one."""
    folder = _in_real_folder(policy_path).parent
    work_tree = find_usable_work_tree(str(folder))
    if work_tree is None or has_database(location) or is_on_volume(folder / STORE_NAME):
        return
    note = Path(work_tree.repository, _note_name(work_tree.in_main_tree(folder)))
    if os.path.exists(note):
        raise StoreError(
            f"Another account has used a store for this policy, and a new one would forget its blocks and limits. "
            f"Name one store for both accounts with SHUTGATE_STORE. Or, if that store is gone, delete the file {note}."
        )


def _note_paths(location: str, policy_path: str, is_named: bool) -> list[Path]:
    """Where the note may be. It is written to the last, which is in the state folder if the git folder is read-only.

    There is no note for a policy in no work tree, nor for a store that is named outside it. A note's name comes from an
    absolute path, so it says nothing about a copy of the clone, such as the one in a container's image.
    """
    folder = _in_real_folder(policy_path).parent
    work_tree = trusted_work_tree(folder)
    if work_tree is None or "://" in location:
        return []
    store = _in_real_folder(location)
    if is_named and not store.is_relative_to(work_tree.top):
        return []
    note_folders = [work_tree.repository]
    if not os.access(work_tree.repository, os.W_OK):
        note_folders.append(os.path.join(os.path.abspath(state_folders()[-1]), "stores"))

    def paths(subject: Path) -> list[Path]:
        return [Path(each, _note_name(subject)) for each in note_folders]

    if is_named or (store.is_relative_to(work_tree.top) and is_on_volume(store)):
        return paths(store)
    # The work trees of a clone share a store and its note, unless this one has had a store of its own.
    if store == folder / STORE_NAME or any(map(os.path.exists, paths(folder))):
        return paths(folder)
    return paths(work_tree.in_main_tree(folder))


def _note_name(subject: Path) -> str:
    return f"shutgate-store-{_digest(os.fsencode(subject))}"


def _in_real_folder(path: str) -> Path:
    """The last part is not resolved, since a branch may have made it a link."""
    folder, name = os.path.split(os.path.abspath(path))
    return Path(os.path.realpath(folder), name)


def _first_note(paths: list[Path]) -> tuple[Path | None, str]:
    for path in paths:
        with suppress(OSError):
            text = os.fsdecode(path.read_bytes())
            if text:
                return path, text
    return None, ""


def _write_note(path: Path, text: str) -> None:
    unfinished = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    with suppress(OSError):  # A service with a read-only clone and no home must still start.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished.write_bytes(os.fsencode(text))
        unfinished.chmod(0o644)  # The gate must be able to read a note that an operator's account has written.
        unfinished.replace(path)


def _replaced(location: str, note: Path, noted: str) -> StoreError:
    _, _, folder = noted.partition(" ")
    if has_database(folder) and not has_database(location):
        return StoreError(
            f"The store of this policy is at {folder}, but nothing leads there any more. "
            f"Stop its gates, and move that folder to {location}."
        )
    return StoreError(
        f"The store at {folder} is missing, is closed to this account, or is not the one that this policy had, so its "
        f"blocks, limits and approvals cannot be trusted. A `git checkout` or `git clean` can do that to a store in "
        f"the tree. Restore it from a backup. Or, to start with an empty one, delete that folder and the file {note}."
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
