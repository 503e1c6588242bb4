"""Choosing α by generalised cross-validation, from the kept statistics alone."""

import numpy as np
from scipy import linalg

from .._typing import Array
from ._problem import Problem
from ._solvers import assemble

_STEPS_PER_DECADE = 10
_DECADES_OF_MARGIN = 3


def choose_alpha(problem: Problem, squares: float, descent: Array) -> float:
    """Minimise n·RSS(α) / (n − df(α))² over all rows so far, where n is their total weight.

    ``squares`` and ``descent`` are those rows' RSS and minus half its gradient, at the
    start of the call. With the Hessian they give the RSS of any weights, as it is quadratic.
    """
    values, vectors = _spectrum(problem)
    if not len(values):
        return 1.0  # no feature varies, so every α gives the same model
    start, descent = problem.start.coef @ vectors, descent @ vectors
    total = squares + np.sum((2 * descent + values * start) * start)  # the RSS at zero weights
    signal = np.sum((descent + values * start) ** 2, axis=0)

    # A fixed lattice, so that the choice does not depend on how the rows were cut into calls.
    low, high = np.log10(values[[0, -1]]) + np.array([-1, 1]) * _DECADES_OF_MARGIN
    steps = np.arange(np.floor(low * _STEPS_PER_DECADE), high * _STEPS_PER_DECADE)
    alphas = 10 ** (steps[:, None] / _STEPS_PER_DECADE)
    explained = signal / values
    # What no weights can fit. Below this share of the total, it is rounding error.
    unexplained = max(total - explained.sum(), 1e-9 * total)
    residual = unexplained + (alphas / (values + alphas)) ** 2 @ explained
    freedom = np.sum(values / (values + alphas), axis=1) + problem.fit_intercept
    spare = problem.new.weight + problem.old_weight - freedom
    if spare[-1] <= 0:
        return float(alphas[-1, 0])
    return float(alphas[spare > 0][np.argmin(residual[spare > 0] / spare[spare > 0] ** 2), 0])


def _spectrum(problem: Problem) -> tuple[Array, Array]:
    """Return the Hessian's positive eigenvalues, ascending, and their eigenvectors as columns."""
    parts, width = problem.hessian.parts(), problem.start.coef.shape[1]
    if parts.grams or sum(map(len, parts.factors)) >= width:
        values, vectors = linalg.eigh(assemble(parts, width), driver="evd")
    else:
        _, singular, rows = linalg.svd(np.vstack(parts.factors), full_matrices=False)
        values, vectors = singular[::-1] ** 2, rows[::-1].T
    kept = values > 100 * np.finfo(np.float64).eps * max(values[-1], 0)
    return values[kept], vectors[:, kept]
