"""The order of tasks in time, by which they decay and leave a window.

Dated tasks go by their dates. Others go by their first arrival, which a forgotten task keeps, so
that a corrected month takes its old place. Numbers are no dates, as months wrap around.
"""

import datetime as dt
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from ..._core.hashing import key_of
from ..._typing import Array

_ISO_START = re.compile(r"[0-9]{4}-")


def moment_of(task: Hashable) -> dt.datetime | None:
    """Return when a task starts, if its id is a date, a period or a date in ISO's spelling."""
    if isinstance(task, str):
        with suppress(ValueError):
            if _ISO_START.match(task):
                is_month = len(task) == len("2000-01")
                return moment_of(dt.datetime.fromisoformat(task + "-01" * is_month))
        return None
    if isinstance(task, pd.Period | np.datetime64):
        task = task.start_time if isinstance(task, pd.Period) else pd.Timestamp(task)
    if isinstance(task, dt.datetime):
        return task.astimezone(dt.UTC).replace(tzinfo=None) if task.tzinfo else task
    return dt.datetime.combine(task, dt.time()) if isinstance(task, dt.date) else None


def are_dated(tasks: Sequence[Hashable]) -> bool:
    return all(moment_of(task) is not None for task in tasks)


def check_one_kind(tasks: Sequence[Hashable]) -> None:
    by_kind = {moment_of(task) is not None: task for task in tasks}
    if len(by_kind) > 1:
        raise ValueError(
            f"decay and window go by the order of the tasks, but the id {by_kind[True]!r} is a "
            f"date and {by_kind[False]!r} is none. Give every task a date, a period or a string "
            "such as '2025-01', or give none of them one."
        )


def arrival_key(task: Hashable) -> int:
    return key_of(str(task)) >> 32


def period_order(
    tasks: Sequence[Hashable], periods: Sequence[int], arrivals: Sequence[int]
) -> Array:
    """Return the periods from the oldest to the latest. Each has its task's place in ``periods``.

    ``arrivals`` has the ``arrival_key`` of each task up to the last time that one was forgotten.
    """
    if are_dated(tasks):
        moments = np.array(list(map(moment_of, tasks)), object)
        return np.argsort(moments[list(periods)], kind="stable")
    if not arrivals:
        return np.arange(len(periods))
    known = {key: turn for turn, key in enumerate(arrivals)}
    turns = np.array([known.get(arrival_key(tasks[each]), len(known)) for each in periods])
    # Each call without an id stays behind all that came before it.
    has_id = np.array([tasks[each] is not None for each in periods])
    return np.argsort(np.where(has_id, turns, np.maximum.accumulate(turns * has_id)), kind="stable")
