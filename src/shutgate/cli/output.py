"""Printing. Whatever an agent or a file supplied is made visible before it reaches a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from shutgate.policy.values import json_line as json_line
from shutgate.text import visible

OUTCOME_COLOURS = {"allow": "green", "deny": "red", "approval_required": "yellow"}


def say(text: str = "", **style: Any) -> None:
    click.secho(visible(text), **style)


def complain(text: str) -> None:
    click.echo(visible(text), err=True)


def emit(value: Any) -> None:
    sys.stdout.write(json_line(value) + "\n")


def table(heads: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Aligned columns. Nothing is cut or wrapped, so that ids can be copied and lines searched."""
    lines = [[visible("-" if cell is None else str(cell)) for cell in row] for row in [heads, *rows]]
    widths = [max(len(line[column]) for line in lines) for column in range(len(heads))]
    for number, line in enumerate(lines):
        say(indent + "  ".join(map(str.ljust, line, widths)).rstrip(), dim=number == 0 or None)


@contextmanager
def progress(label: str, total: float | None) -> Iterator[Callable[..., None]]:
    """A bar on standard error, when that is a terminal. Yields `update(done, note="")`."""
    if not sys.stderr.isatty():
        yield lambda done, note="": None
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=visible(note))
