"""Choosing the ridge weight α from the sums alone.

Each of three ways serves features for which the others would not do. The figures are points of
accuracy or R² on held-out rows of real data, over three seeds.

- ``choose_alpha`` takes any features, and needs an eigendecomposition. On raw columns in uneven
  units, ``solve_at_ratio`` would lose 10 to 25 points, and on random ReLU features up to 8.
- ``solve_at_ratio`` takes text features. ``choose_alpha`` scores the same on those, but a fit
  takes 2.4 times as long at 2,048 features, and its extra work grows with their cube.
- ``relevance_alphas`` takes table features, and gives each kind and each column its own α. Over
  ``choose_alpha`` it gains 0.3 to 3.7 points on five of nine tables, in at most half the time.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg

from .._typing import Array
from ..curvature import Parts, eigh
from ..features import Layout
from . import _tuned
from ._solvers import Inverse, Problem, diagonal_of, few_rows, lower_gram
from ._state import RidgeState

# Below this share of the targets' sum of squares, a residual is rounding error.
_ROUNDING_SHARE = 1e-9


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """(H + diag(α))·coefᵀ = crossᵀ, for the centred features Z and targets Y of all rows so far."""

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
    def of(cls, state: RidgeState, problem: Problem) -> Self:
        """Restate a problem about the step as one about the weights themselves.

        The RSS is quadratic, so YᵀZ and YᵀY follow from its value and gradient at the start.
        """
        start, hessian = problem.start.coef, problem.summed or problem.hessian
        descent = problem.descent + problem.old_pull
        cross = descent + hessian.dot(start)
        squares = float(state.squares.sum() + np.sum((descent + cross) * start))
        n_rows = state.count_rows(problem.weight)
        n_independent = state.row_count.independent_rows(problem.weight, n_rows)
        freedom = max(n_independent - problem.fit_intercept, 1.0)
        all_freedom = n_rows - problem.fit_intercept
        return cls(hessian.parts(), cross, squares, problem.weight, freedom, all_freedom)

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

    def at_least_rounding(self, residual: float) -> float:
        return max(residual, _ROUNDING_SHARE * self.squares)

    def inverse(self, alphas: Array, *, is_needed_again: bool = False) -> Inverse:
        """Factorise H + diag(alphas), which are positive. H is kept if it ``is_needed_again``."""
        if self.rows is not None:
            return Inverse.of_rows(self.rows, alphas)
        is_kept = is_needed_again or "gram" in vars(self)
        matrix = self.gram.copy().T if is_kept else lower_gram(self.parts)
        return Inverse.of_lower_gram(matrix, alphas)


# Choosing α from the kept sums alone: by cross-validation, within bounds set by the evidence.
#
# Generalised cross-validation (GCV) aims at the error on new rows, but is fooled by a fit that
# passes through repeated or outlying rows. The *evidence* is not. It is the probability of the
# targets if the weights are Gaussian, with the noise's variance over α.

_STEPS_PER_DECADE = 10
# How far the search reaches below the smallest eigenvalue, and above the largest.
_DECADES_BELOW, _DECADES_ABOVE = 6, 3
_NOISE = 100 * float(np.finfo(np.float64).eps)
# Columns whose spreads differ by more than this are decomposed in the slower, safer way.
_UNEVEN_UNITS = 1e3
# A variance this far below the largest has decayed away.
_VANISHED = 1e-100


def choose_alpha(equations: NormalEquations) -> float:
    """Return the α of least GCV, among those near the one of greatest evidence.

    The evidence is greatest where (m − 1)·log(U + Σ eᵢ·α/(λᵢ + α)) + Σ log(1 + λᵢ/α) is least.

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
    near = np.abs(steps - steps[cost.argmin()]) <= _tuned.DECADES_FROM_EVIDENCE * _STEPS_PER_DECADE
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
    if not varies.all():
        factors = tuple(rows[:, varies] for rows in equations.parts.factors)
        grams = tuple(gram[np.ix_(varies, varies)] for gram in equations.parts.grams)
        parts, root = Parts(0.0, factors, grams), root[varies]
        equations = replace(equations, parts=parts, cross=equations.cross[:, varies])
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


# One α for features that are all drawn alike, and too many for an eigendecomposition.
#
# It is kept as a ratio of noise to signal, α over a row's squared length, which changes little as
# rows come. Each solve yields one step of MacKay's update, by which the next solve profits.

# Random signs estimate the degrees of freedom d with a standard error of √(2·d / this).
_N_PROBES = 32
_MAX_STRIDE = 4.0
_MAX_STEP = 10.0


def solve_at_ratio(equations: NormalEquations, ratio: float) -> tuple[Array, Inverse, float]:
    """Solve, and again while the ratio is far from its best. A ratio of 0 is none so far.

    Return the weights (K, D), the inverse that gave them, and the ratio for the next call.
    """
    cross, n_rows = equations.cross, equations.freedom
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_N_PROBES, cross.shape[1]))
    ratio = ratio or 1 / _tuned.FIRST_SIGNAL_TO_NOISE
    tries_left = _tuned.RATIO_TRIES
    while True:
        tries_left -= 1
        alpha = float(ratio * equations.diagonal.sum() / n_rows) or 1.0
        inverse = equations.inverse(np.full(cross.shape[1], alpha))
        coef, solved_probes = np.split(inverse.times(np.vstack([cross, probes])), [len(cross)])
        settled = np.sum(probes * (probes - alpha * solved_probes)) / _N_PROBES
        size = alpha * np.sum(coef**2)
        if not (size > 0 and settled > 0):  # no target or no feature varies
            return coef, inverse, ratio
        residual = equations.at_least_rounding(equations.squares - np.sum(coef * cross) - size)
        spare = max(n_rows - settled, 1.0)
        # The plain update crawls when the weights leave few rows to spare.
        step = (settled / size * residual / spare) ** min(n_rows / spare, _MAX_STRIDE)
        used, step = ratio, np.clip(step, 1 / _MAX_STEP, _MAX_STEP)
        ratio = float(np.clip(used * step, *_tuned.NOISE_RATIOS))
        is_settled = abs(np.log(ratio / used)) < np.log(_tuned.SETTLED_RATIO)
        if is_settled or tries_left == 0:
            return coef, inverse, ratio
        del inverse  # before the next is made


# Learning from the sums which features matter, as a ridge weight for each.
#
# 1/α is the variance that a feature's weight is expected to have, in units of the noise. MacKay's
# update raises the evidence: it multiplies that variance by the ratio of the squared weights that
# were found to those that it predicts. Here the ratio is pooled over each family of features, and
# over the features of each input, as a ratio for each feature alone would fit the noise.

_LEAST_VARIANCE = 1e-6


def relevance_alphas(equations: NormalEquations, layout: Layout, n_outputs: float) -> Array:
    """Return an α for each feature. ``n_outputs`` is how many targets vary independently."""
    families, dependence = layout.families(), layout.dependence()
    variance = equations.diagonal / equations.weight
    # A column that has outgrown its first units must not drown the others' linear features.
    prior = 1 / np.maximum(variance, 1)
    signal = np.maximum(np.bincount(families, prior * variance), _LEAST_VARIANCE)
    start = _tuned.FIRST_SIGNAL_TO_NOISE / len(signal) * equations.freedom / equations.weight
    prior *= start / signal[families]
    # A family's share of the targets' variance is measured per row, whatever a row's weight.
    most = _tuned.MAX_SIGNAL_TO_NOISE * equations.freedom / equations.weight
    for _ in range(_tuned.RELEVANCE_ROUNDS if equations.squares > 0 else 0):
        inverse = equations.inverse(1 / prior, is_needed_again=True)
        coef, settled = inverse.times(equations.cross), inverse.settled_shares()
        del inverse  # before the next is made
        residual = equations.at_least_rounding(equations.squares - np.sum(coef * equations.cross))
        found = n_outputs * np.sum(coef**2, axis=0) / prior / (residual / equations.freedom)
        due = n_outputs * settled
        pooled = [np.bincount(families, each) + _tuned.FAMILY_PRIOR for each in (found, due)]
        ratio = (pooled[0] / pooled[1])[families]
        found, due = found @ dependence, (due * ratio) @ dependence
        # An input must earn more than it would by chance, or it is pruned.
        due += _tuned.INPUT_THRESHOLD * due / (n_outputs + due)
        by_input = np.log((found + _tuned.INPUT_PRIOR) / (due + _tuned.INPUT_PRIOR))
        prior *= (ratio * np.exp(dependence @ by_input)) ** _tuned.RELEVANCE_STRIDE
        prior /= np.maximum(np.bincount(families, prior * variance) / most, 1)[families]
    return 1 / prior
