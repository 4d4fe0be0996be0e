from typing import BinaryIO

import click

from shutgate.audit import verification
from shutgate.audit.search import last_seq
from shutgate.cli.invocation import FINDING, Failure, Invocation, command
from shutgate.cli.output import emit, progress, say


@command
@click.option("--checkpoint", type=click.File("rb"), metavar="FILE", help="What `shutgate checkpoint` once printed.")
def verify(invocation: Invocation, checkpoint: BinaryIO | None) -> int:
    """Prove that no record has been changed or removed."""
    try:
        pinned = verification.parse_checkpoint(checkpoint.read()) if checkpoint else None
    except ValueError as error:
        raise Failure(f"That is not a checkpoint: {error}. Make one with `shutgate checkpoint > FILE`.") from None
    with invocation.store() as store, progress("Verifying", last_seq(store)) as update:
        found = verification.verify(store, pinned, update)
    if invocation.json:
        emit({"ok": not found.faults, "records": found.records, "faults": found.faults, "store": store.location})
    elif found.faults:
        for fault in found.faults:
            say(fault, fg="red")
        say(f"The log in {store.location} is not whole. Keep a copy of it, and compare it with a backup.")
    else:
        say(f"All {found.records:,} records in {store.location} are intact.", fg="green")
        say(f"That includes the checkpoint of {pinned.time}." if pinned else "Only --checkpoint can show a cut tail.")
    return FINDING if found.faults else 0
