"""Thinning: choosing the stand-ins that stay, and giving them the others' weight.

A uniform sample spends most of its places on rows that any model gets right. So a stand-in stays
with a chance that grows with its error under a small model, and its weight is divided by that
chance. Every weighted sum then keeps its expectation, and the sums that a learner uses vary less.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._typing import Array
from .. import _tuned
from .._rows import Batch, Coded, Rows
from ..drawing import can_afford_trees, quotas, sample_of
from ..learning import VALUES, Inputs, Targets, fit_trees


def thin_batches(batches: Sequence[Batch], limit: int, seed: int) -> tuple[Batch, ...]:
    """Keep ``limit`` of all stand-ins."""
    # A batch's priorities are worked out at its first thinning, from its own stand-ins alone.
    priorities = [
        batch.priority or Coded.of(hardness(batch.rows()) * batch.n_rows / max(len(batch), 1))
        for batch in batches
    ]
    ends = np.cumsum(list(map(len, batches)))
    strata = np.concatenate([_strata(batch.y.decoded(), batch.classes) for batch in batches])
    factors = thinning_factors(
        np.unique(strata, return_inverse=True)[1],
        np.concatenate([priority.decoded() for priority in priorities]),
        limit,
        np.random.default_rng([seed, ends[-1]]),
        # Along the first target, so that its total is kept.
        np.concatenate([b.y.codes.reshape(len(b), -1)[:, 0] if len(b) else [] for b in batches]),
        np.repeat(np.arange(len(batches)), np.diff(ends, prepend=0)),
    )
    parts = zip(batches, priorities, np.split(factors, ends[:-1]), strict=True)
    return tuple(replace(batch, priority=priority).reweighed(own) for batch, priority, own in parts)


def hardness(rows: Rows) -> Array:
    """Return the size of each row's gradient under a small model, with a mean of 1."""
    even = np.ones(len(rows))
    if len(rows) < _tuned.LEAST_ROWS_FOR_HARDNESS or not np.ptp(1.0 * rows.y, axis=0).any():
        return even
    y = np.unique(rows.y, return_inverse=True)[1] if rows.has_one_class_per_row else rows.y
    inputs, targets = Inputs.of(rows.table), Targets.of(y, even)
    if targets.kind == VALUES:
        targets = targets._replace(y=(y - y.mean(axis=0)) / (y.std(axis=0) + 1e-300))
    learned = inputs.take(sample := sample_of(targets, _tuned.ROWS_FOR_HARDNESS))
    if inputs.bags or not can_afford_trees(learned, targets.n_outputs):
        return even
    settings = _tuned.TEACHER_TREES, _tuned.HARDNESS_ROUNDS
    trees = fit_trees(learned, targets.take(sample), learned.varying(), *settings)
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
        counts = np.where(y, y.sum(axis=0), np.inf)
        y = np.argmin(np.c_[counts, np.full(len(y), len(y) + 1)], axis=1)
    return np.r_[classes.astype(str), [""]][y]


def thinning_factors(
    strata: Array, priorities: Array, limit: int, rng: np.random.Generator, *keys: Array
) -> Array:
    """Return a factor on each row's weight, which is 0 for all but ``limit`` of them.

    The largest strata are cut down to one size. Within each, a row stays with a chance in
    proportion to its entry in ``priorities``. Those that stay are spread evenly along the ``keys``,
    of which the last counts most.
    """
    places, chances = quotas(np.bincount(strata), limit), np.zeros(len(strata))
    for _ in range(3):  # what a row cannot take, being certain already, goes to the others
        is_open = chances < 1
        left = places - np.bincount(strata, ~is_open)
        scale = left / np.maximum(np.bincount(strata, priorities * is_open), 1e-300)
        chances = np.where(is_open, np.minimum(priorities * scale[strata], 1), 1)
    order = rng.permutation(len(strata))
    order = order[np.lexsort([key[order] for key in (*keys[:-1], priorities, *keys[-1:], strata)])]
    # Even steps along the summed chances give each stratum, and each batch in it, its due share.
    hits = np.floor(np.cumsum(chances[order]) + rng.uniform(0.01, 0.99))
    factors = np.zeros(len(strata))
    factors[order] = np.diff(hits, prepend=0) / chances[order]
    return factors
