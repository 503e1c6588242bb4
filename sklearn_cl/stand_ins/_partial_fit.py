"""One ``partial_fit`` or ``fit``, from raw rows to a refit. ``learn_tasks`` tells the story."""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from tqdm.auto import tqdm

from .._core.backend import TaskRows
from .._core.hashing import LEAST_ROWS, digest_of, tasks_with
from .._core.rows import RemoteRows, spaced, take_rows
from .._core.tables import as_table
from .._core.task_estimator import unless_repeated
from .._core.task_ids import find_task
from .._typing import Array, Table
from ..reading import DIGITS_OF_ID, ID, Choices, Schema, read_choices
from . import _tuned
from ._editing import hide_id_columns
from ._rows import BITS_OF_TARGETS, LARGEST_NUMBER, Batch, Rows, digest_from, fingerprint_of
from ._state import StandInState
from ._timeline import apply_window, are_dated, moment_of, n_expired, place_task
from .drawing import Recipe, draw_stand_ins
from .keeping import IdSums, SumContext, sum_ids
from .learning import Model, one_blas_thread
from .monitoring import TaskRecord, score_rows


def learn_tasks(
    self: Any, before: StandInState, tasks: list[TaskRows], is_fit: bool
) -> StandInState | None:
    """Turn each task of a validated call into stand-ins, and then refit once on all stand-ins.

    This is the method ``StandInEstimator._learn_tasks``. Each task's X is still as the user gave
    it. Return the state that follows ``before``, or None if each task was a repeat or weightless.
    """
    if not is_fit and self._state and self._state.shuffled:  # this call upgrades it from format 3
        tasks = [task for task in tasks if not _repeats_call_of_format_3(self._state, task)]

    # ``state`` becomes ``learned`` only at the end of a task, so a skipped one leaves no trace.
    learned, choices = None, read_choices(self)
    for task in _in_order_of_time(tasks, before.settings.verbose):
        # Encode the task's targets, and give it its period: its place in time.
        state, task = self._start_task(learned or before, task)
        state, indices = _drop_weightless_classes(state, task.y, task.rows)
        if not (n_rows := len(indices)):
            continue
        state, y, classes = encode_targets(state, task.y[indices])
        state, period = place_task(state, task.position, task.is_new)
        targets = _TaskTargets(y, classes, task.weight[indices], period)
        is_large, is_remote = n_rows >= _tuned.ROWS_FOR_REFIT, isinstance(task.X, RemoteRows)
        if is_remote and is_large:  # Dask's workers take the steps below
            learned = _learn_on_workers(state, task.X, indices, targets, choices) or learned
            continue

        # Read the task's rows of X. From here on, X is ``rows.table``, of floats.
        has_all_rows = n_rows == len(task.weight) and not is_remote
        X = task.X if has_all_rows else as_table(take_rows(task.X, indices))
        schema, rows = _read_rows(X, targets, state.schema, choices)

        # Skip a repeat. If these cells show that a column holds ids, earlier stand-ins lose those.
        digest = digest_from(fingerprint_of(rows)) if n_rows >= LEAST_ROWS else None
        if (noted := unless_repeated(state, state.periods[period], digest, n_rows)) is None:
            continue
        _check_late_rows(state, period, digest, n_rows)
        found_ids = schema.names_of(ID) - state.schema.names_of(ID) - schema.listed_ids(choices)
        _warn_of_amounts(found_ids, rows)
        state = hide_id_columns(replace(noted, schema=schema))

        # Sum y by id. An id column then shows only its gaps, and its running means are new columns.
        means_before, sums = dict[str, Array](), IdSums()
        if rows.table.is_category.any():
            context = state.store.sum_context(state.decay, state.seed)
            rows, means_before, sums = sum_ids(rows, state.schema.names_of(ID), context)

        # Earlier small calls have left blurred copies, which give way to stand-ins once they are
        # enough. That comes first, so that this call's rows are not blurred and drawn in one go.
        store = state.store.draw_from_copies(_pools_of_periods(state, period), state.recipe)

        # Draw and store the stand-ins, and score the old model on the real rows for history_.
        # Drawing leaves a core idle. But the user's estimator may rely on its thread's settings.
        is_parallel = is_large and state.template is None and state.settings.usable_threads > 1
        with one_blas_thread() if is_parallel else nullcontext(), ThreadPoolExecutor(1) as pool:
            job = pool.submit(score_rows, state.model, rows, means_before) if is_parallel else None
            if n_rows >= _tuned.SMALL_CALL:
                batch = draw_stand_ins(rows, state.recipe, store.n_rows + n_rows)
                store = store.add((batch,), sums, state.recipe)
            else:  # too few rows for a model of their own
                store = store.add_blurred_copies(rows, sums, state.recipe)
            record = job.result() if job else score_rows(state.model, rows, means_before)

        # Count the rows towards the next refit, and drop the tasks that have left the window.
        known_classes = None if state.model is None else state.model.classes
        has_new_class = known_classes is not None and not set(classes) <= set(known_classes)
        state = _count_rows(replace(state, store=store), period, record, is_large or has_new_class)
        learned = apply_window(hide_id_columns(state))  # the sums may show that a column holds ids

    # Fit the learner on the stand-ins of all tasks, unless small calls may put that off.
    if learned is not None and (is_fit or learned.is_refit_due):
        return refit(learned)
    return learned


def refit(state: StandInState) -> StandInState:
    """Choose the decay if it is "auto", and fit a new model on all stand-ins."""
    if state.settings.decay == "auto":
        undecayed = replace(state, chosen_decay=1.0).training_set().ready_to_fit()
        state = replace(state, chosen_decay=state.trainer.best_decay(undecayed))
    is_wanted = np.ones(len(state.periods), bool)
    batches = state.store.of_periods(is_wanted)
    model, choice = state.trainer.choose_and_fit(batches, is_wanted, state.last_choice)
    return replace(state, model=model, last_choice=choice, is_refit_due=False, n_unfitted=0.0)


class _TaskTargets(NamedTuple):
    """What goes into a task's ``Rows`` beside X. All of them have one period."""

    y: Array
    classes: Array | None
    weight: Array
    period: int

    def take(self, rows: Array) -> Self:
        return self._replace(y=self.y[rows], weight=self.weight[rows])


def _read_rows(
    X: Table, targets: _TaskTargets, schema: Schema, choices: Choices
) -> tuple[Schema, Rows]:
    """Type the cells of X, and note in the schema what they are the first to show."""
    schema, table = schema.learn(X, choices)
    y, classes, weight, period = targets
    arrays = table.values, y, weight, *(bag.matrix.data for bag in table.bags)
    if any(np.any(each > LARGEST_NUMBER) or np.any(each < -LARGEST_NUMBER) for each in arrays):
        raise ValueError("The squares of X, y or the weights would overflow. Scale them down.")
    return schema, Rows(table, y, classes, weight, np.full(len(y), period), schema.given_columns(X))


def _repeats_call_of_format_3(old: StandInState, task: TaskRows) -> bool:
    """Format 3 took its digests from the raw X. They go when its stand-ins are drawn afresh."""
    position, old = find_task(old.tasks, task.id), replace(old, tasks=(*old.tasks, task.id))
    digest = digest_of(task.X, task.rows, task.y, task.weight)
    return unless_repeated(old, position, digest, len(task.rows)) is None


def _in_order_of_time(tasks: list[TaskRows], verbose: bool) -> Iterator[TaskRows]:
    """Yield the tasks, by date if all ids are dates, and show a progress bar for each."""
    if are_dated([task.id for task in tasks]):
        tasks = sorted(tasks, key=lambda task: moment_of(task.id) or datetime.min)
    for task in tasks:
        size = len(task.rows)
        with tqdm(desc=f"task {task.id}", total=size, unit="row", disable=not verbose) as progress:
            yield task
            progress.update(size)


def _drop_weightless_classes(
    state: StandInState, y: Array, indices: Array
) -> tuple[StandInState, Array]:
    """Keep the rows, by their ``indices`` in y, that ``class_weight`` weighs. Note all labels."""
    if state.labels is None or not isinstance(class_weight := state.settings.class_weight, dict):
        return state, indices
    labels = state.labels if state.labels.is_multilabel else state.labels.admit(y[indices])
    has_weight = labels.weights(class_weight)[labels.encode(y[indices])] > 0
    return replace(state, labels=labels), indices[has_weight]


def encode_targets(state: StandInState, y: Array) -> tuple[StandInState, Array, Any]:
    """Note any new classes in the state, and return y and its classes as ``Rows`` holds them."""
    if state.labels is None:
        return state, y + 0.0, None  # which turns -0.0 into 0.0
    if state.labels.is_multilabel:
        order = np.argsort(state.labels.by_output)
        return state, y[:, order], state.labels.by_output[order]
    labels = state.labels.admit(y)
    classes, codes = np.unique(labels.by_output[labels.encode(y)], return_inverse=True)
    return replace(state, labels=labels), codes, classes


def _check_late_rows(state: StandInState, period: int, digest: int | None, n_rows: int) -> None:
    """Refuse a task that has left the window, and warn if it has had this X with another y."""
    position = state.periods[period]
    task = state.tasks[position]
    if position < n_expired(state):
        raise ValueError(
            f"The task {task!r} lies before the window of {state.settings.window} tasks, which "
            f"starts with {state.tasks[n_expired(state)]!r}. Leave its rows out, or widen the "
            "window first."
        )
    of_cells = tuple((key, each >> BITS_OF_TARGETS) for key, each in state.digests)
    is_known = task is not None and state.records[position].n_rows
    if is_known and digest is not None and tasks_with(of_cells, digest >> BITS_OF_TARGETS, [task]):
        warnings.warn(
            f"These {n_rows} rows of the task {task!r} have been learned before with other targets "
            f"or weights, and now count with both. To correct a task, call forget({task!r}), and "
            "then learn all its rows again.",
            UserWarning,
            stacklevel=5,
        )


def _warn_of_amounts(found_ids: set[str], rows: Rows) -> None:
    """Warn of each column that was taken for ids by its look, though y follows its numbers' size.

    Long whole amounts look just like account numbers, and an id's size is not learned.
    """
    for place, name in enumerate(rows.table.names):
        if name not in found_ids:
            continue
        levels, codes = rows.table.levels[place] or (), rows.table.codes(place)
        is_long = [level.isdecimal() and len(level) >= DIGITS_OF_ID for level in levels]
        is_number = np.array([*is_long, False])[codes]  # a gap's code is -1
        if 2 * is_number.sum() <= np.sum(codes >= 0):
            continue
        # Each value counts once, with its mean y, as the rows of one account are alike anyway.
        outputs = pd.DataFrame(rows.take(is_number).as_outputs(rows.classes))
        means = outputs.groupby(codes[is_number]).mean()
        sizes = [float(levels[code]) for code in means.index]
        tests = (spearmanr(sizes, y) for _, y in means.items() if len(y) > 2 and y.nunique() > 1)
        if any(
            abs(test.statistic) > _tuned.CORRELATION_OF_AMOUNTS
            and test.pvalue < _tuned.CHANCE_OF_AMOUNTS
            for test in tests
        ):
            warnings.warn(
                f"The column {name!r} is read as ids, as its values look like account numbers, so "
                "their size is not learned. But y rises or falls with them. If they are amounts, "
                "divide them by a million and start anew. Otherwise list it in id_columns.",
                UserWarning,
                stacklevel=5,
            )


def _pools_of_periods(state: StandInState, current_period: int) -> list[int | None]:
    """Say in which pool each period's copies are drawn: its task's, or None for the shared one.

    Tasks drawn together can be forgotten only together, so they must be small, and not in a window.
    """
    is_apart = [
        state.settings.window or each.n_rows >= _tuned.ROWS_TO_DRAW_APART for each in state.records
    ]
    is_apart[state.periods[current_period]] = True
    return [position if is_apart[position] else None for position in state.periods]


def _count_rows(
    state: StandInState, period: int, record: TaskRecord, forces_refit: bool
) -> StandInState:
    """Add a call's record to its task's. A refit is due once the rows have grown by some share."""
    records, position = list(state.records), state.periods[period]
    records[position] = records[position].joined(record)
    n_fitted, n_unfitted = state.n_rows - state.n_unfitted, state.n_unfitted + record.n_rows
    is_due = forces_refit or n_unfitted >= _tuned.GROWTH_BETWEEN_REFITS * n_fitted
    return replace(
        state,
        records=tuple(records),
        n_rows=state.n_rows + record.n_rows,
        n_unfitted=0.0 if is_due else n_unfitted,
        is_refit_due=state.is_refit_due or is_due,
    )


# The same steps for a Dask collection, whose rows stay on the workers


def _learn_on_workers(
    state: StandInState, X: RemoteRows, indices: Array, targets: _TaskTargets, choices: Choices
) -> StandInState | None:
    """Learn one task's rows, at these indices in X. Return None if they are a repeat."""
    # Small partitions go together, as few rows hide each other poorly.
    pieces, schema, recipe = X.pieces(indices, _tuned.ROWS_OF_PIECE), state.schema, state.recipe
    if len(pieces) > 1:  # all must read a column alike, so a sample of all settles its kind
        sample = indices[spaced(len(indices), _tuned.ROWS_FOR_KINDS)]
        (schema,) = X.on_workers([(partial(_learn_kinds, schema, choices), sample)])
        recipe = recipe._replace(n_threads=1)

    context = state.store.sum_context(state.decay, state.seed)
    shared = schema, choices, context, state.model, recipe, state.store.n_rows + len(indices)
    jobs = ((partial(_learn_piece, *shared, targets.take(p)), indices[p]) for p in pieces)
    schemas, fingerprints, sums, batches, records = zip(*X.on_workers(jobs), strict=True)

    state = replace(state, schema=reduce(Schema.joined, schemas))
    period, digest = targets.period, digest_from(np.sum(fingerprints, axis=0))
    if (noted := unless_repeated(state, state.periods[period], digest, len(indices))) is None:
        return None
    _check_late_rows(state, period, digest, len(indices))
    store = state.store.add(batches, reduce(IdSums.joined, sums), state.recipe)
    record = reduce(TaskRecord.joined, records)
    state = _count_rows(replace(noted, store=store), period, record, forces_refit=True)
    return apply_window(hide_id_columns(state))


def _learn_kinds(schema: Schema, choices: Choices, X: Table) -> Schema:
    return schema.learn(as_table(X), choices)[0]


def _learn_piece(
    schema: Schema,
    choices: Choices,
    context: SumContext,
    model: Model | None,
    recipe: Recipe,
    n_all_rows: int,
    targets: _TaskTargets,
    X: Table,
) -> tuple[Schema, Array, IdSums, Batch, TaskRecord]:
    """Read, sum, draw and score some partitions on a worker. The result is all that leaves it."""
    schema, real = _read_rows(as_table(X), targets, schema, choices)
    rows, means_before, sums = sum_ids(real, schema.names_of(ID), context)
    batch = draw_stand_ins(rows, recipe, n_all_rows)
    return schema, fingerprint_of(real), sums, batch, score_rows(model, rows, means_before)
