"""Where a policy's store is."""

import glob
import os
from contextlib import suppress
from pathlib import Path

from shutgate.git import find_usable_work_tree, work_trees_of_clone
from shutgate.policy.source import STORE_NAME
from shutgate.store.errors import StoreError
from shutgate.store.git_folder import follow_link, in_git_folder, is_on_volume, leave_link
from shutgate.store.private import PrivateStore
from shutgate.store.sqlite import FILE_NAME

_RELEASE_LINK = "current"  # what deployment tools call the link to the release in use


def named_store(given: str | os.PathLike[str] | None) -> str:
    """Empty if neither the caller nor the environment names a store."""
    return os.fspath(given or os.environ.get("SHUTGATE_STORE", ""))


def store_location(
    policy_path: str, given: str | os.PathLike[str] | None = None, state_folder: str | None = None
) -> str:
    """The store that is named, or else the policy's own.

    A new store is kept out of git's reach: in `state_folder` if that is given, or else in the clone's git folder.
    An existing `.shutgate` is used, even an empty one.

    A new store has none of an old one's blocks and counters, so a swapped link must never lead to one unnoticed.
    Raises StoreError where it would.
    """
    named = named_store(given)
    if named:
        return named if "://" in named else _named_folder(named)
    # These come first, so that a `.shutgate` which a branch brings cannot take their place.
    folders = _policy_folders(policy_path)
    for folder in folders:
        private = _existing_private(folder)
        if private:
            return private
    places = _places_beside(folders)
    for each in places:
        kept = _existing_in_git_folder(each)
        if kept:
            return kept

    real_folder = folders[-1]
    place = _chosen_place(places, real_folder)
    if os.path.isdir(place):
        return str(follow_link(place))
    outside = None if _has_release_link_outside_tree(real_folder) else place_out_of_tree(policy_path, state_folder)
    if outside:
        _refuse_if_in_another_work_tree(real_folder)
        place = Path(outside)
    _refuse_if_left_behind(_as_reached(policy_path), real_folder / STORE_NAME, place)
    return str(place)


def place_out_of_tree(policy_path: str, state_folder: str | None) -> str | None:
    """Where git cannot destroy the policy's store. None if it is to stay beside the policy."""
    if state_folder:
        return private_store_of(policy_path).place_in(state_folder)
    kept = in_git_folder(_places_beside(_policy_folders(policy_path))[0])
    return str(kept) if kept and os.access(kept.parent, os.W_OK) else None


def is_kept_out_of_tree(policy_path: str, location: str) -> bool:
    """Whether this is the policy's own store in the state folder or the git folder."""
    return location in (private_store_of(policy_path).find(), place_out_of_tree(policy_path, None))


def leave_directions(policy_path: str, location: str) -> None:
    """Leaves the note or the link that leads to a store which is kept out of the work tree."""
    private_store_of(policy_path).note(location)
    place = _places_beside(_policy_folders(policy_path))[0]
    if in_git_folder(place) == Path(location):
        leave_link(place, Path(location))


def private_store_of(policy_path: str) -> PrivateStore:
    """Of a policy that is reached through a link, it is that of the folder which is in a git work tree."""
    folders = _policy_folders(policy_path)
    return PrivateStore(next((each for each in folders if find_usable_work_tree(str(each))), folders[0]))


def has_database(folder: str | Path) -> bool:
    """A link to a database that is kept elsewhere does not count."""
    path = os.path.join(folder, FILE_NAME)
    return os.path.lexists(path) and not os.path.islink(path)


def is_in_work_tree(location: str) -> bool:
    """Whether this is a `.shutgate` that a checkout or `git clean` could destroy, and that is not on a volume."""
    place = Path(os.path.realpath(location))
    return place.name == STORE_NAME and find_usable_work_tree(str(place.parent)) is not None and not is_on_volume(place)


def _named_folder(named: str) -> str:
    store = Path(os.path.realpath(named))
    has_link = os.path.islink(store / FILE_NAME)
    if os.path.isdir(named) and not has_link:
        return named
    # A policy's `.shutgate` stands for its store, even if git has removed its link or moved its work tree.
    private = _existing_private(store.parent) if store.name == STORE_NAME else None
    kept = private or _existing_in_git_folder(store)
    if kept:
        return kept
    if has_link:
        return str(follow_link(store))
    _refuse_if_left_behind(_as_reached(named), store, store)
    return named


def _existing_private(folder: Path) -> str | None:
    """Raises StoreError if an earlier clone in this folder left it, and the present one came with a store."""
    private = PrivateStore(folder)
    found = private.find()
    if found and not private.is_noted(found):
        own = _existing_in_git_folder(folder / STORE_NAME) or _existing_in_a_work_tree(folder)
        if own:
            raise StoreError(
                f"This policy has a store at {own}, and an earlier clone in its folder left one at {found}. "
                f"A block in one would not hold in the other. Move away the one that is not to be used."
            )
    return found


def _existing_in_a_work_tree(real_folder: Path) -> Path | None:
    """A `.shutgate` that holds a store, in this folder of any of the clone's work trees."""
    work_tree = find_usable_work_tree(str(real_folder))
    if work_tree is None:
        return None
    within = real_folder.relative_to(work_tree.top) / STORE_NAME
    return next(filter(has_database, (top / within for top in work_trees_of_clone(work_tree))), None)


def _existing_in_git_folder(place: Path) -> str | None:
    kept = in_git_folder(place)
    return str(kept) if kept and os.path.isdir(kept) else None


def _policy_folders(policy_path: str) -> list[Path]:
    """The real folder that holds the policy's name, and then that of its real file, if it is a link to another."""
    path = os.path.abspath(policy_path)
    folder, real_folder = Path(os.path.realpath(os.path.dirname(path))), Path(os.path.realpath(path)).parent
    return [folder] if folder == real_folder else [folder, real_folder]


def _places_beside(folders: list[Path]) -> list[Path]:
    """Where the policy's `.shutgate` may be. The first is the place for a new one."""
    # A policy that is reached through a link shares the store that its real file already has.
    places = [folder / STORE_NAME for folder in folders]
    release_link = _release_link(folders[-1])
    return [_beside_release_link(release_link, folders[-1]), *places] if release_link else places


def _chosen_place(places: list[Path], real_folder: Path) -> Path:
    """The `.shutgate` that the policy has, or else the place for a new one."""
    shared = _in_main_work_tree(real_folder)
    if shared and not _release_link(real_folder):
        return _one_store_for_the_clone(shared, places)
    return next(filter(os.path.isdir, places), places[0])


def _has_release_link_outside_tree(real_folder: Path) -> bool:
    """Each release may be a clone of its own, so the store stays beside the link, where git does not reach it."""
    link, work_tree = _release_link(real_folder), find_usable_work_tree(str(real_folder))
    return link is not None and not (work_tree and link.is_relative_to(work_tree.top))


def _refuse_if_in_another_work_tree(real_folder: Path) -> None:
    """Raises StoreError if another work tree of the clone has a store, which a new one would put out of use."""
    other = _existing_in_a_work_tree(real_folder)
    if other:
        raise StoreError(
            f"Another work tree of this clone has a store, and a new one would forget its blocks and limits. "
            f"Run `shutgate migrate --out-of-tree` in {other.parent}, or move its {STORE_NAME} away."
        )


def _as_reached(path: str) -> Path:
    """The absolute path, with the links through which a shell entered the working folder. Only `PWD` has those."""
    absolute, entered = Path(os.path.abspath(path)), os.environ.get("PWD", "")
    with suppress(OSError):
        if os.path.isabs(entered) and os.path.samefile(entered, os.curdir) and absolute.is_relative_to(Path.cwd()):
            return entered / absolute.relative_to(Path.cwd())
    return absolute


def _in_main_work_tree(real_folder: Path) -> Path | None:
    """For a folder of a linked git work tree, the place of the store that all of the clone's work trees share."""
    work_tree = find_usable_work_tree(str(real_folder))
    if work_tree is None or not work_tree.is_linked:
        return None
    repository, subfolders = Path(work_tree.repository), real_folder.relative_to(work_tree.top).parts
    if repository.name == ".git":
        return repository.parent.joinpath(*subfolders, STORE_NAME)
    return repository / "-".join([STORE_NAME, *subfolders])  # a bare repository has no main work tree


def _one_store_for_the_clone(shared: Path, own_places: list[Path]) -> Path:
    own = next(filter(os.path.isdir, own_places), None)
    if own is None:
        return shared
    if os.path.isdir(shared) and not os.path.samefile(follow_link(own), follow_link(shared)):
        raise StoreError(
            f"This work tree has a store at {own}, and its clone has one at {shared}. A block in one would not hold "
            f"in the other. Move the first away, or name the one to use with SHUTGATE_STORE."
        )
    return own


def _refuse_if_left_behind(path: Path, store_in_release: Path, new_store: Path) -> None:
    """Raises StoreError if a link on the path seems to have led to another release, which has the store."""
    for link in (_release_link(store_in_release.parent), path, *path.parents):
        earlier = _store_of_another_release(link, store_in_release) if link else None
        if earlier:
            raise StoreError(
                f"The link {link} leads to a folder with no store, but there is one at {earlier}. A new store would "
                f"forget its blocks and limits. Move it to a folder that outlasts releases, and name that with "
                f"SHUTGATE_STORE. If it belongs to another project, create the folder {new_store}."
            )


def _release_link(real_folder: Path) -> Path | None:
    """A link named `current` that leads to this folder or one above it.

    The link is looked for on disk, because a process that was started in it sees only the real folder.
    """
    for parent in real_folder.parents:
        link = parent / _RELEASE_LINK
        if os.path.islink(link):
            release = Path(os.path.realpath(link))
            if real_folder.is_relative_to(release) and parent in release.parents:
                return link
    return None


def _beside_release_link(link: Path, real_folder: Path) -> Path:
    """Policies in different folders of one release have a store each, as they do without the link."""
    subfolders = real_folder.relative_to(os.path.realpath(link)).parts
    return link.parent / "-".join([STORE_NAME, *subfolders])


def _store_of_another_release(link: Path, store: Path) -> str | None:
    """A store in the same place under a folder beside the one that the link leads to."""
    if not os.path.islink(link):
        return None
    release = Path(os.path.realpath(link))
    if os.path.isfile(release):
        release = release.parent
    if not store.parent.is_relative_to(release):
        return None
    within = store.relative_to(release)
    pattern = os.path.join(glob.escape(str(release.parent)), "*", glob.escape(str(within)))
    stores = glob.glob(pattern)
    if store.name == STORE_NAME:
        folders = glob.glob(os.path.dirname(pattern))
        private = (PrivateStore(Path(folder).resolve()).find() for folder in folders)
        in_git = (_existing_in_git_folder(Path(folder).resolve() / STORE_NAME) for folder in folders)
        stores += filter(None, [*private, *in_git])
    return max(stores, default=None)
