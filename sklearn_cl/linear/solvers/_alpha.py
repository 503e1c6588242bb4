"""Choosing α from the kept sums alone: by cross-validation, within bounds set by the evidence.

Generalised cross-validation (GCV) aims at the error on new rows, but is fooled by a fit that
passes through repeated or outlying rows. The *evidence* is not. It is the probability of the
targets if the weights are Gaussian, with the noise's variance over α.
"""

import numpy as np
from scipy import linalg

from ..._utils.typing import Array
from ...curvature import eigh
from .._tuned import DECADES_FROM_EVIDENCE
from ._equations import NormalEquations

_STEPS_PER_DECADE = 10
# How far the search reaches below the smallest eigenvalue, and above the largest.
_DECADES_BELOW, _DECADES_ABOVE = 6, 3
_NOISE = 100 * float(np.finfo(np.float64).eps)
# Columns whose spreads differ by more than this are decomposed in the slower, safer way.
_UNEVEN_UNITS = 1e3
# A variance this far below the largest has decayed away.
_VANISHED = 1e-100


def choose_alpha(equations: NormalEquations) -> float:
    """The evidence is greatest where (m − 1)·log(U + Σ eᵢ·α/(λᵢ + α)) + Σ log(1 + λᵢ/α) is least.

    λᵢ are the eigenvalues of the rows' scatter, eᵢ is the sum of squares that each direction can
    explain, U is what none can, and m is the number of independent rows. GCV is RSS / (n − df)².
    """
    values, explained = _spectrum(equations)
    if not len(values) or equations.squares <= 0:
        return 1.0  # no feature or no target varies, so every α gives the same model
    # A fixed lattice, so that the choice does not depend on how the rows were cut into calls.
    low, high = np.log10([values.min(), values.max()]) + np.array([-_DECADES_BELOW, _DECADES_ABOVE])
    steps = np.arange(np.floor(low * _STEPS_PER_DECADE), high * _STEPS_PER_DECADE)
    alphas = 10 ** (steps[:, None] / _STEPS_PER_DECADE)
    left_over = alphas / (values + alphas)
    residual = equations.at_least_rounding(equations.squares - explained.sum())
    freedom = max(equations.freedom, len(values))
    # A column in huge units, such as a timestamp, must not cost the others their say.
    most = _UNEVEN_UNITS**2 * np.median(equations.diagonal[equations.diagonal > 0])
    complexity = np.log1p(np.minimum(values, most) / alphas).sum(axis=1)
    cost = freedom * np.log(residual + left_over @ explained) + complexity
    near = np.abs(steps - steps[cost.argmin()]) <= DECADES_FROM_EVIDENCE * _STEPS_PER_DECADE
    spare = equations.all_freedom - (1 - left_over).sum(axis=1)
    if not (allowed := np.flatnonzero(near & (spare > 0))).size:
        return float(alphas[near][-1, 0])
    gcv = (residual + left_over[allowed] ** 2 @ explained) / spare[allowed] ** 2
    return float(alphas[allowed[gcv.argmin()], 0])


def _spectrum(equations: NormalEquations) -> tuple[Array, Array]:
    """Return the positive eigenvalues, and the sum of squares that each one explains."""
    root = np.sqrt(equations.diagonal)
    varies = root**2 > _VANISHED * root.max() ** 2
    if not varies.any():
        return np.empty(0), np.empty(0)
    equations, root = equations.of_features(varies), root[varies]
    is_even = root.max() < _UNEVEN_UNITS * root.min()
    # The rank is judged in equal units, or a column in large ones would drown the others.
    scale = np.ones_like(root) if is_even else root
    if equations.rows is None:
        values, vectors = eigh(equations.gram / scale / scale[:, None])
    else:
        vectors, singular, _ = linalg.svd((equations.rows / scale).T, full_matrices=False)
        values = singular**2
    kept = values > _NOISE * values.max()
    values, vectors = values[kept], vectors[:, kept]
    along = vectors.T @ (equations.cross / scale).T / np.sqrt(values)[:, None]
    if not is_even:  # an SVD of a square root, largest units first, keeps the small directions
        square_root = (vectors * np.sqrt(values) * root[:, None])[np.argsort(-root)]
        _, singular, rotation = linalg.svd(square_root, full_matrices=False, lapack_driver="gesvd")
        values, along = singular[singular > 0] ** 2, rotation[singular > 0] @ along
    return values, np.sum(along**2, axis=1)
