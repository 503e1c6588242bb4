"""Ridge regression on all rows so far, written out from the sums."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from ..._utils.typing import Array
from ...curvature import Parts
from .._tuned import ROWS_PER_COLUMN
from ._problem import Problem

# Below this share of the targets' sum of squares, a residual is rounding error.
_ROUNDING_SHARE = 1e-9


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """(H + diag(α))·coefᵀ = crossᵀ, for centred features Z and targets Y."""

    parts: Parts
    """H = ZᵀZ."""
    cross: Array
    """YᵀZ."""
    squares: float
    """The trace of YᵀY."""
    weight: float
    freedom: float
    """The number of independent rows, less one for an intercept."""
    all_freedom: float
    """The same with every copy of a row counted."""

    @classmethod
    def of(
        cls, problem: Problem, squares: float, descent: Array, n_rows: float, n_independent: float
    ) -> Self:
        """``squares`` and ``descent`` are the RSS and minus half its gradient at the start.

        With the Hessian they give the RSS of any weights, as it is quadratic.
        """
        start = problem.start.coef
        cross = descent + problem.hessian.dot(start)
        return cls(
            problem.hessian.parts(),
            cross,
            float(squares + np.sum((descent + cross) * start)),
            problem.new.weight + problem.old_weight,
            max(n_independent - problem.fit_intercept, 1.0),
            n_rows - problem.fit_intercept,
        )

    @cached_property
    def rows(self) -> Any:
        """A matrix R with RᵀR = H, if there is one of few rows, and otherwise None."""
        n_rows = sum(map(len, self.parts.factors))
        is_few = not self.parts.grams and n_rows < ROWS_PER_COLUMN * self.cross.shape[1]
        return np.vstack(self.parts.factors) if is_few else None

    @cached_property
    def gram(self) -> Array:
        rows = np.vstack(self.parts.factors)
        matrix = rows.T @ rows
        for gram in self.parts.grams:
            matrix += gram
        return matrix

    @cached_property
    def diagonal(self) -> Array:
        of_factors = (np.einsum("ij,ij->j", rows, rows) for rows in self.parts.factors)
        return np.maximum(np.sum([*of_factors, *map(np.diagonal, self.parts.grams)], axis=0), 0)

    def of_features(self, chosen: Array) -> Self:
        if chosen.all():
            return self
        factors = tuple(rows[:, chosen] for rows in self.parts.factors)
        grams = tuple(gram[np.ix_(chosen, chosen)] for gram in self.parts.grams)
        return replace(self, parts=Parts(0.0, factors, grams), cross=self.cross[:, chosen])

    def at_least_rounding(self, residual: float) -> float:
        return max(residual, _ROUNDING_SHARE * self.squares)

    def solve(self, alphas: Array) -> Array:
        """Return the weights under a positive α for each feature."""
        return self._solve(alphas, with_shares=False)[0]

    def solve_with_shares(self, alphas: Array) -> tuple[Array, Array]:
        """Return also the share, from 0 to 1, by which the rows and not α settle each weight."""
        return self._solve(alphas, with_shares=True)

    def _solve(self, alphas: Array, *, with_shares: bool) -> tuple[Array, Any]:
        shares = None
        if self.rows is None:
            factor = _cholesky(self._lower_gram(with_shares), alphas)
            coef = linalg.cho_solve((factor, True), self.cross.T, check_finite=False).T
            if with_shares:
                inverse, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
                shares = np.clip(1 - alphas * np.einsum("ij,ij->j", inverse, inverse), 0, 1)
            return coef, shares
        root = np.sqrt(alphas)
        rows, cross = self.rows / root, self.cross / root
        factor = _cholesky(blas.dsyrk(1.0, rows.T, trans=True, lower=True), 1.0)
        dual = linalg.cho_solve((factor, True), rows @ cross.T, check_finite=False)
        coef = (cross - dual.T @ rows) / root
        if with_shares:
            whitened = blas.dtrsm(1.0, factor, rows.T, side=1, lower=1, trans_a=1, overwrite_b=1)
            shares = np.einsum("ij,ij->i", whitened, whitened)
        return coef, shares

    def _lower_gram(self, is_needed_again: bool) -> Array:
        """Return a matrix to overwrite, whose lower triangle is that of H."""
        if is_needed_again or "gram" in vars(self):
            return self.gram.copy().T
        grams = self.parts.grams
        matrix = grams[0].copy() if grams else np.zeros((self.cross.shape[1],) * 2)
        for gram in grams[1:]:
            matrix += gram
        rows = np.vstack(self.parts.factors)
        return blas.dsyrk(1.0, rows.T, 1.0, matrix.T, lower=True, overwrite_c=True)


def _cholesky(matrix: Array, ridge: Array | float) -> Array:
    matrix[np.diag_indices(len(matrix))] += ridge
    return linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
