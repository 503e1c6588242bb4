"""A call's least-squares problem, and the ways to solve it.

``solve_step`` uses Cholesky in the rows or in the columns, whichever are fewer, and an
eigendecomposition if that is ill-conditioned. Past ``MAX_DENSE_ORDER`` columns, rows that are too
many to hold are read again at each step of conjugate gradients, except under the exact penalty.
Table and text features under ``alpha="auto"`` need only ``Inverse``: see ``_alpha.py``.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.exceptions import ConvergenceWarning

from .._typing import Array
from ..curvature import Curvature, Diagonal, Exact, Parts, Sum, column_squares
from ._memory import Quadratic
from ._model import LinearModel
from ._sums import Sums
from ._tuned import MAX_DENSE_ORDER, ROWS_PER_COLUMN

_EPS = float(np.finfo(np.float64).eps)
_MAX_ITERATIONS = 2000
# Without a ridge, this share of a feature's sum of squares stands in for one.
_LEAST_RIDGE = 1e-10
_BLOCK = 512
# The share of a column's greatest variance below which rounding error starts to show.
_ERASED = 1e-10
_SLIGHT_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise ‖R − Z·Δ‖² + ‖mean_targets − mean_rows·Δ‖² + Δᵀ·old·Δ over the step Δ.

    Z and R are the call's centred rows, and Δ, of shape (K, D), starts from ``start``. The
    intercept is eliminated: what the new and the old rows' means ask of Δ comes to one or two
    further rows. The solvers add the ridge.
    """

    start: LinearModel
    new: Sums
    old: tuple[Curvature, ...]
    old_mean: Array
    old_weight: float
    fit_intercept: bool
    mean_rows: Array
    mean_targets: Array
    summed: Curvature | None = None
    """The Hessian as one matrix, if that has been formed anyway."""
    old_pull: Array | float = 0.0
    """What the old rows add to ``descent``. At ``start`` it balanced their call's ridge."""
    old_loss: Quadratic | None = None
    """The memories before λ, if forgetting is to be estimated by them."""
    is_fading: bool = False
    """Whether the old rows count for less at each call."""

    @classmethod
    def of(cls, start: LinearModel, new: Sums, old: Quadratic, fit_intercept: bool) -> Self:
        """``old`` has been multiplied by λ already."""
        old_mean = np.zeros(len(new.mean)) if old.mean is None else old.mean
        old_weight = old.intercept_curvature
        if fit_intercept:
            root = np.sqrt([[new.weight * old_weight / (new.weight + old_weight)]])
            rows, targets = root * (new.mean - old_mean), root * new.residual_mean
        else:
            # A late class starts from an intercept of -1, which this step has to take to 0.
            root = np.sqrt([[new.weight], [old_weight]])
            rows = root * [new.mean, old_mean]
            targets = root * [new.residual_mean + start.intercept, start.intercept]
        return cls(start, new, old.curvatures, old_mean, old_weight, fit_intercept, rows, targets)

    @property
    def weight(self) -> float:
        return self.new.weight + self.old_weight

    @property
    def hessian(self) -> Sum:
        """The new rows come first, then the rows of the means, then the memory."""
        return Sum((self.new.scatter, Exact(self.mean_rows), *self.old))

    @property
    def descent(self) -> Array:
        """Minus half the gradient at Δ = 0, of shape (K, D)."""
        return self.new.cross + self.mean_targets.T @ self.mean_rows

    @property
    def squares(self) -> Array:
        """The value at Δ = 0, for each output."""
        return self.new.residual_squares + np.sum(self.mean_targets**2, axis=0)

    def model_after(self, step: Array) -> LinearModel:
        """Take the step, and move the intercept to its best place."""
        coef = self.start.coef + step
        if not self.fit_intercept:
            return LinearModel(coef, np.zeros(len(coef)))
        share = self.new.weight / self.weight
        wanted_by_new = self.new.residual_mean - step @ self.new.mean
        wanted_by_old = -step @ self.old_mean
        shift = share * wanted_by_new + (1 - share) * wanted_by_old
        return LinearModel(coef, self.start.intercept + shift)


def few_rows(parts: Parts) -> Any:
    """Return a matrix R with RᵀR = H if it is quicker to work with than H, and otherwise None."""
    n_rows, width = sum(map(len, parts.factors)), parts.width
    is_few = n_rows < ROWS_PER_COLUMN * width or width > MAX_DENSE_ORDER
    return np.vstack(parts.factors) if is_few and not parts.grams else None


def diagonal_of(parts: Parts) -> Array:
    """Return the diagonal of the factors' and the Gram matrices' part of H."""
    of_factors = map(column_squares, parts.factors)
    return np.maximum(np.sum([*of_factors, *map(np.diagonal, parts.grams)], axis=0), 0)


def lower_gram(parts: Parts) -> Array:
    """Return a matrix to overwrite, whose lower triangle is that of H."""
    matrix = parts.grams[0].copy() if parts.grams else np.zeros((parts.width,) * 2)
    for gram in parts.grams[1:]:
        matrix += gram
    matrix = matrix.T
    for rows in filter(len, parts.factors):
        matrix = blas.dsyrk(1.0, rows.T, 1.0, matrix, lower=True, overwrite_c=True)
    return matrix


@dataclass(frozen=True, eq=False)
class Inverse:
    """(H + diag(α))⁻¹, held as a Cholesky factor. Vectors are the rows of an array (m, D)."""

    factor: Array
    """Its lower triangle is that of H + diag(α), or if there are ``rows`` of their kernel + I."""
    alphas: Array
    rows: Array | None = None
    """R over √α."""

    @classmethod
    def of(cls, parts: Parts, alphas: Array | float) -> Self:
        """Factorise H + diag(α). Where α is 0, a tiny ridge takes its place."""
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

    def times(self, vectors: Array, *, is_short_call: bool = False) -> Array:
        """Return v·(H + diag(α))⁻¹ for each row v."""
        solve = self._solve_by_numpy if is_short_call else self._solve_by_scipy
        if self.rows is None:
            return solve(vectors)
        root = np.sqrt(self.alphas)
        return (vectors / root - solve((self.rows @ (vectors / root).T).T) @ self.rows) / root

    def squared_lengths(self, vectors: Array) -> Array:
        """Return vᵀ·(H + diag(α))⁻¹·v for each row v."""
        whiten = partial(linalg.solve_triangular, self.factor, lower=True, check_finite=False)
        if self.rows is None:
            return column_squares(whiten(vectors.T))
        scaled = (vectors / np.sqrt(self.alphas)).T
        return np.maximum(column_squares(scaled) - column_squares(whiten(self.rows @ scaled)), 0)

    def settled_shares(self) -> Array:
        """Return the share by which the rows and not α settle each weight. It uses this up."""
        if self.rows is None:
            inverse, _ = lapack.dtrtri(self.factor, lower=True, overwrite_c=True)
            return np.clip(1 - self.alphas * column_squares(inverse), 0, 1)
        whitened = blas.dtrsm(
            1.0, self.factor, self.rows.T, side=1, lower=1, trans_a=1, overwrite_b=1
        )
        return np.einsum("ij,ij->i", whitened, whitened)

    def _solve_by_scipy(self, vectors: Array) -> Array:
        return linalg.cho_solve((self.factor, True), vectors.T, check_finite=False).T

    def _solve_by_numpy(self, vectors: Array) -> Array:
        """Substitute forwards and backwards, a block at a time, by numpy's products alone.

        scipy has threads of its own, and the two sets slow each other down between short calls.
        """
        values, upper = vectors.copy(), self.factor.T
        for place, inverse in self._inverted_blocks:
            known = values[:, : place.start] @ upper[: place.start, place]
            values[:, place] = (values[:, place] - known) @ inverse.T
        for place, inverse in reversed(self._inverted_blocks):
            known = values[:, place.stop :] @ upper[place, place.stop :].T
            values[:, place] = (values[:, place] - known) @ inverse
        return values

    @cached_property
    def _inverted_blocks(self) -> list[tuple[slice, Array]]:
        places = (slice(start, start + _BLOCK) for start in range(0, len(self.factor), _BLOCK))
        return [(p, np.tril(lapack.dtrtri(self.factor[p, p], lower=True)[0])) for p in places]


def _cholesky(matrix: Array, ridge: Array | float) -> Array:
    """Overwrite the lower triangle of ``matrix``."""
    matrix[np.diag_indices(len(matrix))] += ridge
    return linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)


def solve_step(problem: Problem, alpha: float) -> tuple[Array, Inverse | None]:
    """Return the step Δ with Δ·(hessian + α·I) = descent + pull, and the inverse if it was formed.

    Where the system is singular, directions that no row constrains stay where they are.
    """
    pull = problem.old_pull - alpha * problem.start.coef
    if not isinstance(problem.new.scatter, Exact):
        return _solve_iteratively(problem, alpha, pull), None
    parts = problem.hessian.parts()
    is_narrow, n_rows = parts.width <= MAX_DENSE_ORDER, sum(map(len, parts.factors))
    if not parts.grams and n_rows < parts.width and problem.new.residuals is not None:
        # After a steep fall in α, the kernel form would take a difference of two huge numbers.
        is_pulled = alpha and is_narrow and pull.any()
        squares = np.sum(pull * problem.hessian.dot(pull)) if is_pulled else 0.0
        if not squares * _EPS > alpha**2 * problem.squares.sum() > 0:
            return _solve_in_rows(problem, parts, alpha, pull), None
    if parts.grams or is_narrow:
        parts = problem.summed.parts() if problem.summed else parts
        return _solve_in_columns(parts, alpha, problem.descent + pull)
    return _solve_iteratively(problem, alpha, pull), None


def _solve_in_rows(problem: Problem, parts: Parts, alpha: float, pull: Array) -> Array:
    """Kernel form. Solving from the targets, not the gradient, stays accurate as α → 0."""
    assert problem.new.residuals is not None
    rows = np.vstack(parts.factors)
    targets = np.vstack([problem.new.residuals, problem.mean_targets])
    targets = np.pad(targets, [(0, len(rows) - len(targets)), (0, 0)])  # old rows ask for Δ = 0

    diagonal = np.broadcast_to(parts.diagonal + alpha, rows.shape[1])
    is_ridged = diagonal.any()
    if is_ridged:
        diagonal = np.where(diagonal > 0, diagonal, _EPS**0.5 * diagonal[diagonal > 0].min())
        # What has decayed to rounding error beside the rows would overflow in the kernel.
        diagonal = np.maximum(diagonal, _EPS**2 * column_squares(rows))
        rows /= np.sqrt(diagonal)
    root = np.sqrt(diagonal) if is_ridged else 1.0
    prior = pull / root if is_ridged else np.zeros_like(pull)

    misses = targets - rows @ prior.T
    if (factor := _sound_cholesky((rows @ rows.T).T, float(is_ridged), min_pivot=1e-6)) is not None:
        return (prior + linalg.cho_solve((factor, True), misses).T @ rows) / root
    # The kernel squares the condition number, which an SVD of the rows does not.
    left, singular, right = linalg.svd(rows, full_matrices=False)
    kept = singular > 100 * _EPS * singular[0]
    gains = singular[kept] / (singular[kept] ** 2 + is_ridged)
    return (prior + (misses.T @ left[:, kept] * gains) @ right[kept]) / root


def _solve_in_columns(parts: Parts, alpha: float, right: Array) -> tuple[Array, Inverse | None]:
    ridge = parts.diagonal + alpha
    if (factor := _sound_cholesky(lower_gram(parts), ridge, min_pivot=1e3 * _EPS)) is not None:
        inverse = Inverse(factor, np.full(len(factor), alpha))
        return inverse.times(right), inverse
    matrix = lower_gram(parts)
    matrix[np.diag_indices(len(matrix))] += ridge
    # Scale to a unit diagonal first, or columns in small units would be cut as noise.
    root = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    pseudo_inverse = linalg.pinvh(matrix / root / root[:, None], rtol=1e3 * _EPS)
    return (right / root) @ pseudo_inverse / root, None


def _sound_cholesky(matrix: Array, ridge: Array | float, min_pivot: float) -> Array | None:
    """Return None if a pivot falls below this share of its diagonal entry."""
    least = min_pivot * (matrix.diagonal() + ridge)
    try:
        factor = _cholesky(matrix, ridge)
    except linalg.LinAlgError:
        return None
    return factor if np.all(factor.diagonal() ** 2 >= least) else None


def _solve_iteratively(problem: Problem, alpha: float, pull: Array) -> Array:
    """Conjugate gradients on all outputs at once, so that each pass over the rows serves all."""
    hessian = problem.hessian
    diagonal = hessian.diagonal() + alpha
    diagonal[diagonal == 0] = 1

    def multiply(flat: Array) -> Array:
        step = flat.reshape(pull.shape)
        return hessian.dot(step) + alpha * step

    def precondition(flat: Array) -> Array:
        return flat.reshape(pull.shape) / diagonal

    shape = (pull.size, pull.size)
    step, unfinished = cg(
        LinearOperator(shape, multiply, dtype=np.float64),
        (problem.descent + pull).ravel(),
        M=LinearOperator(shape, precondition, dtype=np.float64),
        rtol=1e-8,
        maxiter=_MAX_ITERATIONS,
    )
    if unfinished:
        warnings.warn(
            f"Conjugate gradients did not converge in {_MAX_ITERATIONS} passes over the rows. "
            "Raise alpha, lower lam, or bring the features to one scale.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return step.reshape(pull.shape)


def hold_stale_columns(
    problem: Problem, alpha: float, peaks: Array | None
) -> tuple[Problem, Array]:
    """Hold the weight of a column that has stopped varying, once decay has erased its past.

    Without a ridge, nothing but rounding error would be left to settle that weight. Return the
    problem to solve, and the new ``peaks``: the greatest variance that each column has had.
    """
    weight, mean, new = problem.weight, problem.new.mean, problem.new.scatter.diagonal()
    variance = (new + sum(curvature.diagonal() for curvature in problem.old)) / weight
    peaks = variance if peaks is None else np.maximum(peaks, variance)
    gap = np.abs(mean - problem.old_mean * problem.fit_intercept)
    is_constant = (new == 0) & (gap <= _ERASED * peaks**0.5 + 64 * _EPS * np.abs(mean))
    is_stale = is_constant & (variance + alpha / weight < _ERASED * peaks)
    held = is_stale * peaks * weight
    if problem.new.residuals is not None and problem.old and isinstance(problem.old[0], Diagonal):
        # A call of fewer rows than columns takes the shortest step that fits them, as the diagonal
        # measures it. If that measure swings from call to call, and no ridge steadies it, each
        # step can take the weights further away. So raise it to the shape it has had all along.
        diagonal, is_met = Sum(problem.old).diagonal(), peaks > 0
        even = peaks * np.mean(diagonal[is_met] / peaks[is_met]) if is_met.any() else peaks
        held += np.maximum(even - diagonal, 0) * (alpha < _SLIGHT_RIDGE * even)
    if held.any():
        problem = replace(problem, old=(*problem.old, Diagonal(held)), summed=None)
    return problem, peaks
