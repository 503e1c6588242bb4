"""Gradient descent on the quadratic net, at a cost that does not depend on its width.

The net is f(x) = xᵀ·M·x / 2, with M = (S₊ − S₋)/√m, where S± sums w·wᵀ over the units of each
sign. A step multiplies every such w by I ∓ η·G/√m, where G is the mean of loss′·y·x·xᵀ. So two
d × d matrices carry the whole net. They are kept as M and N = (S₊ + S₋)/m, which stay of order
1 as m grows, so that no digits are lost and m = ∞ is just another width.
"""

import math
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils import check_array, check_scalar, check_X_y

from .._utils.seeds import draw_seed
from .._utils.typing import Array, Seed
from ._checks import check_positive

# The derivative of each loss by the margin y·f.
_SLOPES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda margin: -np.ones_like(margin),
    "hinge": lambda margin: -1.0 * (margin < 1),
    "log_loss": lambda margin: -expit(-margin),
    "squared_error": lambda margin: margin - 1,
}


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
    n_steps : int
        T, the steps per task.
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
