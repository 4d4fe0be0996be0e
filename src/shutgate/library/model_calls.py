"""The part of a run that calls models."""

from shutgate.gate.context import RunContext
from shutgate.gate.keeper import Keeper


class ModelCalls:
    keeper: Keeper
    context: RunContext
