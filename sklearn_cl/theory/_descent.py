"""The second paper's guarantees for plain gradient descent on XOR clusters."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils import check_array, check_scalar, check_X_y

from .._core.checks import check_positive, draw_seed
from .._core.docstrings import documented
from .._typing import Array, Seed

_ARGUMENTS = """
n_features : int
    d.
n_samples : float
    n, the task's rows.
width : float
    m, the number of hidden units.
n_tasks : int
    K.
step_size : float
    η.
n_steps : int
    T, the steps per task.
task : int
    The task's position, from 0. L = K − 1 − ``task`` tasks follow it.
"""
_documented = partial(documented, arguments=_ARGUMENTS)


@_documented()
def train_forgetting_bound(
    *,
    n_features: int,
    n_samples: float,
    width: float,
    n_tasks: int,
    step_size: float,
    n_steps: int,
    task: int = 0,
) -> dict[str, float]:
    """Bound the change in a task's training loss by the end of the stream (Theorem 1).

    Parameters
    ----------
    n_features : int
        d, at least 2.
    n_samples : float
        n, the rows of each later task.
    width : float
        m, the number of hidden units. It may be infinite.

    Returns
    -------
    terms : dict
        "sampling" is ηT·√L / (d·√n), "noise" is ηT·√L / (d²·log d), and "width" is
        (ηTK)² / √m. The bound is their sum. Its hidden constants and logarithms are taken
        as 1, and the paper's unnamed power of log d as the first.

    Examples
    --------
    >>> from sklearn_cl.theory import train_forgetting_bound
    >>> terms = train_forgetting_bound(
    ...     n_features=10, n_samples=400, width=1e12, n_tasks=2, step_size=1.0, n_steps=100
    ... )
    >>> terms["sampling"], terms["width"]
    (0.5, 0.04)
    """
    check_positive(n_samples=n_samples, width=width, step_size=step_size, n_steps=n_steps)
    if not n_features >= 2:
        raise ValueError(f"XOR clusters need n_features of 2 or more. Got {n_features!r}.")
    time = step_size * n_steps
    drift = time * math.sqrt(_n_later(task, n_tasks)) / n_features
    return {
        "sampling": drift / math.sqrt(n_samples),
        "noise": drift / (n_features * math.log(n_features)),
        "width": (time * n_tasks) ** 2 / math.sqrt(width),
    }


@_documented()
def generalization_gap_bound(
    *, n_samples: float, width: float, n_tasks: int, step_size: float, n_steps: int, task: int = 0
) -> float:
    """Bound a task's delayed generalisation gap under a smooth, Lipschitz loss (Theorem 3).

    Returns
    -------
    bound : float
        (ηT/n)·exp(ηT·(L + 1) / √m), with its hidden constant taken as 1.

    Examples
    --------
    >>> from sklearn_cl.theory import generalization_gap_bound
    >>> generalization_gap_bound(
    ...     n_samples=1000, width=float("inf"), n_tasks=3, step_size=2.0, n_steps=100
    ... )
    0.2
    """
    check_positive(n_samples=n_samples, width=width, step_size=step_size, n_steps=n_steps)
    time = step_size * n_steps
    return time / n_samples * _exp(time * (_n_later(task, n_tasks) + 1) / math.sqrt(width))


@_documented()
def self_bounded_gap_bound(
    train_losses: Any, *, n_samples: float, width: float, step_size: float, task: int = 0
) -> float:
    """Bound the same gap from a run's training losses, under the log loss (Theorem 4).

    Parameters
    ----------
    train_losses : array-like of shape (n_tasks, n_steps)
        Each task's mean loss before each of its own steps: a full-batch net's "train_loss".
    task : int, default=0
        The task's position, from 0.

    Returns
    -------
    bound : float
        (η/n)·Σ own losses·exp(η·Σ later tasks' losses / √m), with hidden constants taken
        as 1. The theorem is about the mean of this over runs.

    Examples
    --------
    >>> from sklearn_cl.theory import self_bounded_gap_bound
    >>> self_bounded_gap_bound([[0.75, 0.25], [0, 0]], n_samples=10, width=100, step_size=2)
    0.2
    """
    check_positive(n_samples=n_samples, width=width, step_size=step_size)
    totals = check_array(train_losses, dtype=np.float64).sum(axis=1)
    later = totals[len(totals) - _n_later(task, len(totals)) :].sum()
    return float(step_size / n_samples * totals[task] * _exp(step_size * later / math.sqrt(width)))


@_documented()
def xor_requirements(*, n_features: int, n_tasks: int, step_size: float) -> dict[str, int]:
    """Return the sizes at which Theorems 1 and 2 promise that little is forgotten.

    Returns
    -------
    sizes : dict
        "n_samples" is d²K, "width" is d⁸K⁴, and "n_steps" is d²/η, with hidden constants
        and logarithms taken as 1.

    Examples
    --------
    >>> from sklearn_cl.theory import xor_requirements
    >>> xor_requirements(n_features=10, n_tasks=2, step_size=4.0)
    {'n_samples': 200, 'width': 1600000000, 'n_steps': 25}
    """
    check_positive(n_features=n_features, n_tasks=n_tasks, step_size=step_size)
    n_samples = int(n_features) ** 2 * int(n_tasks)
    n_steps = math.ceil(n_features**2 / step_size)
    return {"n_samples": n_samples, "width": n_samples**4, "n_steps": n_steps}


@_documented()
def effective_step_size(*, step_size: float, lam: float, n_steps: int) -> float:
    """Return the step with which plain descent ends where descent under L2 does.

    This is Proposition 1, which assumes that the loss's gradient stays constant over a
    task, as it does in the linear part of the loss at great width.

    Parameters
    ----------
    lam : float
        λ beside a mean loss. An estimator's ``lam`` is this times the call's rows.

    Returns
    -------
    step_size : float
        (1 − (1 − ηλ)ᵀ) / (λT), which is η at λ = 0.

    Examples
    --------
    >>> from sklearn_cl.theory import effective_step_size
    >>> effective_step_size(step_size=1.0, lam=0.5, n_steps=2)
    0.75
    """
    check_positive(step_size=step_size, n_steps=n_steps)
    shrink = step_size * lam
    if not 0 <= shrink < 2:
        raise ValueError(f"Descent needs 0 <= step_size * lam < 2 to converge. Got {shrink}.")
    if not shrink:
        return float(step_size)
    if shrink < 1:  # this form keeps its digits as λ goes to 0
        return -math.expm1(n_steps * math.log1p(-shrink)) / (lam * n_steps)
    return (1 - (1 - shrink) ** n_steps) / (lam * n_steps)


def _n_later(task: int, n_tasks: int) -> int:
    if not 0 <= task < n_tasks:
        raise ValueError(f"task counts from 0, and must be below {n_tasks}. Got {task!r}.")
    return n_tasks - 1 - task


def _exp(exponent: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(exponent))


# Gradient descent on the quadratic net, at a cost that does not depend on its width.
#
# The net is f(x) = xᵀ·M·x / 2, with M = (S₊ − S₋)/√m, where S± sums w·wᵀ over the units of each
# sign. A step multiplies every such w by I ∓ η·G/√m, where G is the mean of loss′·y·x·xᵀ. So two
# d × d matrices carry the whole net. They are kept as M and N = (S₊ + S₋)/m, which stay of order
# 1 as m grows, so that no digits are lost and m = ∞ is just another width.

# The derivative of each loss by the margin y·f.
_SLOPES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda margin: -np.ones_like(margin),
    "hinge": lambda margin: -1.0 * (margin < 1),
    "log_loss": lambda margin: -expit(-margin),
    "squared_error": lambda margin: margin - 1,
}


@_documented()
def simulate_quadratic_net(
    stream: Iterable[tuple[Any, Any, Any]],
    *,
    step_size: float,
    n_steps: int,
    width: float | None = None,
    initial_weights: Any = None,
    loss: str = "hinge",
    random_state: Seed = 0,
) -> Array:
    """Run plain full-batch descent over a stream, on the "ntk" net with quadratic activation.

    This equals ``ContinualMLPClassifier(parametrization="ntk", activation="quadratic",
    penalty="none", optimizer="sgd", batch_size=None, learning_rate_schedule="constant")``,
    but a step costs O(n·d² + d³) at any width.

    Parameters
    ----------
    stream : TaskStream or iterable of (X, y, task_id)
        The tasks, with labels −1 and 1.
    step_size : float
        η, on the mean loss.
    width : int or float, default=None
        m, the number of hidden units. Infinity gives the limit, in which the net is
        linear in its weights.
    initial_weights : array-like of shape (width, n_features), default=None
        The first layer to start from, instead of ``width``. The first half of its rows
        have the sign +1.
    loss : {"hinge", "linear", "log_loss", "squared_error"}, default="hinge"
        The loss.
    random_state : int, RandomState instance or None, default=0
        Seeds the N(0, 1) initial weights, of which only the two sums are drawn.

    Returns
    -------
    forms : ndarray of shape (n_tasks + 1, n_features, n_features)
        The net's M before training and after each task. Its output on x is xᵀ·M·x / 2.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_cl.datasets import make_xor_tasks
    >>> from sklearn_cl.theory import simulate_quadratic_net
    >>> stream = make_xor_tasks(3, 200, 10)
    >>> forms = simulate_quadratic_net(stream, width=10**12, step_size=0.5, n_steps=100)
    >>> X, y, _ = stream[0]
    >>> float(np.mean(np.sign(np.sum(X @ forms[-1] * X, axis=1)) == y))
    1.0
    """
    check_positive(step_size=step_size)
    check_scalar(n_steps, "n_steps", Integral, min_val=1)
    if loss not in _SLOPES:
        raise ValueError(f"loss must be one of {list(_SLOPES)}. Got {loss!r}.")
    if (width is None) == (initial_weights is None):
        raise ValueError("Give either width or initial_weights.")
    forms: list[Array] = []
    for X, y, task in stream:
        X, y = check_X_y(X, y, dtype=np.float64)
        if not np.isin(y, (-1, 1)).all():
            raise ValueError(f"Labels must be -1 and 1, but task {task!r} has {np.unique(y)}.")
        if not forms:
            M, N, m = _start(X.shape[1], width, initial_weights, draw_seed(random_state))
            forms.append(M)
        with np.errstate(over="ignore", invalid="ignore"):
            for step in range(n_steps):
                if step == 0 or loss != "linear":
                    slopes = y * _SLOPES[loss](y * np.sum(X @ M * X, axis=1) / 2)
                    E = X.T * slopes @ X * (step_size / len(X))
                M, N = M - E @ N - N @ E + E @ M @ E / m, N + (E @ N @ E - E @ M - M @ E) / m
        if not np.isfinite(M).all():
            raise ValueError(f"Training diverged on task {task!r}. Lower step_size or n_steps.")
        forms.append(M)
    return np.array(forms)


def _start(d: int, width: Any, weights: Any, seed: int) -> tuple[Array, Array, float]:
    """Return M, N and m."""
    rng = np.random.default_rng(seed)
    if weights is not None:
        halves = np.array_split(check_array(weights, dtype=np.float64), 2)
        width, (plus, minus) = sum(map(len, halves)), (half.T @ half for half in halves)
    elif width == math.inf:
        normal = rng.standard_normal((d, d))
        return (normal + normal.T) / math.sqrt(2), np.eye(d), width
    else:
        check_positive(width=width)
        plus, minus = (_wishart(d, count, rng) for count in (math.ceil(width / 2), int(width) // 2))
    return (plus - minus) / math.sqrt(width), (plus + minus) / width, width


def _wishart(d: int, count: int, rng: np.random.Generator) -> Array:
    """Draw Σ w·wᵀ over ``count`` standard normal w, by Bartlett's decomposition."""
    rank = min(d, count)
    factor = np.triu(rng.standard_normal((rank, d)), 1)
    factor[np.diag_indices(rank)] = np.sqrt(rng.chisquare(float(count) - np.arange(rank)))
    return factor.T @ factor
