"""Making a task's stand-ins: pool, set a fold aside, group, and shuffle within the groups."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from .._core.rows import turns_within
from .._typing import Array
from . import _tuned
from ._borrowing import for_small_classes
from ._grouping import coordinates, cut_into_groups, ranks
from ._pooling import hide_lone_values
from ._rows import Batch, Rows, cell_hashes, content_order, joined
from ._shuffling import shuffled
from ._task_model import TaskModel, fold_losses, task_model

# With fewer coordinates, the rounds are too short to gain from running side by side.
_CELLS_FOR_THREADS = 200_000


def make_stand_ins(
    rows: Rows, group_size: int, seed: int, n_rounds: int, n_threads: int = 1
) -> Batch:
    """The result follows from the rows' content and the seed, and not from the rows' order."""
    order, digest = content_order(rows)
    rows, rng = hide_lone_values(rows.take(order)), np.random.default_rng([seed, digest])
    hashes, counts = np.unique(cell_hashes(rows.table), return_counts=True)
    # A whole row that a few share still points at them, unless it has only a few cells.
    rare_rows = hashes[counts < np.clip(len(rows.table.names), 2, group_size)]

    strata = _strata(rows, group_size)
    is_validation = _validation_fold(strata, group_size, rng)
    is_small = np.bincount(strata)[strata] < group_size
    parts, mixable = 2 * strata + is_validation, np.flatnonzero(~is_small)

    model = task_model(rows)
    points, sources = coordinates(rows.table, model.importance)
    target_points = _target_coordinates(rows, model) * (points.var(axis=0).sum() ** 0.5 or 1)
    cell_ranks = ranks(rows.table.values)

    def one_round(rng: np.random.Generator) -> tuple[Rows, Array]:
        jitter = np.exp(_tuned.JITTER * rng.standard_normal(sources.max(initial=0) + 1, np.float32))
        places = np.hstack([points * jitter[sources], target_points], dtype=np.float32)
        groups = cut_into_groups(places[mixable], parts[mixable], group_size, rng)
        members = mixable[np.argsort(groups, kind="stable")]
        mixed = shuffled(rows, members, np.sort(groups), parts, cell_ranks, model, rare_rows, rng)
        return mixed, is_validation[members]

    with ThreadPoolExecutor(n_threads if points.size > _CELLS_FOR_THREADS else 1) as pool:
        rounds = list(pool.map(one_round, rng.spawn(n_rounds if len(mixable) else 0)))
    made, folds = [mixed for mixed, _ in rounds], [fold for _, fold in rounds]
    if is_small.any():
        made.append(for_small_classes(rows, is_small, points, group_size, n_rounds, rare_rows, rng))
        folds.append(np.zeros(len(made[-1]), bool))

    stand_ins, fold = joined(made), np.concatenate(folds)
    # If they stayed in this order, it would show the groups.
    order, _ = content_order(stand_ins)
    return Batch.of(
        replace(stand_ins, weight=stand_ins.weight / n_rounds).take(order),
        fold[order],
        n_rows=len(rows),
        fold_losses=fold_losses(rows.take(np.flatnonzero(is_validation)), stand_ins, fold),
    )


def _strata(rows: Rows, group_size: int) -> Array:
    """Number the sets of rows within which groups are formed."""
    if rows.classes is None:
        return np.zeros(len(rows), int)
    _, strata, counts = np.unique(rows.y, axis=0, return_inverse=True, return_counts=True)
    if rows.has_one_class_per_row:
        return strata
    # Rare sets of labels go together, with as many others as it takes to fill a group.
    is_rare = counts < group_size
    if 0 < counts[is_rare].sum() < group_size:
        is_rare[np.where(is_rare, len(rows) + 1, counts).argmin()] = True
    return np.where(is_rare[strata], len(counts), strata).ravel()


def _validation_fold(strata: Array, group_size: int, rng: np.random.Generator) -> Array:
    """Mark a share of each stratum, where both sides can then fill groups."""
    counts = np.bincount(strata)
    wanted = np.maximum(np.round(_tuned.VALIDATION_SHARE * counts), group_size)
    wanted[counts < 3 * group_size] = 0
    order, is_validation = rng.permutation(len(strata)), np.empty(len(strata), bool)
    is_validation[order] = turns_within(strata[order]) < wanted[strata[order]]
    return is_validation


def _target_coordinates(rows: Rows, model: TaskModel) -> Array:
    """Neighbours are also alike in weight, in age, and in what the task's model makes of them."""
    each = max(len(model.outputs), 1) ** -0.5
    return np.hstack(
        [
            ranks(np.column_stack([rows.weight, rows.period])) * _tuned.FIT_LENGTH,
            ranks(model.fitted) * _tuned.FIT_LENGTH * each,
            ranks(model.residuals) * _tuned.RESIDUAL_LENGTH * each,
            model.ease * _tuned.EASE_LENGTH,
        ]
    )
