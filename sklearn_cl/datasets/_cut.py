"""Streams that are made from one data set."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import ndimage, sparse
from sklearn.utils import check_array, check_scalar

from .._core.checks import draw_seed
from .._core.labels import read_labels
from .._core.rows import to_dense
from .._core.tables import drop_column, get_column, read_pair, take_pair
from .._core.task_ids import find_task, split_by_task
from .._typing import Array, Pair, Seed, Table
from ._stream import TaskStream, stream_by_rules

# Streams that deal the rows of one data set out to tasks.

_PERIODS = ("day", "week", "month", "quarter", "year")


def make_split_tasks(
    X: Table,
    y: Any = None,
    n_tasks: int | None = None,
    *,
    class_groups: Sequence[Sequence[Any]] | None = None,
    relabel: bool = False,
    random_state: Seed = None,
) -> TaskStream:
    """Give each task some of the classes, as in Split MNIST.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or torch Dataset
        The rows. The items of a Dataset are read only when a learner needs them.
    y : array-like of shape (n_samples,), default=None
        The labels. None takes them from a Dataset whose items are pairs (x, y).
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


# Streams in which every task sees the same rows, each through a change of its own.


def make_permuted_tasks(
    X: Table, y: Any, n_tasks: int = 10, *, random_state: Seed = 0
) -> TaskStream:
    """Shuffle the columns anew for each task after the first, as in Permuted MNIST.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame
        Numeric rows or images. A frame's values move, and its column names stay.
    y : array-like
        The targets, the same in every task.
    n_tasks : int, default=10
        The number of tasks.
    random_state : int, RandomState instance or None, default=0
        Seeds the permutations. The default is fixed, so that two calls on training and
        test rows agree. ``stream.with_data`` agrees whatever the seed.

    Returns
    -------
    stream : TaskStream
        Its ``definition`` has the "permutations".

    Examples
    --------
    >>> from sklearn_cl.datasets import make_permuted_tasks
    >>> train = make_permuted_tasks([[1, 2, 3, 4]], [0], n_tasks=2)
    >>> test = train.with_data([[10, 20, 30, 40]], [0])
    >>> bool((test[1][0] == 10 * train[1][0]).all())
    True
    """
    X, y = read_pair(X, y)
    check_scalar(n_tasks, "n_tasks", Integral, min_val=1)
    rng = np.random.default_rng(draw_seed(random_state))
    width = math.prod(X.shape[1:])
    orders = np.array([np.arange(width)] + [rng.permutation(width) for _ in range(n_tasks - 1)])
    rules = [partial(_permute, order) for order in orders]
    return stream_by_rules(X, y, rules, {"permutations": orders})


def _permute(order: Array, X: Table, y: Any) -> Pair:
    _check_width(X, len(order))
    if sparse.issparse(X):
        return X[:, order], y
    return _like(X, np.asarray(X).reshape(X.shape[0], -1).take(order, axis=1)), y


def make_rotated_tasks(
    X: Table,
    y: Any,
    n_tasks: int | None = None,
    *,
    angles: Sequence[float] | None = None,
    image_shape: tuple[int, ...] | None = None,
) -> TaskStream:
    """Turn the images further for each task, as in Rotated MNIST.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame
        Images, flat or of shape (n_samples, ..., height, width). They are interpolated
        linearly, and corners are filled with zeros.
    y : array-like
        The targets, the same in every task.
    n_tasks : int, default=None
        The angles step evenly from 0° up to, but not including, 180°. None takes 10.
    angles : sequence of float, default=None
        The angle of each task in degrees, anticlockwise, instead of ``n_tasks``.
    image_shape : tuple of int, default=None
        The shape of a flat row, ending in (height, width). None takes it to be square.

    Returns
    -------
    stream : TaskStream
        Its ``definition`` has the "angles" and the "image_shape".

    Examples
    --------
    >>> from sklearn_cl.datasets import make_rotated_tasks
    >>> make_rotated_tasks([[1, 2, 3, 4]], [0], angles=[0, 90])[1][0]
    array([[2., 4., 1., 3.]])
    """
    X, y = read_pair(X, y)
    if angles is not None and n_tasks is not None:
        raise ValueError("Give n_tasks or angles, not both.")
    if angles is None:
        n_tasks = check_scalar(10 if n_tasks is None else n_tasks, "n_tasks", Integral, min_val=1)
        angles = [180 * step / n_tasks for step in range(n_tasks)]
    width = math.prod(X.shape[1:])
    if image_shape is None:
        image_shape = X.shape[1:] if len(X.shape) > 2 else (math.isqrt(width),) * 2
    if len(image_shape) < 2 or math.prod(image_shape) != width:
        raise ValueError(
            f"Rows of {width} values are not images of shape {image_shape}. "
            "Give image_shape=(height, width)."
        )
    shape, angles = tuple(image_shape), [float(angle) for angle in angles]
    rules = [partial(_rotate, angle, shape) for angle in angles]
    return stream_by_rules(X, y, rules, {"angles": angles, "image_shape": shape})


def _rotate(angle: float, shape: tuple[int, ...], X: Table, y: Any) -> Pair:
    _check_width(X, math.prod(shape))
    dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
    images = to_dense(X, dtype).reshape(-1, *shape)
    turned = ndimage.rotate(
        images, angle, axes=(-2, -1), reshape=False, order=1, mode="grid-constant"
    )
    return _like(X, turned), y


def _check_width(X: Table, width: int) -> None:
    if math.prod(X.shape[1:]) != width:
        raise ValueError(f"These tasks are for rows of {width} values, but X has shape {X.shape}.")


def _like(X: Table, values: Array) -> Table:
    """Put new values in a container like X."""
    values = values.reshape(X.shape)
    if hasattr(X, "iloc"):
        return type(X)(values, index=X.index, columns=X.columns)
    if hasattr(X, "schema"):
        return type(X)(values, schema=X.columns, orient="row")
    return type(X)(values) if sparse.issparse(X) else values
