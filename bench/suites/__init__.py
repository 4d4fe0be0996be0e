"""One module a suite, each with a docstring and `def run(report: Report, quick: bool) -> None`."""
