"""Limits and `after`: the part of a decision that depends on what has happened before."""

from shutgate.limits.brakes import Brakes
from shutgate.limits.claim import Claim, CounterRow, Counters, Reserved, amend, settle

__all__ = ["Brakes", "Claim", "CounterRow", "Counters", "Reserved", "amend", "settle"]
