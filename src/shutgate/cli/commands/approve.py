import click

from shutgate.cli.inbox import answer
from shutgate.cli.invocation import Invocation, command


@command
@click.argument("approval_id", metavar="ID")
@click.option("--note", help="Kept in the log with your answer.")
def approve(invocation: Invocation, approval_id: str, note: str | None) -> None:
    """Let a waiting call run once.

    If the policy has operators, set SHUTGATE_OPERATOR_TOKEN to your token.
    """
    answer(invocation, approval_id, True, note)
