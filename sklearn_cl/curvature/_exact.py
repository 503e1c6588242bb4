"""The whole of H, and its leading directions."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from .._storage import record
from .._typing import Array
from ._base import Curvature, Parts, StoredCurvature, Vectors, column_squares, stretch_columns

# LAPACK's fastest driver asks for 2n² + 6n + 1 floats of workspace, counted in a 32-bit integer.
MAX_DIVIDE_AND_CONQUER_ORDER = 32_766
# torch has no product that knows its result is symmetric, so the upper half is summed in strips.
_STRIP = 160
# Above this order a full eigendecomposition costs more than subspace iteration.
_MAX_DIRECT_ORDER = 1500
# The usual settings of a randomised eigensolver: a few power steps on a somewhat wider subspace.
_POWER_STEPS = 3
_MIN_OVERSAMPLING = 10


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, ascending, and the eigenvectors as columns."""
    driver = "evd" if len(matrix) <= MAX_DIVIDE_AND_CONQUER_ORDER else "evr"
    return linalg.eigh(matrix, driver=driver)


@record("exact")
@dataclass(frozen=True, eq=False)
class Exact(StoredCurvature):
    """The whole of H in the smaller of two forms: matrixᵀ·matrix if ``is_factor``, else matrix."""

    matrix: Array
    is_factor: bool = True

    @classmethod
    def empty(cls, size: int, dtype: DTypeLike = np.float64) -> Self:
        return cls(np.empty((0, size), dtype))

    def dot(self, vectors: Vectors) -> Vectors:
        return (vectors @ self.matrix.T if self.is_factor else vectors) @ self.matrix

    def diagonal(self) -> Array:
        return column_squares(self.matrix) if self.is_factor else self.matrix.diagonal().copy()

    def gram(self) -> Array:
        """Return H as a p × p array, which the caller must not write to."""
        return self.matrix.T @ self.matrix if self.is_factor else self.matrix

    def parts(self) -> Parts:
        return Parts(factors=(self.matrix,)) if self.is_factor else Parts(grams=(self.matrix,))

    def plus(self, new: "Exact") -> Self:
        n_rows = len(self.matrix) + len(new.matrix)
        if self.is_factor and new.is_factor and n_rows < self.matrix.shape[1]:
            return replace(self, matrix=principal_rows(np.vstack([self.matrix, new.matrix])))
        return replace(self, matrix=self.gram() + new.gram(), is_factor=False)

    def rotated(self) -> Self:
        """Return the same H, with a factor that follows from H alone and not from single rows."""
        return replace(self, matrix=principal_rows(self.matrix)) if self.is_factor else self

    def scaled(self, factor: float) -> Self:
        return replace(self, matrix=self.matrix * (factor**0.5 if self.is_factor else factor))

    def padded(self, count: int) -> Self:
        if self.is_factor:
            return super().padded(count)
        return replace(self, matrix=np.pad(self.matrix, (0, count)))

    def with_zeros(self, places: Array) -> Self:
        matrix = np.insert(self.matrix, places, 0, axis=1)
        return replace(self, matrix=matrix if self.is_factor else np.insert(matrix, places, 0, 0))

    def stretched(self, factor: float, n_kept: int) -> Self:
        matrix = stretch_columns(self.matrix, factor, n_kept)
        if not self.is_factor:
            matrix[:-n_kept] *= factor
        return replace(self, matrix=matrix)


def principal_rows(rows: Array) -> Array:
    """Return Σ·Vᵀ of the SVD of wide ``rows``, largest first, without the null directions.

    This is a rotation of the rows, so rowsᵀ·rows is kept to rounding error however
    ill-conditioned the small eigenproblem is.
    """
    if not len(rows):
        return rows
    _, rotation = eigh(rows @ rows.T)
    rotated = np.ascontiguousarray(rotation.T[::-1]) @ rows
    norms = np.linalg.norm(rotated, axis=1)
    return rotated[norms > 8 * np.finfo(rows.dtype).eps * norms.max()]


class RowAccumulator:
    """Sums rowsᵀ·rows over blocks of rows, which may be numpy arrays or torch tensors.

    Rows are held until they outnumber the columns, and from then on only the p × p sum.
    """

    def __init__(self) -> None:
        self.n_rows = 0
        self._held: list[Any] = []
        self._gram: Any = None

    def add(self, rows: Any) -> None:
        self._held.append(rows)
        self.n_rows += len(rows)
        if self.n_rows < rows.shape[1]:
            return
        while self._held:
            block = self._held.pop()
            if self._gram is None:
                self._gram = block.T @ block
            elif isinstance(block, np.ndarray):  # numpy skips the mirrored half by itself
                self._gram += block.T @ block
            else:
                for start in range(0, block.shape[1], _STRIP):
                    strip = slice(start, start + _STRIP)
                    self._gram[strip, start:].addmm_(block[:, strip].T, block[:, start:])

    def result(self, to_numpy: Any = np.asarray) -> Exact:
        if self._gram is None:
            return Exact(np.vstack([to_numpy(block) for block in self._held]))
        gram = self._gram
        if not isinstance(gram, np.ndarray):
            gram = gram.triu() + gram.triu(1).T
        return Exact(to_numpy(gram), is_factor=False)


@record("lowrank")
@dataclass(frozen=True, eq=False)
class LowRank(StoredCurvature):
    """H = factorᵀ·factor + diag(cut): at most ``rank`` leading directions, and what was cut.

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

    def plus(self, new: Curvature) -> Self:
        old = Exact(self.factor)
        order = len(old.matrix) + len(new.matrix) if isinstance(new, Exact) else 0
        if isinstance(new, Exact) and min(order, len(self.cut)) <= _MAX_DIRECT_ORDER:
            total = old.plus(new)
            directions = total.matrix
            if not total.is_factor:
                values, vectors = eigh(total.matrix)
                directions = (vectors * np.sqrt(np.maximum(values, 0))).T[::-1]
            cut = column_squares(directions[self.rank :])
        else:
            directions = _leading_directions(old, new, self.rank)
            cut = old.diagonal() + new.diagonal() - column_squares(directions[: self.rank])
        cut = self.cut + np.maximum(cut, 0)
        return replace(self, factor=directions[: self.rank].copy(), cut=cut)

    def scaled(self, factor: float) -> Self:
        return replace(self, factor=self.factor * factor**0.5, cut=self.cut * factor)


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
