"""Benchmarks that run Shutgate beside its peers. From the repository's root: `python -m bench --help`."""
