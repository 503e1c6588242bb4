"""Reading ``task_id``: which rows form a task, and in which order the tasks come."""

import datetime as dt
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ._tables import get_column
from ._typing import Array

HOW_TO_ROUTE_IDS = (
    "Call sklearn.set_config(enable_metadata_routing=True), then search.fit(X, y, task_id=ids), "
    "or pass params={'task_id': ids} to cross_validate. Without routing, put the ids in a column "
    "of X, and use TaskSequence(estimator, task_column=...) and TaskKFold(task_column=...)."
)


def split_by_task(
    task_id: Any, n_rows: int, *, sort_strings: bool = False
) -> list[tuple[Hashable, Array]]:
    """Return (id, row numbers) for each distinct id, in the order of learning.

    Numbers and dates ascend, ordered categoricals follow their order, and strings come
    as they appear, provided that each task's rows stand together, unless ``sort_strings``.
    """
    if task_id is None:
        return [(None, np.arange(n_rows))]
    if len(getattr(task_id, "columns", ())) == 1:
        task_id = get_column(task_id, 0)  # as a series, it keeps the order of its categories
    # A plain list must not be coerced: numpy would turn [1, "a"] into strings.
    values = np.asarray(task_id, dtype=None if hasattr(task_id, "dtype") else object)
    if values.ndim == 0:
        return [(_plain_id(values[()]), np.arange(n_rows))]
    if values.shape not in {(n_rows,), (n_rows, 1)}:
        raise ValueError(
            f"task_id has shape {values.shape}, but X has {n_rows} rows. "
            "Pass one id for the whole call, or one id per row."
        )
    ids, codes = _factorize(values.ravel())
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    declared = _declared_order(task_id)
    if declared is not None:
        order = sorted(range(len(ids)), key=lambda i: find_task(declared, ids[i]))
    elif not sort_strings and all(isinstance(task, str) for task in ids):
        order = _order_of_appearance(ids, groups)
    else:
        order = _ascending_order(ids)
    return [(ids[i], groups[i]) for i in order]


def find_task(tasks: Sequence[Hashable], task: Hashable) -> int:
    """Return the position of ``task`` among ``tasks``, or their number if it is new."""
    # These loops run in C, so that a call's cost hardly grows with the number of tasks.
    key = _key(task)
    is_midnight = isinstance(key, dt.datetime) and not key.tzinfo and key.time() == dt.time()
    for form in (key, key.date()) if is_midnight else (key,):
        if form in tasks:
            return tasks.index(form)
    kinds = set(map(type, tasks))
    mixes_types = any(issubclass(kind, str) != isinstance(task, str) for kind in kinds)
    for known in tasks if mixes_types else ():
        if isinstance(known, str) != isinstance(task, str) and _spellings(known) & _spellings(task):
            raise ValueError(
                f"task_id={task!r} differs only in type from the earlier task {known!r}. "
                "Give task ids one type throughout."
            )
    return len(tasks)


def is_missing(value: Any) -> bool:
    """Tell None, NaN, NaT and pandas.NA from real values."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value
        return True


def _plain_id(value: Any) -> Hashable:
    if not isinstance(value, Hashable):
        raise ValueError(f"A task id must be a number, a string or a date. Got {value!r}.")
    if is_missing(value):
        raise ValueError(
            f"task_id holds a missing value ({value!r}). Give every row an id, or drop those rows."
        )
    if isinstance(value, np.datetime64) and isinstance(value.item(), int):
        value = value.astype("datetime64[us]")  # Python's dates have no nanoseconds
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "to_pytimedelta"):
        return value.to_pytimedelta()
    return value.to_pydatetime(warn=False) if hasattr(value, "to_pydatetime") else value


def _spellings(task: Hashable) -> set[str]:
    """How an id may come back from a text file."""
    is_whole = isinstance(task, int | float) and task % 1 == 0
    return {str(task), *((f"{task:.0f}", f"{task:.1f}") if is_whole else ())}


def _key(task: Hashable) -> Any:
    """Make a date equal to its midnight, as it is in numpy and pandas."""
    if isinstance(task, dt.date) and not isinstance(task, dt.datetime):
        return dt.datetime.combine(task, dt.time())
    return task


def _factorize(values: Array) -> tuple[list[Hashable], Array]:
    if values.dtype != object:
        distinct, codes = np.unique(values, return_inverse=True)
        return [_plain_id(value) for value in distinct], codes
    seen: dict[Hashable, tuple[int, Hashable]] = {}
    codes = np.empty(len(values), dtype=np.intp)
    for row, task in enumerate(map(_plain_id, values)):
        codes[row] = seen.setdefault(_key(task), (len(seen), task))[0]
    return [task for _, task in seen.values()], codes


def _declared_order(task_id: Any) -> list[Hashable] | None:
    """Return the categories of an ordered pandas categorical or of a polars Enum."""
    dtype: Any = getattr(task_id, "dtype", None)
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        return [_plain_id(category) for category in dtype.categories]
    return None


def _order_of_appearance(ids: list[Hashable], groups: list[Array]) -> list[int]:
    for task, rows in zip(ids, groups, strict=True):
        if rows[-1] - rows[0] >= len(rows):
            raise ValueError(
                f"The rows of task {task!r} are interleaved with those of other tasks, so the "
                "order of these string ids is ambiguous. Sort the rows by task, use numbers or "
                "dates as ids, or give the order with "
                "pandas.Categorical(task_id, categories=[...], ordered=True)."
            )
    return sorted(range(len(ids)), key=lambda i: groups[i][0])


def _ascending_order(ids: list[Hashable]) -> list[int]:
    try:
        return sorted(range(len(ids)), key=lambda i: _key(ids[i]))
    except TypeError:
        kinds = sorted({type(task).__name__ for task in ids})
        raise ValueError(
            f"task_id holds values that have no order ({', '.join(kinds)}). "
            "Give task ids one type throughout: numbers, dates or strings."
        ) from None
