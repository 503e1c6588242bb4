"""Pure functions of the score matrix. Entries that a function does not read may be NaN."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from .._core.docstrings import documented
from .._typing import Array

_REFERENCES = ("learned", "best_before", "best")
_ARGUMENTS = """
scores : array-like of shape (n_tasks, n_tasks)
    R, where R[i, j] is the score on task j after learning task i.
train_losses : array-like of shape (n_tasks, n_tasks)
    Entry [i, j] is the mean loss on task j's training rows after learning task i.
test_losses : array-like of shape (n_tasks, n_tasks)
    Entry [i, j] is the mean loss on task j's test rows after learning task i.
average : bool
    Whether to return the mean over tasks.
greater_is_better : bool
    False if R holds losses.
"""
_RESULTS = """
forgetting : float or ndarray of shape (n_tasks - 1,)
    The value of each task but the last, or their mean.
"""
_documented = partial(documented, arguments=_ARGUMENTS, results=_RESULTS)


class LazyScores:
    """A score matrix whose entry ``R(after, task)`` is computed when it is first read."""

    def __init__(self, n_tasks: int, compute: Callable[[int, int], float]) -> None:
        self.n_tasks, self._entry = n_tasks, cache(compute)

    def __call__(self, after: int, task: int) -> float:
        return self._entry(after, task)


@_documented()
def average_score(scores: Any) -> float:
    """Return the mean score over all tasks at the end of the stream.

    Returns
    -------
    score : float
        The mean of R's last row.

    Examples
    --------
    >>> from sklearn_cl.metrics import average_score
    >>> average_score([[1.0, 0.0], [0.5, 1.0]])
    0.75
    """
    R = _read(scores)
    return _mean_so_far(R, R.n_tasks - 1)


@_documented()
def average_incremental_score(scores: Any) -> float:
    """Return the mean, over the stream, of the mean score on the tasks learned so far.

    Returns
    -------
    score : float
        The mean over i of the mean of R[i, :i + 1].

    Examples
    --------
    >>> from sklearn_cl.metrics import average_incremental_score
    >>> average_incremental_score([[1.0, 0.0], [0.5, 1.0]])
    0.875
    """
    R = _read(scores)
    return float(np.mean([_mean_so_far(R, i) for i in range(R.n_tasks)]))


@_documented("forgetting")
def forgetting(
    scores: Any, *, reference: str = "learned", average: bool = True, greater_is_better: bool = True
) -> Any:
    """Return how much worse each task but the last is at the end than it once was.

    Parameters
    ----------
    reference : {"learned", "best_before", "best"}, default="learned"
        What the final score is set against: the score just after the task was learned
        (as in Avalanche), its best from then until before the last task (Chaudhry et al.),
        or its best from then on, which makes forgetting non-negative (Mammoth).
    average : bool, default=True
        Whether to return the mean over tasks, which is 0 for a single task.
    greater_is_better : bool, default=True
        False if R holds losses. Either way, a positive result means that the model got worse.

    Examples
    --------
    >>> from sklearn_cl.metrics import forgetting
    >>> forgetting([[1.0, 0.0], [0.75, 1.0]])
    0.25
    """
    if reference not in _REFERENCES:
        raise ValueError(f"reference must be one of {_REFERENCES}. Got {reference!r}.")
    R, sign = _read(scores), _sign(greater_is_better)
    last = R.n_tasks - 1
    drops = []
    for j in range(last):
        stop = {"learned": j + 1, "best_before": last, "best": last + 1}[reference]
        drops.append(max(sign * (R(i, j) - R(last, j)) for i in range(j, stop)))
    return _reduce(drops, average)


@_documented()
def backward_transfer(scores: Any, *, average: bool = True, greater_is_better: bool = True) -> Any:
    """Return how much later tasks improved each earlier one: minus the default forgetting.

    Returns
    -------
    transfer : float or ndarray of shape (n_tasks - 1,)
        R[-1, j] − R[j, j] for each task j but the last, or their mean.

    Examples
    --------
    >>> from sklearn_cl.metrics import backward_transfer
    >>> backward_transfer([[1.0, 0.0], [0.75, 1.0]])
    -0.25
    """
    return 0.0 - forgetting(scores, average=average, greater_is_better=greater_is_better)


@_documented()
def forward_transfer(
    scores: Any, baseline: Any = 0.0, *, average: bool = True, greater_is_better: bool = True
) -> Any:
    """Return how much better than a baseline each task was just before it was learned.

    Parameters
    ----------
    baseline : float or array-like of shape (n_tasks,), default=0.0
        The score of a model that has learned nothing.

    Returns
    -------
    transfer : float or ndarray of shape (n_tasks - 1,)
        R[j - 1, j] − baseline[j] for each task j but the first, or their mean.

    Examples
    --------
    >>> from sklearn_cl.metrics import forward_transfer
    >>> forward_transfer([[1.0, 0.75], [1.0, 1.0]], baseline=0.5)
    0.25
    """
    R, sign = _read(scores), _sign(greater_is_better)
    baseline = _per_task(baseline, R.n_tasks, "baseline")
    return _reduce([sign * (R(j - 1, j) - baseline[j]) for j in range(1, R.n_tasks)], average)


@_documented()
def intransigence(
    scores: Any, reference: Any, *, average: bool = True, greater_is_better: bool = True
) -> Any:
    """Return how much worse each new task was learned than by a model that kept all rows.

    Parameters
    ----------
    reference : array-like of shape (n_tasks,) or (n_tasks, n_tasks)
        The score on task j of a model trained on tasks 0 to j at once, or a score matrix
        with that on its diagonal, such as ``evaluate_stream``'s ``reference_scores``.
    greater_is_better : bool, default=True
        False if both hold losses.

    Returns
    -------
    intransigence : float or ndarray of shape (n_tasks,)
        reference[j] − R[j, j] for each task j, or their mean.

    Examples
    --------
    >>> from sklearn_cl.metrics import intransigence
    >>> intransigence([[1.0, 0.0], [1.0, 0.5]], reference=[1.0, 1.0], average=False)
    array([0. , 0.5])
    """
    R, sign = _read(scores), _sign(greater_is_better)
    reference = np.diagonal(reference) if np.ndim(reference) == 2 else reference
    reference = _per_task(reference, R.n_tasks, "reference")
    return _reduce([sign * (reference[j] - R(j, j)) for j in range(R.n_tasks)], average)


@_documented("forgetting")
def train_time_forgetting(train_losses: Any, *, average: bool = True) -> Any:
    """Return the rise in each task's training loss since it was learned.

    Examples
    --------
    >>> from sklearn_cl.metrics import train_time_forgetting
    >>> train_time_forgetting([[0.25, 1.0], [0.75, 0.25]])
    0.5
    """
    return forgetting(train_losses, average=average, greater_is_better=False)


@_documented("forgetting")
def test_time_forgetting(test_losses: Any, *, average: bool = True) -> Any:  # noqa: PT028
    """Return the rise in each task's test loss since it was learned.

    Examples
    --------
    >>> from sklearn_cl.metrics import test_time_forgetting
    >>> test_time_forgetting([[0.5, 1.0], [0.75, 0.5]])
    0.25
    """
    return forgetting(test_losses, average=average, greater_is_better=False)


# Keeps pytest from running it as a test in the modules that import it.
test_time_forgetting.__test__ = False  # type: ignore[attr-defined]


@_documented()
def delayed_generalization_gap(train_losses: Any, test_losses: Any, *, average: bool = True) -> Any:
    """Return each earlier task's test loss minus its training loss, at the end of the stream.

    Test-time forgetting is at most train-time forgetting plus this gap, provided that a
    task's test loss was no lower than its training loss when it was learned.

    Returns
    -------
    gap : float or ndarray of shape (n_tasks - 1,)
        The value of each task but the last, or their mean.

    Examples
    --------
    >>> from sklearn_cl.metrics import delayed_generalization_gap
    >>> delayed_generalization_gap([[0.0, 1.0], [0.5, 0.0]], [[0.5, 1.0], [0.75, 0.5]])
    0.25
    """
    train, test = _read(train_losses), _read(test_losses)
    if train.n_tasks != test.n_tasks:
        raise ValueError(
            f"train_losses has {train.n_tasks} tasks and test_losses {test.n_tasks}. "
            "Both must come from the same run."
        )
    last = train.n_tasks - 1
    return _reduce([test(last, j) - train(last, j) for j in range(last)], average)


def _read(scores: Any) -> LazyScores:
    """Take a square matrix, or the rows of its lower triangle. A NaN is an error once read."""
    if isinstance(scores, LazyScores):
        return scores
    if isinstance(scores, list) and all(np.shape(row) == (i + 1,) for i, row in enumerate(scores)):
        scores = [[*row] + [np.nan] * (len(scores) - len(row)) for row in scores]
    matrix = np.asarray(scores, dtype=np.float64)
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise ValueError(
            "The score matrix must be square, with a row for the time after each task and a "
            f"column for each task. Got shape {matrix.shape}."
        )

    def entry(after: int, task: int) -> float:
        if not np.isfinite(matrix[after, task]):
            raise ValueError(
                f"This measure needs R[{after}, {task}], the score on task {task} after task "
                f"{after}, which is {matrix[after, task]}. Evaluate with a test stream."
            )
        return float(matrix[after, task])

    return LazyScores(len(matrix), entry)


def _mean_so_far(R: LazyScores, after: int) -> float:
    return float(np.mean([R(after, j) for j in range(after + 1)]))


def _per_task(values: Any, n_tasks: int, name: str) -> Array:
    array = np.asarray(values, dtype=np.float64)
    if array.shape not in {(), (n_tasks,)} or not np.isfinite(array).all():
        raise ValueError(f"{name} must be one finite number, or {n_tasks} of them. Got {values!r}.")
    return np.broadcast_to(array, n_tasks)


def _sign(greater_is_better: bool) -> int:
    return 1 if greater_is_better else -1


def _reduce(values: list[float], average: bool) -> float | Array:
    if not average:
        return np.array(values)
    return float(np.mean(values)) if values else 0.0
