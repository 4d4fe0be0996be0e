"""The `shutgate` command. Each module in `commands/` is one command, and is imported only when it is used."""

import os
from importlib import import_module

import click

from shutgate.text import did_you_mean

_COMMANDS = os.path.join(os.path.dirname(__file__), "commands")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name.removesuffix(".py") for name in os.listdir(_COMMANDS) if not name.startswith(("_", ".")))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        names = self.list_commands(ctx)
        if cmd_name not in names:
            ctx.fail(f"There is no command `{cmd_name}`. {did_you_mean(cmd_name, names)}".strip())
        command: click.Command = getattr(import_module(f"shutgate.cli.commands.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="shutgate")
def main() -> None:
    """A default-deny gateway for AI agents: every call is decided and recorded before it happens.

    Exit codes: 0 fine or allow, 1 a finding, 2 bad usage or invalid policy, 3 denied, 4 approval required.
    """
