"""Heckel's guarantees for sketched Jacobians, the quantities in them, and the Gaussian mixtures."""

import math
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import ndtr
from sklearn.utils import check_array, check_scalar, check_X_y

from .._core.checks import check_positive, draw_seed
from .._core.learner import BaseContinualLearner, jacobian_of
from .._typing import Array, Seed, Table


def effective_rank(jacobian: Any) -> float:
    """Return ‖J‖²_F / ‖J‖², the number of directions that carry J. A sketch needs more rows.

    Parameters
    ----------
    jacobian : array-like of shape (n_samples, n_parameters)
        J, which for a linear model holds the features.

    Returns
    -------
    rank : float
        Between 1 and the rank of J, or 0 if J is zero.

    Examples
    --------
    >>> from sklearn_cl.theory import effective_rank
    >>> effective_rank([[2, 0], [0, 1]])
    1.25
    """
    singular = linalg.svdvals(check_array(jacobian, dtype=np.float64))
    return float(np.sum((singular / singular[0]) ** 2)) if singular[0] else 0.0


def sketched_descent_bound(
    X_old: Any, X_new: Any, residuals: Any, sketch_size: int, *, rank: int | None = None
) -> float:
    """Bound how far a sketch of the old rows moves gradient descent on a linear model.

    This is Theorem 1. J stacks both tasks' rows, and has singular values σ and left
    singular vectors U. Given a ``rank`` r, the bound is 8·‖J_old‖_F·‖U_rᵀ·y‖ / (√s·σ_r²), and
    holds for the steps that fit the top r directions. Otherwise r is J's rank, and the bound
    σ_max·√(r/s)·‖y‖ / σ_r² holds at every step.

    Parameters
    ----------
    X_old, X_new : array-like of shape (n_old, n_features) and (n_new, n_features)
        The features of the two tasks.
    residuals : array-like of shape (n_old + n_new,)
        y: the targets minus the outputs where descent starts.
    sketch_size : int
        s.
    rank : int, default=None
        r, at most the rank of J.

    Returns
    -------
    bound : float
        On the distance between the iterates with and without the sketch.

    Examples
    --------
    >>> from sklearn_cl.theory import sketched_descent_bound
    >>> sketched_descent_bound([[1, 0]], [[0, 1]], [0, 1], sketch_size=8)
    0.5
    """
    check_positive(sketch_size=sketch_size)
    old = check_array(X_old, dtype=np.float64)
    J, y = check_X_y(np.vstack([old, check_array(X_new)]), residuals, y_numeric=True)
    U, singular, _ = linalg.svd(J, full_matrices=False)
    full = int(np.sum(singular > singular[0] * max(J.shape) * np.finfo(float).eps))
    if not 1 <= (full if rank is None else rank) <= full:
        raise ValueError(f"rank must lie between 1 and that of the rows, {full}. Got {rank}.")
    if rank is None:
        top = singular[0] * math.sqrt(full / sketch_size) * linalg.norm(y)
        return float(top / singular[full - 1] ** 2)
    top = 8 * linalg.norm(old) * linalg.norm(U[:, :rank].T @ y)
    return float(top / (math.sqrt(sketch_size) * singular[rank - 1] ** 2))


def regression_error_bound(
    coefs: Any, *, n_samples: int, sketch_size: int, noise: float
) -> dict[str, float]:
    """Bound the distance to the best model for two Gaussian linear tasks (Equation 6).

    Parameters
    ----------
    coefs : array-like of shape (2, n_features)
        The tasks' true coefficients.
    n_samples : int
        n, the rows of each task.
    sketch_size : int
        s.
    noise : float
        σ.

    Returns
    -------
    terms : dict
        "sampling" is √(d/n)·c and "sketch" is √(d/s)·c, where c = ‖θ_A‖ + ‖θ_B‖ + σ. The
        bound is their sum, with its hidden constant taken as 1.

    Examples
    --------
    >>> from sklearn_cl.theory import regression_error_bound
    >>> regression_error_bound([[1], [1]], n_samples=16, sketch_size=4, noise=0)
    {'sampling': 0.5, 'sketch': 1.0}
    """
    check_positive(n_samples=n_samples, sketch_size=sketch_size)
    coefs = check_array(coefs, dtype=np.float64)
    if len(coefs) != 2:
        raise ValueError(f"This bound is for two tasks, but coefs has {len(coefs)} rows.")
    scale = float(linalg.norm(coefs, axis=1).sum() + abs(noise)) * math.sqrt(coefs.shape[1])
    return {"sampling": scale / math.sqrt(n_samples), "sketch": scale / math.sqrt(sketch_size)}


def relu_tangent_kernel(X: Any, Y: Any = None) -> Array:
    """Return the tangent kernel of the "ntk" ReLU net at infinite width.

    It is ⟨x, y⟩·(1 − angle(x, y)/π) / 2.

    Parameters
    ----------
    X : array-like of shape (n_X, n_features)
        Rows of any length.
    Y : array-like of shape (n_Y, n_features), default=None
        Other rows. None takes X.

    Returns
    -------
    kernel : ndarray of shape (n_X, n_Y)
        The kernel matrix.

    Examples
    --------
    >>> from sklearn_cl.theory import relu_tangent_kernel
    >>> relu_tangent_kernel([[1, 0], [0, 2]])
    array([[0.5, 0. ],
           [0. , 2. ]])
    """
    X = check_array(X, dtype=np.float64)
    Y = X if Y is None else check_array(Y, dtype=np.float64)
    products = X @ Y.T
    lengths = np.outer(linalg.norm(X, axis=1), linalg.norm(Y, axis=1))
    cosines = np.clip(products / np.where(lengths > 0, lengths, 1), -1, 1)
    return products * (1 - np.arccos(cosines) / np.pi) / 2


def kernel_complexity(X: Any, y: Any) -> float:
    """Return √(yᵀK⁻¹y / n), which is small if the ReLU tangent kernel K suits the targets.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows, of which no two may point the same way.
    y : array-like of shape (n_samples,)
        The targets.

    Returns
    -------
    complexity : float
        The measure of Arora et al.

    Examples
    --------
    >>> from sklearn_cl.theory import kernel_complexity
    >>> kernel_complexity([[2, 0], [0, 2]], [2, 0])
    1.0
    """
    X, y = check_X_y(X, y, dtype=np.float64, y_numeric=True)
    values, vectors = _kernel_spectrum(X)
    return float(np.sqrt(np.sum((y @ vectors) ** 2 / values) / len(y)))


def wide_net_risk_bound(X: Any, y: Any, sketch_size: int) -> dict[str, float]:
    """Bound the risk of a very wide ReLU net on two tasks learned with a sketch (Theorem 2).

    Parameters
    ----------
    X : array-like of shape (2·n, n_features)
        The n rows of the first task, then the n of the second, all of length 1.
    y : array-like of shape (2·n,)
        Their targets, between −1 and 1.
    sketch_size : int
        s.

    Returns
    -------
    terms : dict
        "complexity" is 2·√(yᵀK⁻¹y / n), "sampling" is 3/√n, and "sketch" is
        (10·‖J_A‖_F + ‖K‖_F/√n) / (α·√s), where α is the kernel's smallest eigenvalue. The
        bound is their sum. Training on both tasks at once has only the first two.

    Examples
    --------
    >>> from sklearn_cl.theory import wide_net_risk_bound
    >>> wide_net_risk_bound([[1, 0], [0, 1]], [1, -1], sketch_size=100)["complexity"]
    4.0
    """
    check_positive(sketch_size=sketch_size)
    X, y = check_X_y(X, y, dtype=np.float64, y_numeric=True)
    if len(y) % 2 or not np.allclose(linalg.norm(X, axis=1), 1) or np.abs(y).max() > 1:
        raise ValueError(
            "This bound is for two tasks of equal size, rows of length 1 and targets between "
            "-1 and 1. Scale the rows with sklearn.preprocessing.normalize."
        )
    n = len(y) // 2
    values, vectors = _kernel_spectrum(X)
    # ‖J_A‖²_F is the trace of the first task's kernel, whose diagonal is ½.
    perturbation = 10 * math.sqrt(n / 2) + linalg.norm(values) / math.sqrt(n)
    return {
        "complexity": 2 * math.sqrt(np.sum((y @ vectors) ** 2 / values) / n),
        "sampling": 3 / math.sqrt(n),
        "sketch": float(perturbation / (values[0] * math.sqrt(sketch_size))),
    }


def wide_net_steps(*, n_samples: int, step_size: float, smallest_eigenvalue: float) -> int:
    """Return the steps that Theorem 2 calls for: the least t with (1 − η·α)ᵗ ≤ 1/n.

    The paper prints this ratio of logarithms upside down.

    Parameters
    ----------
    n_samples : int
        n, the rows of each task.
    step_size : float
        η, on the summed loss: ``learning_rate`` divided by n.
    smallest_eigenvalue : float
        α, of the tangent kernel on both tasks' rows.

    Returns
    -------
    n_steps : int
        t.

    Examples
    --------
    >>> from sklearn_cl.theory import wide_net_steps
    >>> wide_net_steps(n_samples=1000, step_size=1.0, smallest_eigenvalue=0.5)
    10
    """
    check_positive(
        n_samples=n_samples, step_size=step_size, smallest_eigenvalue=smallest_eigenvalue
    )
    if step_size * smallest_eigenvalue >= 1:
        raise ValueError("step_size times smallest_eigenvalue must be below 1. Lower step_size.")
    return math.ceil(-math.log(n_samples) / math.log1p(-step_size * smallest_eigenvalue))


def _kernel_spectrum(X: Array) -> tuple[Array, Array]:
    values, vectors = linalg.eigh(relu_tangent_kernel(X))
    # arccos near 1 turns rounding errors of 1e-16 into 1e-8.
    if values[0] <= 1e-7 * np.mean(values):
        raise ValueError(
            "The tangent kernel is singular. Drop rows that are zero, and all but one of those "
            "that point the same way."
        )
    return values, vectors


# Is the sketch large enough? Answered on a model's own Jacobian, which is never formed.

_N_PROBES = 32


def sketch_error(estimator: Any, X: Table, sketch_size: int, *, random_state: Seed = 0) -> float:
    """Draw one sketch K of the Jacobian on these rows, and measure ‖KᵀK − H‖ / ‖H‖.

    The norm is spectral, and H = JᵀΛJ is at the estimator's current weights. The cost is a
    few dozen passes over the rows.

    Parameters
    ----------
    estimator : fitted learner of this library
        Its ``sketch`` gives the kind of sketch. Its ``penalty`` does not matter.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        A task's rows.
    sketch_size : int
        s.
    random_state : int, RandomState instance or None, default=0
        Seeds the sketch.

    Returns
    -------
    error : float
        The relative error, which falls as 1/√s.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_cl import ContinualRidge
    >>> from sklearn_cl.theory import sketch_error
    >>> X, y = load_diabetes(return_X_y=True)
    >>> sketch_error(ContinualRidge().fit(X, y), X, sketch_size=1000) < 0.2
    True
    """
    check_scalar(sketch_size, "sketch_size", Integral, min_val=1)
    jacobian, rng = _jacobian(estimator, X), np.random.default_rng(draw_seed(random_state))
    K = jacobian.sketch(sketch_size, estimator.sketch, rng)
    if not K.any():
        return 0.0
    error = _spectral_norm(lambda v: (K @ v.astype(K.dtype)) @ K - jacobian.dot(v), K.shape[1], rng)
    return error / _spectral_norm(jacobian.dot, K.shape[1], rng)


def suggest_sketch_size(
    estimator: Any,
    X: Table,
    *,
    max_error: float = 0.5,
    max_missed: float = 0.2,
    max_size: int = 1000,
    random_state: Seed = 0,
) -> int:
    """Return a ``sketch_size`` that covers the spectrum of the Jacobian on these rows.

    The head of the spectrum sets the error: at effective rank r, a sketch is off by about
    (1 + √(r/s))² − 1. Its tail sets how much lies outside the sketch's rows, where only
    damping protects it. That is measured on sketches of growing size.

    Parameters
    ----------
    estimator : fitted learner of this library
        Its ``sketch`` gives the kind of sketch. Its ``penalty`` does not matter.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        A task's rows.
    max_error : float, default=0.5
        The ``sketch_error`` to stay below.
    max_missed : float, default=0.2
        The share of the curvature's trace that may lie outside the sketch's rows.
    max_size : int, default=1000
        The largest size to try. If it is not enough, it is returned with a warning.
    random_state : int, RandomState instance or None, default=0
        Seeds the trial sketches.

    Returns
    -------
    sketch_size : int
        s.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_cl import ContinualRidge
    >>> from sklearn_cl.theory import sketch_error, suggest_sketch_size
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = ContinualRidge().fit(X, y)
    >>> sketch_error(model, X, suggest_sketch_size(model, X)) < 0.5
    True
    """
    check_positive(max_error=max_error, max_missed=max_missed)
    check_scalar(max_size, "max_size", Integral, min_val=1)
    jacobian, rng = _jacobian(estimator, X), np.random.default_rng(draw_seed(random_state))
    probes = jacobian.sketch(_N_PROBES, estimator.sketch, rng)
    trace = np.sum(np.square(probes, dtype=np.float64))
    if not trace:
        return 1
    rank = max(1.0, trace / _spectral_norm(jacobian.dot, probes.shape[1], rng))
    size = math.ceil(rank / (math.sqrt(1 + max_error) - 1) ** 2)
    while size <= max_size:
        K = jacobian.sketch(size, estimator.sketch, rng)
        overlap = probes @ K.T
        if np.sum(overlap @ linalg.pinvh(K @ K.T) * overlap) >= (1 - max_missed) * trace:
            return size
        size = min(math.ceil(size * math.sqrt(2)), max(max_size, size + 1))
    warnings.warn(
        f"No sketch of up to max_size={max_size} rows meets max_error and max_missed. Raise "
        "max_size, rely on damping, or use penalty='lowrank' or 'kfac'.",
        UserWarning,
        stacklevel=2,
    )
    return max_size


def _jacobian(estimator: Any, X: Table) -> Any:
    if not isinstance(estimator, BaseContinualLearner):
        raise TypeError(
            f"This needs one of the library's learners, not {type(estimator).__name__}. "
            "For a Pipeline, pass its last step and the transformed rows."
        )
    return jacobian_of(estimator, X)


def _spectral_norm(
    multiply: Callable[[Array], Array], size: int, rng: np.random.Generator
) -> float:
    if size <= _N_PROBES:
        return float(linalg.norm([multiply(unit) for unit in np.eye(size)], 2))
    operator = LinearOperator((size, size), multiply, dtype=np.float64)
    start = rng.standard_normal(size)
    return float(abs(eigsh(operator, k=1, v0=start, tol=1e-3, return_eigenvectors=False)[0]))


# Gaussian mixtures, x ~ N(y·μ, σ²I), with infinitely many rows.

_KEPT_OF_HESSIAN = {
    "exact": lambda H: H,
    "ewc": lambda H: np.diag(np.diag(H)),
    "l2": lambda H: np.eye(len(H)),
}


def mixture_risk(coef: Any, means: Any, noise: float) -> float:
    """Return the error rate of sign⟨θ, x⟩ on a random task: the mean of Φ(−⟨θ, μ⟩ / (σ‖θ‖)).

    The paper's formula lacks the minus sign, and gives the accuracy.

    Parameters
    ----------
    coef : array-like of shape (n_features,)
        θ.
    means : array-like of shape (n_tasks, n_features)
        Each task's μ.
    noise : float
        σ.

    Returns
    -------
    risk : float
        The share of wrong answers, which is ½ at θ = 0.

    Examples
    --------
    >>> from sklearn_cl.theory import mixture_risk
    >>> round(mixture_risk([1, 0], [[1, 0], [0, 1]], noise=1.0), 3)
    0.329
    """
    check_positive(noise=noise)
    coef = check_array(coef, ensure_2d=False, dtype=np.float64)
    margins = check_array(means) @ coef / (linalg.norm(coef) or 1)
    return float(np.mean(ndtr(-margins / noise)))


def mixture_solution(means: Any, noise: float, *, penalty: str = "ewc", lam: float = 1.0) -> Array:
    """Return the θ that least squares reaches after the last task, with infinitely many rows.

    This is the limit of ``ContinualRidgeClassifier(alpha=0, fit_intercept=False)`` on tasks
    of n rows each. Under "l2", that estimator's ``lam`` is n times this one.

    Parameters
    ----------
    means : array-like of shape (n_tasks, n_features)
        Each task's μ, in the order of learning.
    noise : float
        σ.
    penalty : {"ewc", "l2", "exact"}, default="ewc"
        The stand-in for the old tasks' Hessians, μμᵀ + σ²I.
    lam : float, default=1.0
        λ.

    Returns
    -------
    coef : ndarray of shape (n_features,)
        θ.

    Examples
    --------
    >>> from sklearn_cl.theory import mixture_solution
    >>> mixture_solution([[1, 0], [0, 1]], noise=1.0, penalty="exact").round(3)
    array([0.333, 0.333])
    """
    check_positive(noise=noise)
    if penalty not in _KEPT_OF_HESSIAN or not lam >= 0:
        raise ValueError(
            f"penalty must be one of {list(_KEPT_OF_HESSIAN)}, and lam at least 0. "
            f"Got {penalty!r} and {lam!r}."
        )
    means = check_array(means, dtype=np.float64)
    identity = np.eye(means.shape[1])
    coef, old = np.zeros(len(identity)), 0 * identity
    for task, mean in enumerate(means):
        hessian = np.outer(mean, mean) + noise**2 * identity
        held = lam * _KEPT_OF_HESSIAN[penalty](old) if task else old
        coef = linalg.solve(hessian + held, mean + held @ coef, assume_a="pos")
        old = old + hessian
    return coef
