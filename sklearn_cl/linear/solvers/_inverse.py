"""(H + diag(α))⁻¹, held as a Cholesky factor."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from ..._utils.typing import Array
from ...curvature import Parts, column_squares
from .._tuned import MAX_DENSE_ORDER, ROWS_PER_COLUMN

# Without a ridge, this share of a feature's sum of squares stands in for one.
_LEAST_RIDGE = 1e-10
_BLOCK = 512


def few_rows(parts: Parts) -> Any:
    """Return a matrix R with RᵀR = H if it is quicker to work with than H, and otherwise None."""
    n_rows, width = sum(map(len, parts.factors)), _width(parts)
    is_few = n_rows < ROWS_PER_COLUMN * width or width > MAX_DENSE_ORDER
    return np.vstack(parts.factors) if is_few and not parts.grams else None


def diagonal_of(parts: Parts) -> Array:
    of_factors = map(column_squares, parts.factors)
    return np.maximum(np.sum([*of_factors, *map(np.diagonal, parts.grams)], axis=0), 0)


def lower_gram(parts: Parts) -> Array:
    """Return a matrix to overwrite, whose lower triangle is that of H."""
    matrix = parts.grams[0].copy() if parts.grams else np.zeros((_width(parts),) * 2)
    for gram in parts.grams[1:]:
        matrix += gram
    matrix = matrix.T
    for rows in filter(len, parts.factors):
        matrix = blas.dsyrk(1.0, rows.T, 1.0, matrix, lower=True, overwrite_c=True)
    return matrix


@dataclass(frozen=True, eq=False)
class Inverse:
    factor: Array
    """Its lower triangle is that of H + diag(α), or if there are ``rows`` of their kernel + I."""
    alphas: Array
    rows: Array | None = None
    """R over √α."""

    @classmethod
    def of(cls, parts: Parts, alphas: Array | float) -> Self:
        """This takes an α of 0 too."""
        diagonal = diagonal_of(parts)
        least = _LEAST_RIDGE * np.where(diagonal > 0, diagonal, diagonal.max() or 1)
        ridge = np.maximum(alphas + parts.diagonal, np.maximum(least, np.finfo(float).tiny ** 0.5))
        if (rows := few_rows(parts)) is not None:
            return cls.of_rows(rows, ridge)
        return cls.of_lower_gram(lower_gram(parts), ridge)

    @classmethod
    def of_rows(cls, rows: Array, alphas: Array) -> Self:
        rows = np.vstack([rows, np.zeros((1, len(alphas)))])
        rows /= np.sqrt(alphas)
        return cls(_cholesky(blas.dsyrk(1.0, rows.T, trans=True, lower=True), 1.0), alphas, rows)

    @classmethod
    def of_lower_gram(cls, matrix: Array, alphas: Array) -> Self:
        return cls(_cholesky(matrix, alphas), alphas)

    def times(self, vectors: Array) -> Array:
        if self.rows is None:
            return self._solve(vectors.T).T
        root = np.sqrt(self.alphas)
        return (vectors / root - self._solve(self.rows @ (vectors / root).T).T @ self.rows) / root

    def squared_lengths(self, vectors: Array) -> Array:
        """Return vᵀ·(H + diag(α))⁻¹·v for each row v."""
        if self.rows is None:
            return self._whitened_squares(vectors.T)
        scaled = vectors / np.sqrt(self.alphas)
        explained = self._whitened_squares(self.rows @ scaled.T)
        return np.maximum(np.einsum("ij,ij->i", scaled, scaled) - explained, 0)

    def settled_shares(self) -> Array:
        """Return the share by which the rows and not α settle each weight. It uses this up."""
        if self.rows is None:
            inverse, _ = lapack.dtrtri(self.factor, lower=True, overwrite_c=True)
            return np.clip(1 - self.alphas * np.einsum("ij,ij->j", inverse, inverse), 0, 1)
        whitened = blas.dtrsm(
            1.0, self.factor, self.rows.T, side=1, lower=1, trans_a=1, overwrite_b=1
        )
        return np.einsum("ij,ij->i", whitened, whitened)

    def times_few(self, vectors: Array) -> Array:
        """Return ``times(vectors)`` by numpy's products alone.

        scipy has threads of its own, and the two sets slow each other down between short calls.
        """
        if self.rows is None:
            return self._substituted(vectors)
        root = np.sqrt(self.alphas)
        return (vectors / root - self._substituted(vectors / root @ self.rows.T) @ self.rows) / root

    def _substituted(self, vectors: Array) -> Array:
        values, upper = vectors.copy(), self.factor.T
        for place, inverse in self._inverted_blocks:
            before = slice(place.start)
            values[:, place] = (
                values[:, place] - values[:, before] @ upper[before, place]
            ) @ inverse.T
        for place, inverse in reversed(self._inverted_blocks):
            after = slice(place.stop, None)
            values[:, place] = (
                values[:, place] - values[:, after] @ upper[place, after].T
            ) @ inverse
        return values

    @cached_property
    def _inverted_blocks(self) -> list[tuple[slice, Array]]:
        places = (slice(start, start + _BLOCK) for start in range(0, len(self.factor), _BLOCK))
        return [(p, np.tril(lapack.dtrtri(self.factor[p, p], lower=True)[0])) for p in places]

    def _solve(self, columns: Array) -> Array:
        return linalg.cho_solve((self.factor, True), columns, check_finite=False)

    def _whitened_squares(self, columns: Array) -> Array:
        whitened = linalg.solve_triangular(self.factor, columns, lower=True, check_finite=False)
        return np.einsum("ij,ij->j", whitened, whitened)


def _width(parts: Parts) -> int:
    return int((*parts.factors, *parts.grams)[0].shape[1])


def _cholesky(matrix: Array, ridge: Array | float) -> Array:
    matrix[np.diag_indices(len(matrix))] += ridge
    return linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
