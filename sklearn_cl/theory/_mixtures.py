"""Heckel's Gaussian mixtures, x ~ N(y·μ, σ²I), with infinitely many rows."""

from typing import Any

import numpy as np
from scipy import linalg
from scipy.special import ndtr
from sklearn.utils import check_array

from .._core.checks import check_positive
from .._typing import Array

_STAND_INS = {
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
    if penalty not in _STAND_INS or not lam >= 0:
        raise ValueError(
            f"penalty must be one of {list(_STAND_INS)}, and lam at least 0. "
            f"Got {penalty!r} and {lam!r}."
        )
    means = check_array(means, dtype=np.float64)
    identity = np.eye(means.shape[1])
    coef, old = np.zeros(len(identity)), 0 * identity
    for task, mean in enumerate(means):
        hessian = np.outer(mean, mean) + noise**2 * identity
        held = lam * _STAND_INS[penalty](old) if task else old
        coef = linalg.solve(hessian + held, mean + held @ coef, assume_a="pos")
        old = old + hessian
    return coef
