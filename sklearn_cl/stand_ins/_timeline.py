"""The order of tasks in time, and dropping those that leave the window or are forgotten.

Dated tasks go by their dates. Others go by their first arrival, which a forgotten task keeps, so
that a corrected month takes its old place. Numbers are no dates, as months wrap around.
"""

import datetime as dt
import re
import warnings
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._core.hashing import key_of, of_tasks
from .._core.task_ids import find_task, plain_id
from ..reading import FRAME, stacked
from ._state import StandInState
from .monitoring import TaskRecord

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


def _arrival_key(task: Hashable) -> int:
    return key_of(str(task)) >> 32


def place_task(state: StandInState, position: int, is_new: bool) -> tuple[StandInState, int]:
    """Return the state with a period for a call's rows, in its place in time, and that period.

    Late rows of a task join its period. Each call without an id starts one.
    """
    task = state.tasks[position]
    if not is_new and task is not None:
        return state, state.periods.index(position)
    state = replace(
        state,
        periods=(*state.periods, position),
        records=(*state.records, TaskRecord()) if is_new else state.records,
        n_rows=state.decay * state.n_rows,
        n_unfitted=state.decay * state.n_unfitted,
    )
    if task is None:
        check_order(state)
        return state, len(state.periods) - 1
    placed = sort_tasks(state)
    if placed.tasks.index(task) < n_expired(placed) and not are_dated(state.tasks):
        # The old place of this forgotten id has left the window, so it starts a new task.
        others = tuple(key for key in state.arrivals if key != _arrival_key(task))
        placed = replace(state, arrivals=others)
    return placed, placed.periods.index(placed.tasks.index(task))


def check_order(state: StandInState) -> None:
    """Refuse a mixture of dated and other ids, where the order of the tasks matters."""
    if not state.settings.window and state.settings.decay == 1:
        return
    by_kind = {moment_of(task) is not None: task for task in state.tasks}
    if len(by_kind) > 1:
        raise ValueError(
            f"decay and window go by the order of the tasks, but the id {by_kind[True]!r} is a "
            f"date and {by_kind[False]!r} is none. Give every task a date, a period or a string "
            "such as '2025-01', or give none of them one."
        )


def sort_tasks(state: StandInState) -> StandInState:
    """Sort the tasks and their periods from the oldest to the latest."""
    check_order(state)
    tasks, order = state.tasks, np.arange(len(state.periods))
    if are_dated(tasks):
        moments = np.array(list(map(moment_of, tasks)), object)
        order = np.argsort(moments[list(state.periods)], kind="stable")
    elif state.arrivals:
        known = {key: turn for turn, key in enumerate(state.arrivals)}
        turns = np.array([known.get(_arrival_key(tasks[p]), len(known)) for p in state.periods])
        # Each call without an id stays behind all that came before it.
        has_id = np.array([tasks[position] is not None for position in state.periods])
        turns = np.where(has_id, turns, np.maximum.accumulate(turns * has_id))
        order = np.argsort(turns, kind="stable")
    if (order == np.arange(len(order))).all():
        return state
    positions = list(dict.fromkeys(state.periods[period] for period in order))
    return replace(
        state,
        tasks=tuple(tasks[position] for position in positions),
        records=tuple(state.records[position] for position in positions),
        periods=tuple(np.argsort(positions)[np.array(state.periods)[order]].tolist()),
        store=state.store.renumber(np.argsort(order)),
        last_choice=None,
    )


def recount_rows(state: StandInState) -> StandInState:
    """Ask for a fresh choice of learner and a refit, after the kept stand-ins have changed."""
    latest, batches = len(state.periods) - 1, state.store.batches
    n_rows = sum(batch.n_rows * state.decay ** (latest - batch.periods[-1]) for batch in batches)
    return replace(state, n_rows=float(n_rows), last_choice=None, is_refit_due=True)


def n_expired(state: StandInState) -> int:
    """Count the tasks that lie before the window."""
    return max(len(state.tasks) - (state.settings.window or len(state.tasks)), 0)


def apply_window(state: StandInState) -> StandInState:
    """Drop the tasks that have left the window. Their digests stay, to tell a repeat."""
    if not (n_old := n_expired(state)):
        return state
    gone = _drawn_together(state, range(n_old))
    arrivals, last = state.arrivals, _arrival_key(state.tasks[n_old - 1])
    later = arrivals[arrivals.index(last) + 1 :] if last in arrivals else ()
    kept = replace(_drop_tasks(state, gone), arrivals=later)
    if others := [state.tasks[position] for position in sorted(gone) if position >= n_old]:
        warnings.warn(
            f"The small tasks {others} were drawn together with tasks that have left the "
            "window, and are forgotten too.",
            UserWarning,
            stacklevel=2,
        )
    return kept


def forget_tasks(state: StandInState, task_id: Any) -> StandInState:
    """Drop one task or several with their digests, but note their places for a later return."""
    is_known_tuple = type(task_id) is tuple and task_id in state.tasks
    positions = set()
    for task in task_id if pd.api.types.is_list_like(task_id) and not is_known_tuple else [task_id]:
        position = find_task(state.tasks, None if task is None else plain_id(task))
        if position == len(state.tasks):
            raise ValueError(f"There is no task {task!r}. The tasks are {list(state.tasks)}.")
        positions.add(position)
    named = [state.tasks[position] for position in sorted(positions)]
    if others := sorted(_drawn_together(state, positions) - positions):
        raise ValueError(
            f"The tasks {named} had so few rows that their stand-ins were drawn together with "
            f"those of {[state.tasks[each] for each in others]}, and cannot be told apart. To "
            "forget them all, pass forget a list of all these ids."
        )
    keys = () if are_dated(state.tasks) else map(_arrival_key, state.tasks)
    their_digests = of_tasks(state.digests, named)
    return replace(
        _drop_tasks(state, positions),
        arrivals=tuple(dict.fromkeys([*state.arrivals, *keys])),
        digests=tuple(each for each in state.digests if each not in their_digests),
    )


def _drawn_together(state: StandInState, positions: Collection[int]) -> set[int]:
    """Return the positions of these tasks, and of all others that would have to go with them."""
    gone, batches = set(positions), state.store.batches
    mixtures = [{state.periods[p] for p in b.periods} for b in batches if not b.is_blurred]
    while overlapping := [each for each in mixtures if each & gone and each - gone]:
        gone = gone.union(*overlapping)
    return gone


def _drop_tasks(state: StandInState, gone: Collection[int]) -> StandInState:
    """Drop the tasks at these positions, and the columns and classes that only they had."""
    kept = [position for position in range(len(state.tasks)) if position not in gone]
    if not kept:
        raise ValueError("That would leave no rows. To start from none, use sklearn.base.clone.")
    store = state.store.drop_periods(np.isin(state.periods, kept))

    given = {name for batch in store.batches for name in batch.given}
    filled = {name for batch in store.batches for name in batch.filled}
    schema = state.schema.restricted(given, filled, stacked([b.header for b in store.batches]))
    columns = state.columns
    if schema.container == FRAME and columns is not None:
        columns = columns.restricted(given)

    if (labels := state.labels) is not None:
        met = {label for batch in store.batches for label in batch.met_classes}
        names = labels.by_output.tolist()
        is_kept = np.array([name in met or labels.is_declared for name in names])
        if labels.is_multilabel and not isinstance(names[0], str):  # they go by position
            is_kept = np.cumsum(is_kept[::-1])[::-1] > 0
        if not is_kept.any():
            raise ValueError("That would leave no class. To start anew, use sklearn.base.clone.")
        labels = labels.of_outputs(np.flatnonzero(is_kept))
        store = store.relabel({n: n if k else None for n, k in zip(names, is_kept, strict=True)})

    periods = np.searchsorted(kept, [task for task in state.periods if task not in gone])
    state = replace(
        state,
        tasks=tuple(state.tasks[position] for position in kept),
        records=tuple(state.records[position] for position in kept),
        periods=tuple(periods.tolist()),
        schema=schema,
        columns=columns,
        labels=labels,
        store=store.drop_columns(store.sums.by_column().keys() - filled),
    )
    return recount_rows(state)
