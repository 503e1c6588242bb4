"""What a run along a stream measured."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._typing import Array
from ..metrics import average_incremental_score, average_score, forgetting, intransigence


@dataclass(frozen=True, eq=False, repr=False)
class StreamResult:
    """The result of :func:`evaluate_stream`. Printing it gives a summary.

    Each parameter is also an attribute.

    Parameters
    ----------
    task_ids : list
        The tasks, in order.
    scores : ndarray of shape (n_tasks, n_tasks)
        R, where R[i, j] is the score on task j after learning task i. An entry is NaN if
        it was not measured, or if the metric cannot score classes that are yet to come.
    fit_times : ndarray of shape (n_tasks,)
        The seconds that each task took to learn.
    memory_bytes : ndarray of shape (n_tasks,)
        ``memory_bytes_`` after each task, or the pickled size of a learner without it.
    estimator : estimator
        The fitted copy. A Pipeline comes back inside a ``TaskSequence``.
    reference_scores : ndarray of shape (n_tasks, n_tasks), default=None
        R for a model fitted anew, after each task, on all rows so far.
    curve_steps : ndarray of shape (n_points,), default=None
        The training steps, counted over the whole stream, at which losses were measured.
    curve_losses : ndarray of shape (n_points, n_tasks), default=None
        Each task's mean loss at those steps. It is NaN until the task's classes are known.

    Attributes
    ----------
    scores_before_learning : ndarray of shape (n_tasks,)
        Each task's score just before it was learned, which is NaN for the first.

    Examples
    --------
    >>> from sklearn_cl import ContinualRidge
    >>> from sklearn_cl.datasets import make_regression_tasks
    >>> from sklearn_cl.model_selection import evaluate_stream
    >>> result = evaluate_stream(ContinualRidge(), *make_regression_tasks(3).train_test_split())
    >>> result.task_ids, result.scores.shape
    ([0, 1, 2], (3, 3))
    """

    task_ids: list[Hashable]
    scores: Array
    fit_times: Array
    memory_bytes: Array
    estimator: Any
    reference_scores: Array | None = None
    curve_steps: Array | None = None
    curve_losses: Array | None = None

    @property
    def scores_before_learning(self) -> Array:
        return np.append(np.nan, np.diagonal(self.scores, 1))

    def to_frame(self) -> pd.DataFrame:
        """Return a pandas frame with a row per measured entry of R.

        Returns
        -------
        frame : pandas.DataFrame
            Its columns are "after_task", "task", "score", the "fit_time" and "memory_bytes"
            of the former task, and "reference_score" if there is one.
        """
        after, task = np.nonzero(~np.isnan(self.scores))
        columns = {
            "after_task": [self.task_ids[i] for i in after],
            "task": [self.task_ids[j] for j in task],
            "score": self.scores[after, task],
            "fit_time": self.fit_times[after],
            "memory_bytes": self.memory_bytes[after],
        }
        if self.reference_scores is not None:
            columns["reference_score"] = self.reference_scores[after, task]
        return pd.DataFrame(columns)

    def summary(self) -> str:
        """Return a table with a line per task, and the main measures below it.

        Returns
        -------
        text : str
            What ``print(result)`` shows.
        """
        R = self.scores
        scores = {"before": self.scores_before_learning}
        if np.isnan(R[-1, -1]):
            measured = scores["before"][~np.isnan(scores["before"])]
            totals = {"mean score before learning": measured.mean()} if len(measured) else {}
        else:
            scores |= {"learned": np.diagonal(R), "final": R[-1]}
            totals = {
                "average score": average_score(R),
                "average incremental score": average_incremental_score(R),
                "forgetting": forgetting(R),
            }
            if self.reference_scores is not None:
                scores["all rows"] = self.reference_scores[-1]
                totals["intransigence"] = intransigence(R, self.reference_scores)
        columns = {
            "task": [str(task) for task in self.task_ids],
            **{name: [_format(value) for value in values] for name, values in scores.items()},
            "seconds": [f"{seconds:.2f}" for seconds in self.fit_times],
            "memory (kB)": [f"{size / 1000:,.1f}" for size in self.memory_bytes],
        }
        cells = [[name, *texts] for name, texts in columns.items()]
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        lines = ["  ".join(row) for row in zip(*padded, strict=True)]
        return "\n".join(lines + [f"{name}: {_format(value)}" for name, value in totals.items()])

    def __repr__(self) -> str:
        return self.summary()


def _format(score: float) -> str:
    if np.isnan(score):
        return "-"
    return f"{score:.3f}" if score == 0 or 1e-3 <= abs(score) < 1e5 else f"{score:.2e}"
