"""Three ways to solve a call's problem: in the rows, in the columns, or iteratively."""

import warnings

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.exceptions import ConvergenceWarning

from ..._utils.typing import Array
from ...curvature import Exact, Parts
from .._tuned import MAX_DENSE_ORDER
from ._inverse import Inverse, lower_gram
from ._problem import Problem

_EPS = float(np.finfo(np.float64).eps)
_MAX_ITERATIONS = 2000


def solve(problem: Problem, alpha: float, pull: Array) -> tuple[Array, Inverse | None]:
    """Return the step Δ with Δ·(hessian + α·I) = descent + pull, and the inverse if it was formed.

    Where the system is singular, directions that no row constrains stay where they are.
    """
    if isinstance(problem.new.scatter, Exact):
        parts = problem.hessian.parts()
        width, n_rows = pull.shape[1], sum(map(len, parts.factors))
        has_few_rows = not parts.grams and n_rows < width and problem.new.residuals is not None
        if has_few_rows and not _would_cancel(problem, alpha, pull):
            return _solve_in_rows(problem, parts, alpha, pull), None
        if parts.grams or width <= MAX_DENSE_ORDER:
            parts = problem.summed.parts() if problem.summed else parts
            return _solve_in_columns(parts, alpha, problem.descent + pull)
    return _solve_iteratively(problem, alpha, pull), None


def _would_cancel(problem: Problem, alpha: float, pull: Array) -> bool:
    """After a steep fall in α, the kernel form would take a difference of two huge numbers."""
    if not alpha or pull.shape[1] > MAX_DENSE_ORDER or not pull.any():
        return False
    squares = np.sum(pull * problem.hessian.dot(pull))
    return bool(squares * _EPS > alpha**2 * problem.squares.sum() > 0)


def _assemble(parts: Parts, alpha: float) -> Array:
    """Return a matrix to overwrite, whose lower triangle is that of the system."""
    matrix = lower_gram(parts)
    matrix[np.diag_indices(len(matrix))] += parts.diagonal + alpha
    return matrix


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
        diagonal = np.maximum(diagonal, _EPS**2 * np.einsum("ij,ij->j", rows, rows))
        rows /= np.sqrt(diagonal)
    root = np.sqrt(diagonal) if is_ridged else 1.0
    prior = pull / root if is_ridged else np.zeros_like(pull)

    kernel = rows @ rows.T
    kernel[np.diag_indices(len(rows))] += float(is_ridged)
    misses = targets - rows @ prior.T
    if (factor := _cholesky(kernel.T, min_pivot=1e-6)) is not None:
        return (prior + linalg.cho_solve((factor, True), misses).T @ rows) / root
    # The kernel squares the condition number, which an SVD of the rows does not.
    left, singular, right = linalg.svd(rows, full_matrices=False)
    kept = singular > 100 * _EPS * singular[0]
    gains = singular[kept] / (singular[kept] ** 2 + is_ridged)
    return (prior + (misses.T @ left[:, kept] * gains) @ right[kept]) / root


def _solve_in_columns(parts: Parts, alpha: float, right: Array) -> tuple[Array, Inverse | None]:
    if (factor := _cholesky(_assemble(parts, alpha), min_pivot=1e3 * _EPS)) is not None:
        inverse = Inverse(factor, np.full(len(factor), alpha))
        return inverse.times(right), inverse
    matrix = _assemble(parts, alpha)
    # Scale to a unit diagonal first, or columns in small units would be cut as noise.
    root = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    pseudo_inverse = linalg.pinvh(matrix / root / root[:, None], rtol=1e3 * _EPS)
    return (right / root) @ pseudo_inverse / root, None


def _cholesky(matrix: Array, min_pivot: float) -> Array | None:
    """Overwrite the lower triangle. Return None if a pivot falls below this share of its entry."""
    least = min_pivot * matrix.diagonal()
    try:
        factor = linalg.cho_factor(matrix, lower=True, overwrite_a=True, check_finite=False)[0]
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
