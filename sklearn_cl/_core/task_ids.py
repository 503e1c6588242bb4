"""Task ids: which are the same, which rows form a task, and in which order tasks come."""

import datetime as dt
from collections.abc import Hashable, Sequence
from contextlib import suppress
from enum import Enum
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._typing import Array
from .tables import as_series, column_names, get_column, is_missing

# One task id: its plain form, and which other ids it equals or could be mistaken for.


def plain_id(value: Any) -> Hashable:
    """Turn numpy's and pandas' scalars into Python's, where those hold them exactly."""
    if not isinstance(value, Hashable):
        raise ValueError(f"A task id must be a number, a string or a date. Got {value!r}.")
    if is_missing(value):
        raise ValueError(
            f"task_id holds a missing value ({value!r}). Give every row an id, or drop those rows."
        )
    if hasattr(value, "to_pytimedelta"):
        value = value.to_timedelta64()  # type: ignore[attr-defined]
    elif hasattr(value, "to_pydatetime"):
        stamp: Any = value
        if not stamp.nanosecond:
            return stamp.to_pydatetime()
        value = stamp if stamp.tzinfo else stamp.to_datetime64()
    if isinstance(value, np.datetime64 | np.timedelta64) and isinstance(value.item(), int):
        coarse = value.astype(f"{value.dtype.kind}8[us]")  # Python's dates have no nanoseconds
        return coarse.item() if coarse == value else value
    if isinstance(value, np.float32 | np.float16) and value % 1:
        return float(str(value))  # as it was typed: 0.1, and not 0.10000000149
    return value.item() if isinstance(value, np.generic) else value


def identity(task: Hashable) -> Any:
    """Return a key that is equal for equal ids, and sorts them.

    A date equals its midnight, as it does in numpy and pandas. Moments with a time zone are
    compared in UTC, as Python takes the hour that comes twice in autumn for one.
    """
    if isinstance(task, np.datetime64 | np.timedelta64):
        coarse = task.astype(f"{task.dtype.kind}8[us]")
        return coarse.item(), (task - coarse) / np.timedelta64(1, "ns")
    if isinstance(task, dt.datetime):
        return (task.astimezone(dt.UTC) if task.tzinfo else task), 0
    if isinstance(task, dt.date):
        return dt.datetime.combine(task, dt.time()), 0
    return (task, 0) if isinstance(task, dt.timedelta) else task


def find_task(tasks: Sequence[Hashable], task: Hashable) -> int:
    """Return the position of ``task`` among ``tasks``, or their number if it is new."""
    # For ids of one plain type, the loops run in C, so a call's cost hardly grows with the tasks.
    if set(map(type, tasks)) <= {type(task), type(None)} and not isinstance(task, dt.datetime):
        return tasks.index(task) if task in tasks else len(tasks)
    keys, key = list(map(identity, tasks)), identity(task)
    if key in keys:
        return keys.index(key)
    spellings = _spellings(task)
    for known in tasks:
        if _form(known) != _form(task) and _spellings(known) & spellings:
            raise ValueError(
                f"task_id={task!r} differs only in type from the earlier task {known!r}. "
                "Give task ids one type throughout, and dates always or never a time zone."
            )
    return len(tasks)


def _form(task: Hashable) -> tuple[type, bool]:
    """Return an id's type, and whether it lacks a time zone."""
    cls = dt.datetime if isinstance(task, dt.datetime | np.datetime64) else type(task)
    return cls, getattr(task, "tzinfo", None) is None


def _spellings(task: Any) -> set[Any]:
    """What an id may turn into on its way through a text file or another container."""
    if task is None:
        return set()
    text = task.decode("utf-8", "replace") if isinstance(task, bytes) else str(task)
    spellings: set[Any] = {text}
    if isinstance(task, Enum):
        spellings |= {task.name, *_spellings(task.value)}
    with suppress(OverflowError, ValueError):
        spellings.add(float(task if isinstance(task, Real) else text))
    with suppress(ValueError):
        start = getattr(task, "start_time", task)  # a pandas Period
        if isinstance(start, str | dt.date):
            is_month = isinstance(task, str) and len(text) == len("2000-01")
            moment = dt.datetime.fromisoformat(f"{text}-01" if is_month else str(start))
            in_utc = moment.astimezone(dt.UTC) if moment.tzinfo else moment
            spellings |= {moment.replace(tzinfo=None), in_utc.replace(tzinfo=None)}
    return spellings


# Reading ``task_id``: which rows form a task, and in which order the tasks come.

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
    if len(column_names(task_id)) == 1:
        task_id = get_column(task_id, 0)  # as a series, it keeps the order of its categories
    # A plain list must not be coerced: numpy would turn [1, "a"] into strings.
    values = np.asarray(task_id, dtype=None if hasattr(task_id, "dtype") else object)
    if values.ndim == 0:
        return [(plain_id(values[()]), np.arange(n_rows))]
    if values.shape not in {(n_rows,), (n_rows, 1)}:
        raise ValueError(
            f"task_id has shape {values.shape}, but X has {n_rows} rows. "
            "Pass one id for the whole call, or one id per row."
        )

    # Find the distinct ids, and the rows of each.
    series = as_series(task_id)
    if values.dtype == object:
        seen: dict[Hashable, tuple[int, Hashable]] = {}
        codes = np.empty(n_rows, dtype=np.intp)
        for row, task in enumerate(map(plain_id, values.ravel())):
            codes[row] = seen.setdefault(identity(task), (len(seen), task))[0]
        ids = [task for _, task in seen.values()]
    else:
        distinct, codes = np.unique(values.ravel(), return_inverse=True)
        ids = [plain_id(value) for value in distinct]
        # polars hands its dates to numpy in UTC, and without their zone.
        if series is not None and getattr(series.dtype, "time_zone", None):
            if any(isinstance(task, np.datetime64) for task in ids):
                raise ValueError(
                    "task_id holds moments with a time zone and with nanoseconds, which Python's "
                    "dates cannot hold. Round them to microseconds."
                )
            ids = series.unique().sort().to_list()
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    tasks = list(zip(ids, groups, strict=True))

    # An ordered pandas categorical, also a bare one or an index, or a polars Enum gives the order.
    is_enum = series is not None and series.dtype == nw.Enum
    if is_enum or (series is None and getattr(task_id, "ordered", False)):
        holder: Any = task_id if series is None else series.dtype
        declared = list(map(plain_id, holder.categories))
        return sorted(tasks, key=lambda each: find_task(declared, each[0]))

    if not sort_strings and all(isinstance(task, str) for task in ids):
        for task, rows in tasks:
            if rows[-1] - rows[0] >= len(rows):
                raise ValueError(
                    f"The rows of task {task!r} are interleaved with those of other tasks, so the "
                    "order of these string ids is ambiguous. Sort the rows by task, use numbers or "
                    "dates as ids, or give the order with "
                    "pandas.Categorical(task_id, categories=[...], ordered=True)."
                )
        return sorted(tasks, key=lambda each: each[1][0])

    try:
        return sorted(tasks, key=lambda each: identity(each[0]))
    except TypeError:
        kinds = sorted({type(task).__name__ for task in ids})
        raise ValueError(
            f"task_id holds values that have no order ({', '.join(kinds)}). "
            "Give task ids one type throughout: numbers, dates or strings."
        ) from None
