"""Holding the weight of a column that has stopped varying, once decay has erased its past.

Without a ridge, nothing but rounding error would be left to settle that weight.
"""

from dataclasses import replace

import numpy as np

from ..._utils.typing import Array
from ...curvature import Diagonal
from ._problem import Problem

# The share of a column's greatest variance below which rounding error starts to show.
_ERASED = 1e-10
_ROUNDING = 64 * float(np.finfo(np.float64).eps)


def holding_stale_columns(
    problem: Problem, alpha: float, peaks: Array | None
) -> tuple[Problem, Array]:
    """Return the problem to solve, and the greatest variance that each column has had."""
    weight = problem.new.weight + problem.old_weight
    new = problem.new.scatter.diagonal()
    variance = (new + sum(curvature.diagonal() for curvature in problem.old)) / weight
    peaks = variance if peaks is None else np.maximum(peaks, variance)
    gap = np.abs(problem.new.mean - problem.old_mean * problem.fit_intercept)
    is_constant = (new == 0) & (gap <= _ERASED * peaks**0.5 + _ROUNDING * np.abs(problem.new.mean))
    is_stale = is_constant & (variance + alpha / weight < _ERASED * peaks)
    if is_stale.any():
        problem = replace(
            problem, old=(*problem.old, Diagonal(is_stale * peaks * weight)), summed=None
        )
    return problem, peaks
