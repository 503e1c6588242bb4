"""The leading directions of H, plus the diagonal of what was cut."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from .._storage import record
from .._utils.typing import Array
from ._base import Curvature, Parts, StoredCurvature, Vectors, column_squares, pad_columns
from ._eigh import eigh
from ._exact import Exact, principal_rows

# Above this order a full eigendecomposition costs more than subspace iteration.
_MAX_DIRECT_ORDER = 1500
# The usual settings of a randomised eigensolver: a few power steps on a somewhat wider subspace.
_POWER_STEPS = 3
_MIN_OVERSAMPLING = 10


@record("lowrank")
@dataclass(frozen=True, eq=False)
class LowRank(StoredCurvature):
    """H = factorᵀ·factor + diag(cut), with at most ``rank`` rows in the factor.

    Its diagonal always equals that of the exact H.
    """

    rank: int
    factor: Array
    cut: Array

    @classmethod
    def empty(cls, size: int, rank: int, dtype: DTypeLike = np.float64) -> Self:
        return cls(rank, np.empty((0, size), dtype), np.zeros(size, dtype))

    def dot(self, vectors: Vectors) -> Vectors:
        return (vectors @ self.factor.T) @ self.factor + vectors * self.cut

    def diagonal(self) -> Array:
        return column_squares(self.factor) + self.cut

    def parts(self) -> Parts:
        return Parts(diagonal=self.cut, factors=(self.factor,))

    def missed_trace(self) -> float:
        """Return the part of the true H's trace that lies outside the factor's rows."""
        return float(self.cut.sum())

    def absorb(self, new: Curvature) -> Self:
        old = Exact(self.factor)
        if isinstance(new, Exact) and (
            min(len(self.factor) + len(new.matrix), len(self.cut)) <= _MAX_DIRECT_ORDER
        ):
            directions = _all_directions(old.absorb(new))
            cut = column_squares(directions[self.rank :])
        else:
            directions = _leading_directions(old, new, self.rank)
            cut = old.diagonal() + new.diagonal() - column_squares(directions[: self.rank])
        return replace(
            self, factor=directions[: self.rank].copy(), cut=self.cut + np.maximum(cut, 0)
        )

    def scaled(self, factor: float) -> Self:
        return replace(self, factor=self.factor * factor**0.5, cut=self.cut * factor)

    def padded(self, count: int) -> Self:
        return replace(
            self, factor=pad_columns(self.factor, count), cut=pad_columns(self.cut, count)
        )

    def with_zeros(self, places: Array) -> Self:
        return self.map_arrays(lambda array: np.insert(array, places, 0, axis=-1))


def _all_directions(total: Exact) -> Array:
    if total.is_factor:
        return total.matrix
    values, vectors = eigh(total.matrix)
    return (vectors * np.sqrt(np.maximum(values, 0))).T[::-1]


def _leading_directions(old: Exact, new: Curvature, rank: int) -> Array:
    """Nyström approximation of old + new on a subspace found by power iteration.

    It never exceeds the true matrix, so what it cuts is positive semi-definite.
    """
    size, dtype = old.matrix.shape[1], old.matrix.dtype
    width = min(size, rank + max(_MIN_OVERSAMPLING, rank // 4))
    # The start need only be generic. A fixed one keeps this penalty deterministic.
    image = np.random.default_rng(0).standard_normal((width, size), dtype=dtype)
    for _ in range(_POWER_STEPS + 1):
        basis = linalg.qr(image.T, mode="economic", overwrite_a=True)[0].T
        image = new.dot(basis)
        image += old.dot(basis)
    values, vectors = linalg.eigh(image @ basis.T)
    kept = values > width * np.finfo(dtype).eps * abs(values[-1])
    return principal_rows((vectors[:, kept] / np.sqrt(values[kept])).T @ image)
