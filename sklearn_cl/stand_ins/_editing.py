"""Changing what a model keeps, with no new rows: its columns, its format, its labels, a merge."""

from dataclasses import replace

import numpy as np

from .._core.hashing import joined_digests
from .._core.labels import Labels
from .._core.task_ids import find_task
from ..reading import FRAME, ID, IGNORED, NUMBER, VALUES_OF_ID, Choices, ids_in, stacked
from ._rows import RETIRED
from ._state import StandInState
from ._timeline import recount_rows, sort_tasks
from .monitoring import TaskRecord


def hide_id_columns(state: StandInState) -> StandInState:
    """Give the stand-ins means in place of names, in each column that has come to hold ids."""
    ids = state.schema.names_of(ID)
    for column, tallies in state.store.sums.by_column().items():
        if sum(tally.evidence.n_new for tally in tallies) >= VALUES_OF_ID:  # though no one call had
            ids.add(column)
    if not ids:
        return state
    store = state.store.replace_ids_by_means(ids, state.decay, state.seed)
    is_due = state.is_refit_due or store.batches != state.store.batches
    return replace(state, schema=state.schema.with_ids(ids), store=store, is_refit_due=is_due)


def apply_column_choices(state: StandInState, choices: Choices) -> StandInState:
    """Erase the columns that are newly ignored, and the names in those newly listed as ids."""
    schema = state.schema.with_choices(choices)
    if schema is state.schema:
        return state
    store = state.store.drop_columns(schema.names_of(IGNORED))
    return recount_rows(hide_id_columns(replace(state, schema=schema, store=store)))


def upgrade_format_3(state: StandInState) -> StandInState:
    """Draw any shuffled stand-ins of format 3 afresh, and round or drop what else was exact."""
    if state.shuffled is None:
        return state
    table = stacked([batch.rows().table for batch in state.store.batches])
    schema = state.schema.with_ids(ids_in(table, state.schema.names_of(NUMBER)))
    state = hide_id_columns(sort_tasks(replace(state, schema=schema)))
    state = replace(
        state,
        schema=replace(state.schema, masks_texts=True),
        store=state.store.draw_from_shuffled(state.recipe, state.decay),
        records=tuple(record.rounded() for record in state.records),
        digests=(),
        shuffled=None,
    )
    return recount_rows(state)


def relabel_classes(state: StandInState, labels: Labels) -> StandInState:
    """``labels`` has the state's outputs under their new names and roles."""
    assert state.labels is not None
    roles = zip(labels.by_output.tolist(), labels.output_roles, strict=True)
    names = [None if role == RETIRED else name for name, role in roles]
    store = state.store.relabel(dict(zip(state.labels.by_output.tolist(), names, strict=True)))
    return recount_rows(replace(state, labels=labels.of_outputs(labels.first_outputs), store=store))


def merge_states(ours: StandInState, theirs: StandInState) -> StandInState:
    """Return the state of both models' rows. A task that both have is one."""
    if (ours.shuffled is None) != (theirs.shuffled is None):
        ours, theirs = upgrade_format_3(ours), upgrade_format_3(theirs)

    # Give each of their periods a number among ours, and add up the records.
    tasks, records, periods, numbers = list(ours.tasks), list(ours.records), list(ours.periods), []
    for task in (theirs.tasks[position] for position in theirs.periods):
        position = find_task(tasks, task)
        if is_new := position == len(tasks):
            tasks.append(task)
            records.append(TaskRecord())
        if is_new or task is None:
            periods.append(position)
        numbers.append(len(periods) - 1 if task is None else periods.index(position))
    for task, record in zip(theirs.tasks, theirs.records, strict=True):
        position = find_task(tasks, task)
        records[position] = records[position].joined(record)

    are_named = ours.target_names and theirs.target_names and len(ours.target_names) > 1
    targets = [each.target_names if are_named else each.n_targets for each in (ours, theirs)]
    if targets[0] != targets[1]:
        raise ValueError(f"The models differ in their targets: {targets[0]!r} and {targets[1]!r}.")
    assert ours.columns is not None
    assert theirs.columns is not None
    if ours.schema.container != FRAME:
        ours.columns.check_same(theirs.columns)

    store = theirs.store.renumber(np.array(numbers))
    merged = replace(
        ours,
        schema=ours.schema.joined(theirs.schema),
        columns=ours.columns.joined(theirs.columns) if ours.columns.is_frame else ours.columns,
        labels=ours.labels and theirs.labels and ours.labels.joined(theirs.labels),
        tasks=tuple(tasks),
        records=tuple(records),
        digests=joined_digests(ours.digests, theirs.digests, tasks),
        periods=tuple(periods),
        store=ours.store.add(store.batches, store.sums, ours.recipe),
    )
    return recount_rows(hide_id_columns(sort_tasks(merged)))
