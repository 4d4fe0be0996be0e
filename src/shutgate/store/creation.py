"""Keeps a policy from getting a second store while a gate makes what it takes for the first."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from shutgate.git import WorkTree, find_usable_work_tree
from shutgate.policy.source import STORE_NAME
from shutgate.store.errors import StoreError
from shutgate.store.location import has_database, named_store, store_location


@contextmanager
def reserved_location(
    policy_path: str, given: str | os.PathLike[str] | None, state_folder: str | None
) -> Iterator[str]:
    """Yields the `store_location`. If there is no store yet, the clone's other gates wait until the block ends.

    The library and a hook make a new store in different places, so two that start together would each make one.
    """
    location = store_location(policy_path, given, state_folder)
    is_new = not named_store(given) and not has_database(location)
    work_tree = find_usable_work_tree(os.path.realpath(os.path.dirname(policy_path))) if is_new else None
    if work_tree is None:
        yield location
        return
    if work_tree.has_lost_its_clone() and not os.path.isdir(location):
        raise StoreError(
            f"The clone of the work tree {work_tree.top} cannot be found, and a new store would forget its blocks and "
            f"limits. Run `git worktree repair {work_tree.top}` in the clone, or name a store with SHUTGATE_STORE. "
            f"Or, to start with an empty one, create the folder {STORE_NAME} beside the policy."
        )
    with _locked(work_tree):
        yield store_location(policy_path, given, state_folder)


@contextmanager
def _locked(work_tree: WorkTree) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # The git folder may be closed to this account, or on a disk that has no such locks.
            folder = os.open(work_tree.repository, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # Closing would not unlock it after a fork.
        yield
