"""A histogram of the sizes of residuals, from which intervals take their width."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._storage import record
from ..._utils.typing import Array

# Stored models hold counts in these bins, so they are part of the format.
_BINS_PER_DOUBLING = 8
# Sizes that lie this many bins below the largest share the lowest.
_MAX_BINS = 256


@record("residual_counts")
@dataclass(frozen=True, eq=False)
class ResidualCounts:
    """Bin i of a target holds the sizes up to 2^((top − i)/8), down to those of the next."""

    top: Array
    weights: Array
    """A row for each target."""
    n_rows: float

    @classmethod
    def of(cls, residuals: Array, weight: Array, n_rows: float) -> Self:
        sizes = np.maximum(np.abs(residuals.T), np.finfo(float).tiny)
        bins = np.ceil(_BINS_PER_DOUBLING * np.log2(sizes)).astype(int)
        return cls._counted(bins, np.broadcast_to(weight, bins.shape), n_rows)

    def scaled(self, factor: float) -> Self:
        return type(self)(self.top, factor * self.weights, factor * self.n_rows)

    def __add__(self, other: Self) -> Self:
        bins = np.hstack([each.top[:, None] - np.arange(_MAX_BINS) for each in (self, other)])
        weights = np.hstack([self.weights, other.weights])
        return self._counted(bins, weights, self.n_rows + other.n_rows)

    def quantile(self, coverage: float) -> Array:
        """Return for each target the size that this share of new residuals stays below."""
        # As in conformal prediction, a new row is one more among those counted.
        beyond = max(1 - coverage * (1 + 1 / self.n_rows), 0)
        shares = np.cumsum(self.weights, axis=1) / self.weights.sum(axis=1, keepdims=True)
        depths = [np.interp(beyond, np.r_[0, each], np.arange(_MAX_BINS + 1)) for each in shares]
        return 2 ** ((self.top - depths) / _BINS_PER_DOUBLING)

    @classmethod
    def _counted(cls, bins: Array, weights: Array, n_rows: float) -> Self:
        # Sizes that have decayed away must not hold the bins up where they were.
        counts = weights > 1e-9 * weights.sum(axis=1, keepdims=True)
        top = np.max(bins, axis=1, where=counts, initial=bins.min())
        depths = np.clip(top[:, None] - bins, 0, _MAX_BINS - 1)
        counted = [np.bincount(*each, _MAX_BINS) for each in zip(depths, weights, strict=True)]
        return cls(top, np.array(counted), n_rows)
