from typing import Any

from shutgate import blocks
from shutgate.cli import targets
from shutgate.cli.invocation import FINDING, Failure, Invocation, command
from shutgate.cli.output import complain, emit, say
from shutgate.policy.patterns import matches
from shutgate.text import listing


@command
@targets.target_options
def unblock(invocation: Invocation, **target: Any) -> None:
    """Lift a block, named as it was set."""
    chosen = targets.chosen(**target)
    with invocation.desk() as desk:
        lifted = desk.unblock(chosen, targets.actor(desk))
        listed = desk.policy.rules.blocks_in_force(desk.store.now()) if desk.policy else ()
        others = [str(block.target) for block in blocks.active(desk.store)]
        notes = [f"Still blocked: {listing(others, 'and')}."] if others else []
        if chosen.kind == "tool" and any(matches(b.pattern, chosen.pattern) for b in listed):
            notes.append("The policy's `incident_blocklist` blocks it, and only an edit there lifts that.")
        if lifted is None:
            raise Failure(" ".join([f"There is no block on {chosen} in {desk.store.location}.", *notes]), FINDING)
        if invocation.json:
            emit({"ok": True, **targets.as_json(lifted), "store": desk.store.location})
        else:
            say(f"Lifted the block on {chosen}.", fg="green")
            say(f"Store: {desk.store.location}")
        for note in notes:
            complain(note)
