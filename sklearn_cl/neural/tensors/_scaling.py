"""The units in which a net takes X and gives y."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._storage import record
from ..._utils.checks import check_no_overflow
from ..._utils.rows import block_slices, to_dense
from ..._utils.typing import Array, Table
from .._tuned import FAR_FROM_ZERO

# Rows come in random order, and this many fix the units well enough.
_SAMPLE_ROWS = 4096


@record("scaling")
@dataclass(frozen=True, eq=False)
class Scaling:
    """The map (values − shift) / unit."""

    shift: Array | float = 0.0
    unit: Array | float = 1.0
    is_provisional: bool = False
    """Whether all rows so far equal ``shift``. They are then zero in any unit."""

    @property
    def is_mild(self) -> bool:
        """Whether it is one multiplication, by a number that float32 holds with room to spare."""
        return not np.any(self.shift) and isinstance(self.unit, float) and 1e-9 < self.unit < 1e9

    def equals(self, other: Self) -> bool:
        return np.array_equal(self.shift, other.shift) and np.array_equal(self.unit, other.unit)

    def apply(self, values: Array) -> Array:
        return (values - self.shift) / self.unit

    def invert(self, values: Array) -> Array:
        return values * self.unit + self.shift

    @classmethod
    def of_targets(cls, y: Array, weight: Array) -> Self:
        """Standardise each target. One that does not vary is measured by its size."""
        mean, variance = weighted_moments(y, np.arange(len(y)), weight)
        unit = np.where(variance > 0, np.sqrt(variance), np.abs(mean))
        return cls(mean, np.where(unit > 0, unit, 1))

    @classmethod
    def of_inputs(cls, X: Table, rows: Array, weight: Array) -> tuple[Self, Array]:
        """Return a scaling with one unit for all columns, and the scaled rows' mean.

        A unit per column would blow up a column that only later tasks use. Only columns
        far from zero are shifted: zeros that stay zeros keep tasks out of each other's way.
        """
        mean, variance = weighted_moments(X, rows[:_SAMPLE_ROWS], weight[:_SAMPLE_ROWS])
        if not variance.any():
            return cls(mean, float(np.sqrt(np.mean(mean**2))) or 1.0, True), np.zeros_like(mean)
        is_far = np.abs(mean) > FAR_FROM_ZERO * np.sqrt(variance)
        shift = np.where(is_far, mean, 0)
        scaling = cls(shift, float(np.sqrt(np.mean(variance + (mean - shift) ** 2))) or 1.0)
        return scaling, scaling.apply(mean)

    def settled(self, X: Table, rows: Array, weight: Array) -> Self:
        """Fix a provisional unit, at the first rows that differ."""
        if not self.is_provisional:
            return self
        mean, variance = weighted_moments(X, rows[:_SAMPLE_ROWS], weight[:_SAMPLE_ROWS])
        unit = float(np.sqrt(np.mean(variance + (mean - self.shift) ** 2)))
        return type(self)(self.shift, unit) if unit else self


def weighted_moments(X: Table, rows: Array, weight: Array) -> tuple[Array, Array]:
    share = weight / weight.sum()
    origin = to_dense(X[rows[:1]], np.float64)[0]
    offset, squares = np.zeros((2, len(origin)))
    with np.errstate(over="ignore", invalid="ignore"):
        for block in block_slices(len(rows), len(origin)):
            values = to_dense(X[rows[block]], np.float64) - origin
            offset += share[block] @ values
            squares += share[block] @ values**2
    check_no_overflow(squares)
    return origin + offset, np.maximum(squares - offset**2, 0)
