"""Thinning: choosing the rows or stand-ins that stay, and giving them the others' weight.

A uniform sample spends most of its places on rows that any model gets right. So a row stays with a
chance that grows with its error under a small model, and its weight is divided by that chance.
Every weighted sum then keeps its expectation, and the sums that a learner uses vary less.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._utils.typing import Array
from . import _tuned
from ._inputs import Inputs
from ._losses import VALUES, Targets
from ._rows import Batch, Coded, Rows, content_order
from ._task_model import small_trees


def thinned_rows(rows: Rows, limit: int, seed: int) -> Rows:
    """Keep ``limit`` of a task's real rows."""
    rows, rng = rows.take(content_order(rows)[0]), np.random.default_rng(seed)
    strata = _strata(rows.y, rows.classes)
    factors = thinning_factors(
        np.unique(strata, return_inverse=True)[1], hardness(rows), limit, rng
    )
    return replace(rows, weight=rows.weight * factors).take(np.flatnonzero(factors))


def thinned_batches(batches: Sequence[Batch], limit: int, seed: int) -> tuple[Batch, ...]:
    """Keep ``limit`` of all stand-ins."""
    ends, priorities = np.cumsum(list(map(len, batches))), list(map(_priority, batches))
    strata = np.concatenate([_strata(batch.y.decoded(), batch.classes) for batch in batches])
    factors = thinning_factors(
        np.unique(strata, return_inverse=True)[1],
        np.concatenate([priority.decoded() for priority in priorities]),
        limit,
        np.random.default_rng([seed, ends[-1]]),
    )
    return tuple(
        replace(batch, priority=priority).reweighed(own)
        for batch, priority, own in zip(
            batches, priorities, np.split(factors, ends[:-1]), strict=True
        )
    )


def _priority(batch: Batch) -> Coded:
    """It is worked out at a batch's first thinning, from its own stand-ins alone."""
    if batch.priority is not None:
        return batch.priority
    return Coded.of(hardness(batch.rows()) * batch.n_rows / max(len(batch), 1))


def hardness(rows: Rows) -> Array:
    """Return the size of each row's gradient under a small model, with a mean of 1.

    The rows must be in no meaningful order, as the first ones serve as a sample.
    """
    even = np.ones(len(rows))
    if len(rows) < _tuned.LEAST_ROWS_FOR_HARDNESS or not np.ptp(1.0 * rows.y, axis=0).any():
        return even
    y = np.unique(rows.y, return_inverse=True)[1] if rows.has_one_class_per_row else rows.y
    inputs, targets = Inputs.of(rows.table), Targets.of(y, even)
    if targets.kind == VALUES:
        targets = targets._replace(y=(y - y.mean(axis=0)) / (y.std(axis=0) + 1e-300))
    sample = np.arange(min(len(rows), _tuned.ROWS_FOR_HARDNESS))
    if (
        trees := small_trees(inputs.take(sample), targets.take(sample), _tuned.HARDNESS_ROUNDS)
    ) is None:
        return even
    squares = np.sum(targets.loss(trees.scores(inputs))[1] ** 2, axis=1)
    sizes = np.sqrt(squares / (squares.mean() or 1) + _tuned.LEAST_HARDNESS**2)
    # Few levels give few distinct weights, which are then stored in a byte each.
    levels = 2 ** np.round(np.log2(sizes))
    return levels / levels.mean()


def _strata(y: Array, classes: Array | None) -> Array:
    """Name each row's class. With several labels, its rarest one counts."""
    if classes is None:
        return np.zeros(len(y), bool)
    if y.ndim == 2:
        y = np.argmin(
            np.c_[np.where(y, y.sum(axis=0), np.inf), np.full(len(y), len(y) + 1)], axis=1
        )
    return np.r_[classes.astype(str), [""]][y]


def thinning_factors(
    strata: Array, priorities: Array, limit: int, rng: np.random.Generator
) -> Array:
    """Return a factor on each row's weight, which is 0 for all but ``limit`` of them.

    The largest strata are cut down to one size. Within each, a row stays with a chance in
    proportion to its entry in ``priorities``.
    """
    counts = np.bincount(strata)
    ascending = np.sort(counts)
    levels = (limit - np.cumsum(ascending) + ascending) / np.arange(len(counts), 0, -1)
    quotas = np.minimum(counts, levels[np.argmax(levels < ascending)])
    chances = np.zeros(len(strata))
    for _ in range(3):  # what a row cannot take, being certain already, goes to the others
        is_open = chances < 1
        left = quotas - np.bincount(strata, ~is_open)
        scale = left / np.maximum(np.bincount(strata, priorities * is_open), 1e-300)
        chances = np.where(is_open, np.minimum(priorities * scale[strata], 1), 1)
    order = rng.permutation(len(strata))
    order = order[np.lexsort((priorities[order], strata[order]))]
    # Even steps along the summed chances hit each stratum as often as its quota says.
    hits = np.floor(np.cumsum(chances[order]) + rng.uniform(0.01, 0.99))
    factors = np.zeros(len(strata))
    factors[order] = np.diff(hits, prepend=0) / chances[order]
    return factors
