"""One task id: its plain form, and which other ids it equals or could be mistaken for."""

import datetime as dt
from collections.abc import Hashable, Sequence
from contextlib import suppress
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from .frames import is_missing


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
