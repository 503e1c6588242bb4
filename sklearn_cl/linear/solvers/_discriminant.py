"""Reading a ridge classifier's outputs as a linear discriminant.

The highest ridge output can hide a class that lies between others. The discriminant instead
measures the distance to each class's mean output, in units of the spread within the classes.
Both follow from the sums.
"""

import numpy as np
from scipy import linalg

from ..._utils.typing import Array
from ._equations import NormalEquations

# A class of a smaller share has no rows, but for rounding.
_NO_ROWS = 1e-10
_RANK_TOLERANCE = 1e-8


def independent_outputs(shares: Array) -> float:
    """Return the effective number of directions in which one-hot targets vary."""
    covariance = np.diag(shares) - np.outer(shares, shares)
    squares = np.sum(covariance**2)
    return float(np.trace(covariance) ** 2 / squares) if squares > _NO_ROWS**2 else 1.0


def discriminant(
    equations: NormalEquations, coef: Array, shares: Array
) -> tuple[Array, Array] | None:
    """Return a matrix and offsets that turn outputs coded ±1 into log odds, given two classes."""
    met = np.flatnonzero(shares > _NO_ROWS)
    if len(met) < 2:
        return None
    # The covariance of the targets with the outputs, both coded 0 and 1.
    fitted = equations.cross[met] @ coef[met].T / (4 * equations.weight)
    means = fitted / shares[met, None]
    within = fitted - means.T @ fitted
    turn = linalg.pinvh((within + within.T) / 2, rtol=_RANK_TOLERANCE) @ means.T
    of_met = np.log(shares[met]) - np.sum(means.T * turn, axis=0) / 2
    # Some class always scores at least its offset, so one without rows never wins.
    matrix, offsets = np.zeros((len(shares),) * 2), np.full(len(shares), of_met.min() - 1)
    matrix[np.ix_(met, met)] = turn / 2
    offsets[met] = of_met + (0.5 - shares[met]) @ turn
    return matrix, offsets
