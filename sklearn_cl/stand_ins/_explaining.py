"""Each column's contribution to each row's outputs, as an array of (rows, outputs, columns).

The default's trees and LightGBM give Shapley values of their own. Any other estimator is asked
about rows that turn, column by column, from a stand-in into the row. The mean steps estimate those.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._utils.rows import block_slices
from .._utils.typing import Array
from ..reading import TypedTable, stacked
from . import _tuned
from ._model import Model


def contributions(
    model: Model, table: TypedTable, classes: Array | None, background: Callable[[], TypedTable]
) -> Array:
    """The columns are those of the model's header, and the outputs as in ``Model.scores``."""
    table = table.aligned(model.header)
    parts = model.learner.contributions(table)
    if parts is None:
        ask = model.unclipped if classes is None else lambda rows: model.scores(rows, classes)
        return _by_sampling(ask, table, background())
    if classes is None:
        return parts
    by_column = parts.transpose(0, 2, 1).reshape(-1, parts.shape[1])
    by_class = model.in_classes(model.by_own_class(by_column), classes, 0.0)
    return by_class.reshape(len(table), n_slots_of(table), len(classes)).transpose(0, 2, 1)


def n_slots_of(table: TypedTable) -> int:
    return len(table.names) + len(table.bags)


def _by_sampling(
    ask: Callable[[TypedTable], Array], table: TypedTable, starts: TypedTable
) -> Array:
    """Each order of the columns is also walked backwards, which cancels much of the chance."""
    width, rng, blocks = n_slots_of(table), np.random.default_rng(0), []
    starts = starts.take(
        np.arange(min(len(starts), max(_tuned.EXPLAINING_STEPS // (width + 1), 2)))
    )
    turns = np.array([rng.permutation(width) for _ in range(len(starts))]).reshape(
        len(starts), width
    )
    turns[1::2] = width - 1 - turns[:-1:2]
    has_turned = turns[:, None] < np.arange(width + 1)[:, None]
    for block in block_slices(len(table), 8 * has_turned.size):
        rows = table.take(np.arange(len(table))[block])
        own = len(starts) + np.arange(len(rows))[:, None, None, None]
        sources = np.where(has_turned, own, np.arange(len(starts))[:, None, None])
        mixed = _mixed(stacked([starts, rows]), sources.reshape(-1, width))
        outputs = np.nan_to_num(ask(mixed), neginf=0).reshape(*sources.shape[:3], -1)
        steps = np.take_along_axis(np.diff(outputs, axis=2), turns[None, :, :, None], axis=2)
        blocks.append(steps.mean(axis=1).transpose(0, 2, 1))
    return np.concatenate(blocks)


def _mixed(table: TypedTable, sources: Array) -> TypedTable:
    """Take each cell, and each whole text, from the row that ``sources`` names."""
    count = len(table.names)
    bags = (b._replace(matrix=b.matrix[sources[:, count + n]]) for n, b in enumerate(table.bags))
    values = np.take_along_axis(table.values, sources[:, :count], axis=0)
    return replace(table, values=values, bags=tuple(bags))
