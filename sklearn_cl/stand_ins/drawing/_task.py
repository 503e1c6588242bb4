"""From one task's rows to its stand-ins. ``draw_stand_ins`` tells the story."""

from math import ceil
from typing import NamedTuple

import numpy as np

from ..._core.rows import turns_within
from ..._typing import Array
from .. import _tuned
from .._rows import Batch, Rows, content_order, joined
from ..learning import Targets, one_blas_thread, usual_threads
from ._columns import Layout
from ._facts import draw_facts, split_off_facts
from ._groups import Plan, class_codes, draw_inputs
from ._people import without_lone_values
from ._targets import draw_targets
from ._teacher import can_afford_trees, fit_teacher


class Recipe(NamedTuple):
    """The parameters by which stand-ins are drawn and thinned."""

    group_size: int | str
    max_stand_ins: int
    seed: int
    n_threads: int
    """0 leaves it to the machine that draws, which may be a Dask worker."""


@one_blas_thread()
def draw_stand_ins(rows: Rows, recipe: Recipe, n_all_rows: int, multiplicity: float = 1.0) -> Batch:
    """Return three stand-ins for each row, or fewer where ``max_stand_ins`` leaves no room.

    That room is shared among the model's ``n_all_rows``. For ``multiplicity``, see ``Plan``.
    """
    seed, n_threads = recipe.seed, recipe.n_threads or usual_threads()
    share = int(recipe.max_stand_ins * len(rows) / multiplicity / n_all_rows)
    limit = max(share, _tuned.STAND_INS_PER_ROW * _tuned.ROWS_FOR_REFIT)

    # The draws follow from the rows' content and the seed, and not from the rows' order.
    order, digest = content_order(rows)
    rng = np.random.default_rng([seed, digest])
    # Names, n-grams and numbers that point to a few people go before anything is fitted.
    rows = without_lone_values(rows.take(order), multiplicity)

    size = _auto_group_size(rows) if isinstance(recipe.group_size, str) else recipe.group_size
    n_rounds = min(ceil(limit / len(rows)), max(round(_tuned.STAND_INS_PER_ROW / multiplicity), 1))
    layout = Layout.of(rows.table, _tuned.MANY_ROWS * multiplicity)
    plan = Plan(layout, int(size * multiplicity), n_rounds, multiplicity)

    # Set aside the rare rows that decide y, which groups and a teacher would smooth away.
    facts, ordinary = split_off_facts(rows, plan)

    # Fit the teacher, unless y is constant, or a line would be all that tells classes apart.
    teacher = None
    if len(ordinary) > 1 and np.ptp(1.0 * ordinary.y, axis=0).any():
        inputs, has_classes = layout.teacher_inputs(ordinary), ordinary.has_one_class_per_row
        y = class_codes(ordinary) if has_classes else ordinary.y
        if not has_classes or can_afford_trees(inputs, Targets.of(y, ordinary.weight).n_outputs):
            teacher = fit_teacher(inputs, y, ordinary.weight, seed, multiplicity, n_threads)

    # Draw X from groups of neighbours within each class, and then y from the teacher.
    drawn, groups, teacher_errors = ordinary, np.empty(0, int), None
    if len(ordinary):
        sample = _sample_by_class(ordinary, limit)
        drawn, groups = draw_inputs(sample, class_codes(sample), teacher, plan, rng)
        drawn, teacher_errors = draw_targets(drawn, ordinary, teacher, plan, rng)
    if len(facts.sizes):
        drawn = joined([drawn, draw_facts(facts, rows, drawn, teacher, plan, rng)])

    # Mark a fifth for validation. Stand-ins that share cells get one key, to fall on one side: a
    # group's shuffled texts, and the stand-ins of a fact that keeps only its telling cells.
    keys = groups if rows.table.bags else np.arange(len(groups))
    for n_rows, keeps_mean in zip(facts.sizes, facts.keeps_mean, strict=True):
        # A fact's keys are negative and so unused: one for all, or under ``keeps_mean`` one each.
        keys = np.r_[keys, -1 - len(keys) - keeps_mean * np.arange(n_rounds * n_rows)]
    is_validation = validation_fifth(keys, drawn, rng)

    # In the order in which they were drawn, the stand-ins would show their groups.
    order, _ = content_order(drawn)
    return Batch.of(
        drawn.take(order),
        is_validation[order],
        n_rows=round(len(rows) / multiplicity),
        periods=tuple(np.unique(rows.period).tolist()),
        teacher_errors=teacher_errors,
    )


def validation_fifth(keys: Array, rows: Rows, rng: np.random.Generator) -> Array:
    """Mark a random fifth of each class. Rows of the same key go together."""
    _, firsts, units = np.unique(keys, return_index=True, return_inverse=True)
    classes = rows.y[firsts] if rows.has_one_class_per_row else np.zeros(len(firsts))
    ranks = np.argsort(np.argsort(classes + rng.random(len(firsts))))
    return ((ranks + rng.integers(5)) % 5 == 0)[units]


def quotas(counts: Array, limit: int) -> Array:
    """Return how many of each stratum stay, if the largest are cut down to one size."""
    ascending = np.sort(counts)
    levels = (limit - np.cumsum(ascending) + ascending) / np.arange(len(counts), 0, -1)
    return np.minimum(counts, levels[np.argmax(levels < ascending)])


def _auto_group_size(rows: Rows) -> float:
    """A group's statistics grow with the columns, so a wide table needs larger groups."""
    width = len(rows.table.names)
    if rows.table.bags and not width:
        return _tuned.GROUP_SIZE_OF_TEXTS
    growth = np.clip(width / _tuned.COLUMNS_OF_GROUP, 1, _tuned.MOST_GROUP_GROWTH**2)
    return _tuned.GROUP_SIZE * float(growth) ** 0.5


def _sample_by_class(rows: Rows, limit: int) -> Rows:
    """Keep at most ``limit`` rows, and rare classes whole. They get the others' weight later."""
    if len(rows) <= limit:
        return rows
    classes = class_codes(rows)
    counts, turns = np.bincount(classes), turns_within(classes)
    shares = (np.maximum(quotas(counts, limit), 1) / counts)[classes]
    is_kept = np.floor((turns + 1) * shares + 1e-9) > np.floor(turns * shares + 1e-9)
    return rows.take(np.flatnonzero(is_kept))
