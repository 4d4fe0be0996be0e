import json

import click

from shutgate.cli.invocation import Invocation, command
from shutgate.policy.grammar import json_schema


@command
def schema(invocation: Invocation) -> None:
    """Print the policy's JSON Schema, for editors."""
    click.echo(json.dumps(json_schema(), indent=2))
