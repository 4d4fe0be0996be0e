"""The command line: finds the suites, runs them and saves their results."""

import importlib
import logging
import pkgutil
import sys

import click

from bench import suites
from bench.environments import RESULTS
from bench.report import Report

SUITES = sorted(module.name for module in pkgutil.iter_modules(suites.__path__) if not module.name.startswith("_"))


@click.command(epilog=f"Suites: {', '.join(SUITES)}.")
@click.argument("names", metavar="[SUITE]...", nargs=-1, type=click.Choice(SUITES))
@click.option("--quick", is_flag=True, help="Take fewer samples: enough to try a change, too few to publish.")
def main(names: tuple[str, ...], quick: bool) -> None:
    """Run Shutgate beside its peers; all suites unless some are named.

    Exits with 1 if a suite broke or a target could not be measured. A missed target is only reported.
    """
    logging.getLogger("shutgate").addHandler(logging.NullHandler())  # the suites raise alerts on purpose
    report = Report(quick=quick)
    for name in names or SUITES:
        report.begin_suite(name)
        try:
            suite = importlib.import_module(f"{suites.__name__}.{name}")
            report.note((suite.__doc__ or "").strip())
            suite.run(report, quick)
        except Exception as error:  # One broken suite must not lose the others' figures.
            logging.getLogger("bench").exception("Suite %s broke", name)
            report.failure(f"{type(error).__name__}: {error}")
    report.print_targets()
    click.echo(f"Saved {report.save(RESULTS)}")
    sys.exit(0 if report.complete else 1)


if __name__ == "__main__":
    main()
