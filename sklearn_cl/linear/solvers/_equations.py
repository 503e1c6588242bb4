"""Ridge regression on all rows so far, written out from the sums."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._utils.typing import Array
from ...curvature import Parts
from ._inverse import Inverse, diagonal_of, few_rows, lower_gram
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
        hessian = problem.summed or problem.hessian
        cross = descent + hessian.dot(start)
        return cls(
            hessian.parts(),
            cross,
            float(squares + np.sum((descent + cross) * start)),
            problem.new.weight + problem.old_weight,
            max(n_independent - problem.fit_intercept, 1.0),
            n_rows - problem.fit_intercept,
        )

    @cached_property
    def rows(self) -> Any:
        """A matrix R with RᵀR = H, if there is one of few rows, and otherwise None."""
        return few_rows(self.parts)

    @cached_property
    def gram(self) -> Array:
        if not self.parts.factors and len(self.parts.grams) == 1:
            return self.parts.grams[0]
        rows = np.vstack(self.parts.factors)
        matrix = rows.T @ rows
        for gram in self.parts.grams:
            matrix += gram
        return matrix

    @cached_property
    def diagonal(self) -> Array:
        return diagonal_of(self.parts)

    def of_features(self, chosen: Array) -> Self:
        if chosen.all():
            return self
        factors = tuple(rows[:, chosen] for rows in self.parts.factors)
        grams = tuple(gram[np.ix_(chosen, chosen)] for gram in self.parts.grams)
        return replace(self, parts=Parts(0.0, factors, grams), cross=self.cross[:, chosen])

    def at_least_rounding(self, residual: float) -> float:
        return max(residual, _ROUNDING_SHARE * self.squares)

    def inverse(self, alphas: Array, *, is_needed_again: bool = False) -> Inverse:
        """``alphas`` are positive, one for each feature."""
        if self.rows is not None:
            return Inverse.of_rows(self.rows, alphas)
        is_kept = is_needed_again or "gram" in vars(self)
        matrix = self.gram.copy().T if is_kept else lower_gram(self.parts)
        return Inverse.of_lower_gram(matrix, alphas)
