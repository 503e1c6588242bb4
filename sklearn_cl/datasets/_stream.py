"""The lazy sequence of tasks that every maker returns."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any, Self, TypeAlias, overload

import numpy as np
from sklearn.model_selection import train_test_split

from .._core.checks import draw_seed
from .._core.rows import together
from .._core.tables import concatenate, read_pair, take_pair
from .._core.task_ids import split_by_task
from .._typing import Array, Pair, Seed, Table

Loader: TypeAlias = Callable[[], Pair]
Task: TypeAlias = tuple[Table, Any, Hashable]
Rule: TypeAlias = Callable[[Table, Any], Pair]


class TaskStream:
    """Tasks in order. Iterating yields ``(X, y, task_id)``, and can be done again.

    A task's rows are made when it is reached and are not kept, so a stream is no larger
    than the data it came from.

    Parameters
    ----------
    tasks : iterable
        For each task, a pair ``(X, y)``, or a function without arguments that returns one.
        For a torch Dataset whose items are (x, y), the pair is ``(dataset, None)``.
    task_ids : sequence, default=None
        One id per task. None numbers them from 0.

    Attributes
    ----------
    task_ids : list
        The ids, in order.
    definition : dict
        What a maker drew or chose to define the tasks, such as their permutations or
        means. ``evaluate_stream`` refuses train and test streams that differ in it.

    Examples
    --------
    >>> from sklearn_cl.datasets import TaskStream
    >>> stream = TaskStream([([[0], [1]], [0, 1]), ([[5]], [2])], task_ids=["may", "june"])
    >>> [(task_id, len(y)) for X, y, task_id in stream]
    [('may', 2), ('june', 1)]
    >>> stream.stack()[2]
    array([0, 0, 1])
    """

    def __init__(
        self, tasks: Iterable[Pair | Loader], task_ids: Iterable[Hashable] | None = None
    ) -> None:
        self._tasks = list(tasks)
        self.task_ids = list(range(len(self._tasks)) if task_ids is None else task_ids)
        self.definition: dict[str, Any] = {}
        self._rules: list[Rule] | None = None
        if not self._tasks:
            raise ValueError("A stream needs at least one task.")
        if not len(self.task_ids) == len(set(self.task_ids)) == len(self._tasks):
            raise ValueError(
                f"task_ids must name each of the {len(self._tasks)} tasks once. "
                f"Got {self.task_ids}."
            )
        if not all(callable(task) or len(task) == 2 for task in self._tasks):
            raise ValueError(
                "Each task must be a pair (X, y) or a function that returns one. "
                "Give ids through task_ids."
            )

    @classmethod
    def from_arrays(cls, X: Table, y: Any, task_id: Any) -> Self:
        """Make a stream of the tasks that ``fit(X, y, task_id=task_id)`` would learn.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        y : array-like
            The targets.
        task_id : array-like of shape (n_samples,)
            The task of each row.

        Returns
        -------
        stream : TaskStream
            One task per distinct id.
        """
        X, y, task_id = together(X, y, task_id)
        X, y = read_pair(X, y)
        ids, groups = zip(*split_by_task(task_id, len(y)), strict=True)
        return cls([partial(take_pair, X, y, rows) for rows in groups], ids)

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[Task]:
        return (self[position] for position in range(len(self)))

    @overload
    def __getitem__(self, position: int) -> Task: ...
    @overload
    def __getitem__(self, position: slice) -> Self: ...
    def __getitem__(self, position: int | slice) -> Task | Self:
        if isinstance(position, slice):
            part = type(self)(self._tasks[position], self.task_ids[position])
            part.definition, part._rules = self.definition, self._rules and self._rules[position]
            return part
        task, task_id = self._tasks[position], self.task_ids[position]
        X, y = read_pair(*(task() if callable(task) else task))
        if not len(y):
            raise ValueError(f"Task {task_id!r} has no rows. Use more data, or fewer tasks.")
        return X, y, task_id

    def __repr__(self) -> str:
        return f"TaskStream(task_ids={self.task_ids})"

    def stack(self) -> tuple[Table, Any, Array]:
        """Join all tasks, for ``fit`` and ``GridSearchCV``.

        Returns
        -------
        X : ndarray, sparse matrix or data frame
            All rows, task after task. The items of Datasets stay unread, in a search too.
        y : ndarray or series
            Their targets.
        task_id : ndarray of shape (n_samples,)
            Each row's position in the stream, so that ``fit`` keeps the stream's order.
        """
        Xs, ys, _ = zip(*self, strict=True)
        return concatenate(Xs), concatenate(ys), np.repeat(range(len(self)), list(map(len, ys)))

    def with_data(self, X: Table, y: Any = None) -> Self:
        """Make the same tasks from other rows, such as a test set.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The other rows. Those that belong to none of the tasks are left out.
        y : array-like, default=None
            Their targets. None takes them from a torch Dataset whose items are pairs (x, y).

        Returns
        -------
        stream : TaskStream
            A stream with this one's classes, cuts, permutations or angles.
        """
        if self._rules is None:
            raise ValueError(
                "This stream was not made by a rule that could apply to other rows. "
                "Use train_test_split to get a matching test stream."
            )
        X, y = read_pair(X, y)
        return self._with_tasks([partial(rule, X, y) for rule in self._rules])

    def train_test_split(
        self, test_size: float = 0.25, *, random_state: Seed = 0
    ) -> tuple[Self, Self]:
        """Split every task's rows at random, keeping its mix of classes where that can be done.

        Parameters
        ----------
        test_size : float or int, default=0.25
            The share, or the number, of each task's rows to test on.
        random_state : int, RandomState instance or None, default=0
            Seeds the split.

        Returns
        -------
        train, test : TaskStream
            Two streams of the same tasks.
        """
        split = partial(self._split, test_size=test_size, seed=draw_seed(random_state))
        train, test = (
            self._with_tasks([partial(split, position, side) for position in range(len(self))])
            for side in (0, 1)
        )
        return train, test

    def subsample(self, n_samples: int | Sequence[int], *, random_state: Seed = 0) -> Self:
        """Keep a random part of each task's rows.

        Parameters
        ----------
        n_samples : int or sequence of int
            The number of rows to keep of every task, or of each.
        random_state : int, RandomState instance or None, default=0
            Seeds the choice.

        Returns
        -------
        stream : TaskStream
            A stream of the same tasks.
        """
        seed = draw_seed(random_state)
        sizes = enumerate(sizes_per_task(n_samples, len(self)))
        return self._with_tasks([partial(self._sample, i, size, seed) for i, size in sizes])

    def _with_tasks(self, tasks: list[Any]) -> Self:
        stream = copy(self)
        stream._tasks = tasks
        return stream

    def _split(self, position: int, side: int, test_size: float, seed: int) -> Pair:
        X, y, _ = self[position]
        # One seed for all tasks: where they transform the same rows, none changes sides.
        split = partial(train_test_split, np.arange(len(y)), test_size=test_size, random_state=seed)
        try:
            sides = split(stratify=y)
        except ValueError:  # y is continuous, or some class is too small
            sides = split()
        return take_pair(X, y, np.sort(sides[side]))

    def _sample(self, position: int, size: int, seed: int) -> Pair:
        X, y, task_id = self[position]
        if size > len(y):
            raise ValueError(f"Task {task_id!r} has {len(y)} rows, fewer than n_samples={size}.")
        rows = np.random.default_rng([seed, position]).choice(len(y), size, replace=False)
        return take_pair(X, y, np.sort(rows))


def stream_by_rules(
    X: Table,
    y: Any,
    rules: Sequence[Rule],
    definition: dict[str, Any],
    task_ids: Iterable[Hashable] | None = None,
) -> TaskStream:
    """Make a stream whose tasks are ``rule(X, y)``, and which can repeat that on other rows."""
    stream = TaskStream([partial(rule, X, y) for rule in rules], task_ids)
    stream.definition, stream._rules = definition, list(rules)
    return stream


def sizes_per_task(n_samples: int | Sequence[int], n_tasks: int) -> list[int]:
    sizes = np.asarray(n_samples)
    if sizes.shape not in {(), (n_tasks,)} or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise ValueError(
            f"n_samples must be a positive integer, or {n_tasks} of them, one per task. "
            f"Got {n_samples!r}."
        )
    return np.broadcast_to(sizes, n_tasks).tolist()
