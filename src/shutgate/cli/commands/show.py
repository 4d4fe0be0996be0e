import sys

import click

from shutgate.audit.verification import intact_policies
from shutgate.cli.invocation import FINDING, Failure, Invocation, command
from shutgate.cli.output import complain, emit, say


@command
@click.argument("digest")
@click.option("--lock", is_flag=True, help="Print its lock instead.")
def show(invocation: Invocation, digest: str, lock: bool) -> None:
    """Print the policy that a record was decided under.

    DIGEST is the record's `policy`, or the start of it.
    """
    with invocation.store() as store:
        found = intact_policies(store, digest.strip().lower())
    if not found:
        fix = "`shutgate log --json` gives each record's, and `shutgate verify` names one that was changed or removed."
        raise Failure(f"No policy {digest} is in {store.location}. {fix}", FINDING)
    if len(found) > 1:
        raise Failure(f"{len(found)} policies start with `{digest}`. Give more of the digest.")
    snapshot, source = found[0], found[0].source
    if invocation.json:
        texts = {"policy": source.policy.decode("utf-8-sig"), "lock": source.lock and source.lock.decode("utf-8-sig")}
        emit({"digest": snapshot.digest, "path": source.path, **texts, "variables": snapshot.variables})
        return
    data = source.lock if lock else source.policy
    if data is None:
        raise Failure("That policy had no lock.", FINDING)
    if sys.stdout.isatty():
        for line in data.decode("utf-8-sig").splitlines():
            say(line)
    else:
        sys.stdout.buffer.write(data)
    for name, value in snapshot.variables.items():
        complain(f"${{{name}}} was {value}")
