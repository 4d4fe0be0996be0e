import os

import click

from shutgate.audit.moving import DamagedLog, move, move_to_folder
from shutgate.audit.search import last_seq
from shutgate.cli.invocation import FINDING, Failure, Invocation, command
from shutgate.cli.output import emit, progress, say
from shutgate.store import POSTGRES_SCHEMES, Store
from shutgate.store.location import is_in_work_tree, leave_directions, named_store, place_out_of_tree, private_store_of


@command
@click.option(
    "--to",
    "url",
    envvar="SHUTGATE_MIGRATE_TO",
    metavar="URL",
    help="An empty PostgreSQL database. Or SHUTGATE_MIGRATE_TO.",
)
@click.option("--out-of-tree", is_flag=True, help="Move the policy's .shutgate to where git cannot destroy it.")
def migrate(invocation: Invocation, url: str | None, out_of_tree: bool) -> None:
    """Move a SQLite store, whole, to PostgreSQL or out of a git work tree.

    Gates that are running go on until the move is nearly done. From then on the old store can be read, but refuses
    every call: restart them, with SHUTGATE_STORE set to the URL if you gave one.
    """
    if bool(url) == out_of_tree:
        raise Failure("Give either --to URL or --out-of-tree.")
    old = invocation.store_location
    try:
        records, new = _to_postgres(invocation, url) if url else _out_of_tree(invocation)
    except DamagedLog as error:
        raise Failure(str(error), FINDING) from None
    if invocation.json:
        emit({"ok": True, "records": records, "from": os.path.abspath(old), "store": new})
        return
    say(f"Moved {records:,} records, with blocks, approvals, counters and balances, to {new}.", fg="green")
    then = "restart every gate with SHUTGATE_STORE set" if url else "delete that folder, and restart every gate"
    say(f"The copy verifies. {os.path.abspath(old)} now refuses calls, so {then}.")


def _to_postgres(invocation: Invocation, url: str) -> tuple[int, str]:
    """Returns the number of records, and the new store's location."""
    if not url.startswith(POSTGRES_SCHEMES):
        raise Failure("--to takes a URL that starts with postgresql://.")
    if invocation.store_location.startswith(POSTGRES_SCHEMES):
        raise Failure("The store is already on PostgreSQL. Name the SQLite store's folder with --store.")
    invocation.authorize("maintain")
    with (
        Store(invocation.store_location, create=False, moving=True) as source,
        Store(url, moving=True) as target,
        progress("Moving", last_seq(source)) as update,
    ):
        return move(source, target, update), target.location


def _out_of_tree(invocation: Invocation) -> tuple[int, str]:
    """Returns the number of records, and the new store's location."""
    if named_store(invocation.given_store):
        raise Failure("--out-of-tree moves only a policy's own store. Leave out --store, and unset SHUTGATE_STORE.")
    old = invocation.store_location
    if not is_in_work_tree(old):
        raise Failure(f"The store at {old} is outside git's work tree or on a volume, so it can stay where it is.")
    invocation.authorize("maintain")
    new = place_out_of_tree(invocation.policy_path, invocation.state_folder())
    if new is None:
        raise Failure("The git folder cannot be written. Move the store elsewhere, and name it with SHUTGATE_STORE.")
    private_store_of(invocation.policy_path).note(new)  # or an interrupted move could leave it as if of another clone
    with Store(old, create=False, moving=True) as source, progress("Moving", last_seq(source)) as update:
        records = move_to_folder(source, new, update)
    leave_directions(invocation.policy_path, new)
    return records, new
