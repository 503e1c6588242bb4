"""Is the sketch large enough? Answered on a model's own Jacobian, which is never formed."""

import math
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.utils import check_scalar

from .._base import BaseContinualLearner, jacobian_of
from .._utils.seeds import draw_seed
from .._utils.typing import Array, Seed, Table
from ._checks import check_positive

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
