"""Streams that deal the rows of one data set out to tasks."""

from collections.abc import Hashable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_scalar

from .._utils.id_values import find_task
from .._utils.labels import read_labels
from .._utils.seeds import draw_seed
from .._utils.tables import drop_column, get_column, read_pair, take_pair
from .._utils.task_ids import split_by_task
from .._utils.typing import Array, Pair, Seed, Table
from ._stream import TaskStream, stream_by_rules

_PERIODS = ("day", "week", "month", "quarter", "year")


def make_split_tasks(
    X: Table,
    y: Any,
    n_tasks: int | None = None,
    *,
    class_groups: Sequence[Sequence[Any]] | None = None,
    relabel: bool = False,
    random_state: Seed = None,
) -> TaskStream:
    """Give each task some of the classes, as in Split MNIST.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame
        The rows.
    y : array-like of shape (n_samples,)
        The labels.
    n_tasks : int, default=None
        The classes are shared out as evenly as they can be, the first tasks taking any
        extra. None makes tasks of two classes.
    class_groups : sequence of sequences of labels, default=None
        The classes of each task, instead of ``n_tasks``. Others are left out.
    relabel : bool, default=False
        Whether to number each task's classes from 0, so that all tasks share labels.
    random_state : int, RandomState instance or None, default=None
        Shuffles the classes. None leaves them sorted.

    Returns
    -------
    stream : TaskStream
        Its ``definition`` has "class_groups" and "relabel".

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_cl.datasets import make_split_tasks
    >>> stream = make_split_tasks(*load_digits(return_X_y=True), n_tasks=5)
    >>> [sorted(set(y.tolist())) for X, y, task_id in stream]
    [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]
    """
    X, y = read_pair(X, y)
    classes = np.unique(read_labels(y))
    if class_groups is None:
        n_tasks = -(-len(classes) // 2) if n_tasks is None else n_tasks
        check_scalar(n_tasks, "n_tasks", Integral, min_val=1)
        if n_tasks > len(classes):
            raise ValueError(f"y has {len(classes)} classes, too few for n_tasks={n_tasks}.")
        if random_state is not None:
            classes = np.random.default_rng(draw_seed(random_state)).permutation(classes)
        groups = [np.sort(group).tolist() for group in np.array_split(classes, n_tasks)]
    else:
        if n_tasks is not None:
            raise ValueError("Give n_tasks or class_groups, not both.")
        groups = [np.atleast_1d(group).tolist() for group in class_groups]
        absent = {label for group in groups for label in group} - set(classes.tolist())
        if absent:
            raise ValueError(f"class_groups names {sorted(absent)}, but y has {classes.tolist()}.")
    rules = [partial(_rows_of_classes, group, relabel) for group in groups]
    return stream_by_rules(X, y, rules, {"class_groups": groups, "relabel": relabel})


def _rows_of_classes(group: list[Any], relabel: bool, X: Table, y: Any) -> Pair:
    labels = read_labels(y)
    rows = np.flatnonzero(np.isin(labels, group))
    X, y = take_pair(X, y, rows)
    return X, (labels[rows, None] == np.array(group)).argmax(axis=1) if relabel else y


def make_column_tasks(
    X: Table,
    y: Any,
    column: str | int,
    *,
    n_tasks: int | None = None,
    period: str | None = None,
    drop: bool = False,
) -> TaskStream:
    """Cut the rows into tasks by a column: by its values, its quantiles or its dates.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame
        The rows.
    y : array-like
        The targets.
    column : str or int
        The column's name or position. By default each of its values is a task, with that
        value as its id. They come sorted, or in an ordered categorical's order.
    n_tasks : int, default=None
        Cut numbers or dates at their quantiles instead, into tasks numbered from 0.
    period : {"day", "week", "month", "quarter", "year"}, default=None
        Cut dates by the calendar instead. A task's id is the first day of its period.
        Weeks start on Monday, and dates with a time zone are taken in their local time.
    drop : bool, default=False
        Whether to leave the column out of the tasks' rows.

    Returns
    -------
    stream : TaskStream
        Its ``definition`` has "column", "period" and the quantiles' "edges".

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_cl.datasets import make_column_tasks
    >>> X, y = load_diabetes(return_X_y=True)
    >>> [len(y) for X, y, task_id in make_column_tasks(X, y, 2, n_tasks=2)]
    [218, 224]
    """
    X, y = read_pair(X, y)
    if period is not None and (period not in _PERIODS or n_tasks is not None):
        raise ValueError(f"period must be one of {_PERIODS}, without n_tasks. Got {period!r}.")
    edges = None
    if n_tasks is not None:
        check_scalar(n_tasks, "n_tasks", Integral, min_val=1)
        edges = np.quantile(_as_numbers(get_column(X, column)), np.arange(1, n_tasks) / n_tasks)
    ids = [task for task, _ in _cut(X, column, period, edges)]
    if n_tasks is not None and len(ids) < n_tasks:
        raise ValueError(
            f"Column {column!r} has too many equal values to make {n_tasks} tasks. "
            "Lower n_tasks, or leave it out to make a task of each value."
        )
    rules = [partial(_rows_of_task, task, column, period, edges, drop) for task in ids]
    return stream_by_rules(X, y, rules, {"column": column, "period": period, "edges": edges}, ids)


def _cut(
    X: Table, column: str | int, period: str | None, edges: Array | None
) -> list[tuple[Hashable, Array]]:
    values = get_column(X, column)
    if edges is not None:
        values = np.digitize(_as_numbers(values), edges)
    elif period is not None:
        values = _first_days(_as_dates(values), period)
    return split_by_task(values, X.shape[0], sort_strings=True)


def _rows_of_task(
    task: Hashable,
    column: str | int,
    period: str | None,
    edges: Array | None,
    drop: bool,
    X: Table,
    y: Any,
) -> Pair:
    ids, groups = zip(*_cut(X, column, period, edges), strict=True)
    X, y = take_pair(X, y, (*groups, np.arange(0))[find_task(ids, task)])
    return drop_column(X, column) if drop else X, y


def _as_dates(values: Any) -> Array:
    if getattr(values.dtype, "tz", None):
        values = values.dt.tz_localize(None)
    elif getattr(values.dtype, "time_zone", None):
        values = values.dt.replace_time_zone(None)
    array = np.asarray(values)
    try:
        if array.dtype.kind in "biuf":
            raise ValueError("it holds numbers")
        dates = array.astype("datetime64[us]")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The column cannot be read as dates ({error}). Convert it, with pandas.to_datetime "
            "for example."
        ) from error
    if np.isnat(dates).any():
        raise ValueError("The column holds a missing date. Fill it in, or drop those rows.")
    return dates


def _as_numbers(values: Any) -> Array:
    array = np.asarray(values)
    if array.dtype.kind == "M" or hasattr(array[0], "isoformat"):
        return _as_dates(values).astype(np.int64)
    return check_array(array, ensure_2d=False, dtype=np.float64, input_name="column")


def _first_days(dates: Array, period: str) -> Array:
    if period == "week":
        return np.busday_offset(dates.astype("M8[D]"), 0, roll="backward", weekmask="Mon")
    if period == "quarter":
        months = dates.astype("M8[M]")
        return (months - months.astype(int) % 3).astype("M8[D]")
    return dates.astype(f"M8[{period[0].upper()}]").astype("M8[D]")
