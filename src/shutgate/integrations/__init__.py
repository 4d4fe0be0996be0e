"""Adapters that put a whole agent framework behind the gate. Each imports its framework; this package imports none."""

from shutgate.library.run import find_refusal

__all__ = ["find_refusal"]
