"""K-fold within each task."""

import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_scalar, metadata_routing

from .._core.checks import draw_seed
from .._core.tables import as_table, get_column
from .._core.task_ids import HOW_TO_ROUTE_IDS, split_by_task
from .._sklearn_compat import num_samples
from .._typing import Array, Seed, Table


class TaskKFold(BaseCrossValidator):
    """Split so that both sides of every fold hold rows of every task.

    Within a task, each class is spread over the folds as evenly as its size allows. Rows
    keep their order.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds. Every task needs at least this many rows.
    shuffle : bool, default=False
        Whether to deal rows to folds at random, instead of in consecutive runs.
    random_state : int, RandomState instance or None, default=None
        Seeds the shuffle.
    task_column : str or int, default=None
        The column of X that holds the task ids, for searches without metadata routing.

    Examples
    --------
    >>> from sklearn_cl.model_selection import TaskKFold
    >>> X, task = [[0]] * 6, [0, 0, 1, 1, 1, 1]
    >>> [test.tolist() for train, test in TaskKFold(2).split(X, task_id=task)]
    [[0, 2, 3], [1, 4, 5]]
    """

    __metadata_request__split = {"task_id": True, "groups": metadata_routing.UNUSED}

    def __init__(
        self,
        n_splits: int = 5,
        *,
        shuffle: bool = False,
        random_state: Seed = None,
        task_column: str | int | None = None,
    ) -> None:
        check_scalar(n_splits, "n_splits", Integral, min_val=2)
        if random_state is not None and not shuffle:
            raise ValueError("random_state has no effect without shuffling. Set shuffle=True.")
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state
        self.task_column = task_column

    def split(
        self, X: Table, y: Any = None, groups: Any = None, *, task_id: Any = None
    ) -> Iterator[tuple[Array, Array]]:
        """Return the row numbers of each fold's training and test side.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        y : array-like of shape (n_samples,), default=None
            The targets. If they are labels, the folds are stratified.
        groups : array-like of shape (n_samples,), default=None
            Stands in for ``task_id``, with a warning: a search does not pass it on to the
            estimator or the scorer.
        task_id : array-like of shape (n_samples,), default=None
            The task of each row.

        Returns
        -------
        folds : iterator of (ndarray, ndarray)
            The training rows and the test rows.
        """
        check_consistent_length(X, y)
        if task_id is None and self.task_column is not None:
            task_id = get_column(as_table(X), self.task_column)
        elif task_id is None and groups is not None:
            warnings.warn(
                "groups reaches only the splitter. Unless the estimator gets the ids too, it "
                f"learns all tasks at once and seems to forget nothing. {HOW_TO_ROUTE_IDS}",
                UserWarning,
                stacklevel=2,
            )
            task_id = groups
        if task_id is None:
            raise ValueError(f"TaskKFold got no task ids. {HOW_TO_ROUTE_IDS}")
        strata = _strata(y, num_samples(X))
        rng = np.random.default_rng(draw_seed(self.random_state)) if self.shuffle else None
        folds = np.empty(len(strata), dtype=int)
        for task, rows in split_by_task(task_id, len(strata), sort_strings=True):
            if len(rows) < self.n_splits:
                raise ValueError(
                    f"Task {task!r} has {len(rows)} rows, so some of the {self.n_splits} folds "
                    f"would lack it. Use TaskKFold(n_splits={max(len(rows), 2)}) with at least "
                    "that many rows in every task, or merge the task into another."
                )
            rows = rows if rng is None else rng.permutation(rows)
            rows = rows[np.argsort(strata[rows], kind="stable")]
            # Deal like cards to balance the folds, then gather each class's share in runs.
            dealt = np.arange(len(rows)) % self.n_splits
            folds[rows] = dealt[np.lexsort((dealt, strata[rows]))]
        return (
            (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
            for fold in range(self.n_splits)
        )

    def get_n_splits(
        self, X: Table = None, y: Any = None, groups: Any = None, *, task_id: Any = None
    ) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups, task_id : object, default=None
            Ignored.

        Returns
        -------
        n_splits : int
            The number of folds.
        """
        return self.n_splits


def _strata(y: Any, n_rows: int) -> Array:
    """Number the classes, or put all rows in one if y does not hold labels."""
    values = np.asarray(y)
    is_column = values.shape in {(n_rows,), (n_rows, 1)}
    if not is_column or (values.dtype.kind == "f" and (values != np.round(values)).any()):
        return np.zeros(n_rows, dtype=int)
    return np.unique(values.ravel(), return_inverse=True)[1]
