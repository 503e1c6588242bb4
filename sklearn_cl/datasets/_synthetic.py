"""The generated streams of the two papers."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_scalar

from .._core.checks import draw_seed
from .._core.docstrings import documented
from .._typing import Array, Pair, Seed
from ._stream import TaskStream, sizes_per_task

Sampler = Callable[[Array, float, int, np.random.Generator], Pair]

_ARGUMENTS = """
n_tasks : int
    The number of tasks.
n_samples : int or sequence of int
    The rows of every task, or of each.
n_features : int
    The dimension.
noise : float
    σ.
random_state : int, RandomState instance or None
    Seeds the means and the rows.
"""
_documented = partial(documented, arguments=_ARGUMENTS)


@_documented()
def make_xor_tasks(
    n_tasks: int = 3,
    n_samples: int | Sequence[int] = 1000,
    n_features: int = 50,
    *,
    mean_norm: float = 1.0,
    noise: float = 0.1,
    random_state: Seed = 0,
) -> TaskStream:
    """Generate XOR clusters: x ~ N(±μ₊, σ²I) for y = 1, and N(±μ₋, σ²I) for y = −1.

    All means of all tasks are orthogonal. No linear model can learn such a task. Get a
    test stream with the same means from ``stream.train_test_split``.

    Parameters
    ----------
    n_tasks : int, default=3
        At most ``n_features / 2``.
    mean_norm : float, default=1.0
        The length of each mean.

    Returns
    -------
    stream : TaskStream
        Its ``definition`` has the "noise", and "means" of shape (n_tasks, 2, n_features),
        with μ₋ before μ₊.

    Examples
    --------
    >>> from sklearn_cl.datasets import make_xor_tasks
    >>> [X.shape for X, y, task_id in make_xor_tasks(2, [100, 300], 4)]
    [(100, 4), (300, 4)]
    """
    seed = draw_seed(random_state)
    directions = _random_rows(n_tasks, n_features, seed, per_task=2)
    check_scalar(mean_norm, "mean_norm", Real, min_val=0)
    if 2 * n_tasks > n_features:
        raise ValueError(
            f"{n_tasks} tasks need {2 * n_tasks} orthogonal means, which do not fit in "
            f"n_features={n_features}. Raise n_features, or lower n_tasks."
        )
    means = mean_norm * np.linalg.qr(directions.T)[0].T.reshape(n_tasks, 2, n_features)
    return _stream(_sample_xor, "means", means, noise, n_samples, seed)


@_documented()
def make_gaussian_mixture_tasks(
    n_tasks: int = 2,
    n_samples: int | Sequence[int] = 1000,
    n_features: int = 50,
    *,
    means: Any = None,
    noise: float = 0.5,
    random_state: Seed = 0,
) -> TaskStream:
    """Generate two-class mixtures: x ~ N(y·μ, σ²I) for y = ±1, with a mean μ per task.

    Get a test stream with the same means from ``stream.train_test_split``.

    Parameters
    ----------
    means : array-like of shape (n_tasks, n_features), default=None
        Its shape overrides ``n_tasks`` and ``n_features``. None draws unit vectors.

    Returns
    -------
    stream : TaskStream
        Its ``definition`` has the "means" and the "noise".

    Examples
    --------
    >>> from sklearn_cl.datasets import make_gaussian_mixture_tasks
    >>> X, y, task_id = make_gaussian_mixture_tasks(means=[[3.0]], noise=0.0)[0]
    >>> bool((X[:, 0] == 3 * y).all())
    True
    """
    seed = draw_seed(random_state)
    means = _given_or_unit_rows(means, "means", n_tasks, n_features, seed)
    return _stream(_sample_mixture, "means", means, noise, n_samples, seed)


@_documented()
def make_regression_tasks(
    n_tasks: int = 2,
    n_samples: int | Sequence[int] = 1000,
    n_features: int = 50,
    *,
    coefs: Any = None,
    noise: float = 0.1,
    random_state: Seed = 0,
) -> TaskStream:
    """Generate linear tasks: y = ⟨x, θ⟩ + N(0, σ²) for x ~ N(0, I), with a θ per task.

    The best single model is the mean of the θ. Get a test stream with the same θ from
    ``stream.train_test_split``.

    Parameters
    ----------
    coefs : array-like of shape (n_tasks, n_features), default=None
        Its shape overrides ``n_tasks`` and ``n_features``. None draws unit vectors.
    random_state : int, RandomState instance or None, default=0
        Seeds the coefficients and the rows.

    Returns
    -------
    stream : TaskStream
        Its ``definition`` has the "coefs" and the "noise".

    Examples
    --------
    >>> from sklearn_cl.datasets import make_regression_tasks
    >>> make_regression_tasks(3, n_features=5).definition["coefs"].shape
    (3, 5)
    """
    seed = draw_seed(random_state)
    coefs = _given_or_unit_rows(coefs, "coefs", n_tasks, n_features, seed)
    return _stream(_sample_linear, "coefs", coefs, noise, n_samples, seed)


def _sample_xor(means: Array, noise: float, size: int, rng: np.random.Generator) -> Pair:
    side, sign = rng.integers(2, size=size), rng.choice([-1, 1], size=(size, 1))
    return rng.normal(sign * means[side], noise), 2 * side - 1


def _sample_mixture(mean: Array, noise: float, size: int, rng: np.random.Generator) -> Pair:
    y = rng.choice([-1, 1], size=size)
    return rng.normal(np.outer(y, mean), noise), y


def _sample_linear(coef: Array, noise: float, size: int, rng: np.random.Generator) -> Pair:
    X = rng.standard_normal((size, len(coef)))
    return X, rng.normal(X @ coef, noise)


def _random_rows(n_tasks: int, n_features: int, seed: int, per_task: int = 1) -> Array:
    check_scalar(n_tasks, "n_tasks", Integral, min_val=1)
    check_scalar(n_features, "n_features", Integral, min_val=1)
    return np.random.default_rng(seed).standard_normal((per_task * n_tasks, n_features))


def _given_or_unit_rows(given: Any, name: str, n_tasks: int, n_features: int, seed: int) -> Array:
    if given is not None:
        return check_array(given, dtype=np.float64, copy=True, input_name=name)
    rows = _random_rows(n_tasks, n_features, seed)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _stream(
    sampler: Sampler, name: str, by_task: Array, noise: float, n_samples: Any, seed: int
) -> TaskStream:
    """Make a stream that draws each task from its entry of ``by_task``, alike at every pass."""
    check_scalar(noise, "noise", Real, min_val=0)
    sizes = sizes_per_task(n_samples, len(by_task))
    stream = TaskStream(
        partial(_draw, sampler, by_task[i], noise, size, (seed, i + 1))
        for i, size in enumerate(sizes)
    )
    stream.definition = {name: by_task, "noise": noise}
    return stream


def _draw(sampler: Sampler, values: Array, noise: float, size: int, seed: tuple[int, int]) -> Pair:
    return sampler(values, noise, size, np.random.default_rng(seed))
