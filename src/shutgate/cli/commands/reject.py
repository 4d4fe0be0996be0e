import click

from shutgate.cli.inbox import answer
from shutgate.cli.invocation import Invocation, command


@command
@click.argument("approval_id", metavar="ID")
@click.option("--note", help="Kept in the log with your answer.")
def reject(invocation: Invocation, approval_id: str, note: str | None) -> None:
    """Refuse a waiting call, and its repeats.

    If the policy has operators, set SHUTGATE_OPERATOR_TOKEN to your token.
    """
    answer(invocation, approval_id, False, note)
