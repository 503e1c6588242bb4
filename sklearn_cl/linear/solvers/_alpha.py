"""Choosing α by generalised cross-validation, from the kept statistics alone."""

import numpy as np
from scipy import linalg

from ..._utils.typing import Array
from ...curvature import eigh
from ._problem import Problem
from ._solve import assemble

_STEPS_PER_DECADE = 10
_DECADES_OF_MARGIN = 3
_NOISE = 100 * float(np.finfo(np.float64).eps)


def choose_alpha(problem: Problem, squares: float, descent: Array, weight_squares: float) -> float:
    """Minimise n·RSS(α) / (n − df(α))² over all rows so far.

    ``squares`` and ``descent`` are those rows' RSS and minus half its gradient, at the
    start of the call. With the Hessian they give the RSS of any weights, as it is quadratic.
    n is the total weight, as weights are repeats, but never less than (Σw)²/Σw², so that
    weights scaled to sum to 1 still count as many rows.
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
    weight = problem.new.weight + problem.old_weight
    spare = max(weight, weight**2 / weight_squares) - freedom
    if spare[-1] <= 0:
        return float(alphas[-1, 0])
    return float(alphas[spare > 0][np.argmin(residual[spare > 0] / spare[spare > 0] ** 2), 0])


def _spectrum(problem: Problem) -> tuple[Array, Array]:
    """Return the Hessian's positive eigenvalues, ascending, and their eigenvectors as columns."""
    parts, width = problem.hessian.parts(), problem.start.coef.shape[1]
    if parts.grams or sum(map(len, parts.factors)) >= width:
        matrix = assemble(parts, width)
        root = np.sqrt(matrix.diagonal())
        if root[root > 0].min(initial=np.inf) > 1e-3 * root.max():
            values, vectors = eigh(matrix)
            kept = values > _NOISE * values[-1]
            return values[kept], vectors[:, kept]
        # Columns in large units would drown the others, but less so in a square root.
        root[root == 0] = 1
        values, vectors = eigh(matrix / root / root[:, None])
        kept = values > _NOISE * values[-1]
        rows = (vectors[:, kept] * np.sqrt(values[kept])).T * root
    else:
        rows = np.vstack(parts.factors)
    _, singular, directions = linalg.svd(rows, full_matrices=False)
    kept = singular > _NOISE * singular[0]
    return singular[kept][::-1] ** 2, directions[kept][::-1].T
