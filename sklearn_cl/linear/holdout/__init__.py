"""Bounded summaries of leave-one-out errors. They add up, and decay."""

from typing import Any

from ._noise import N_FEATURES, NoiseModel
from ._residuals import ResidualCounts
from ._temperature import TemperatureLosses

__all__ = ["N_FEATURES", "NoiseModel", "ResidualCounts", "TemperatureLosses", "added"]


def added(a: Any, b: Any) -> Any:
    """Add two summaries, of which either may be None."""
    return a + b if a and b else a or b
