"""Shuffling each column within each group of rows.

A plain shuffle would break how the columns vary together. So each stand-in draws a *pattern*: a
random blend of how a few rows of nearby groups differ from theirs. In every column, a group's
cells are dealt to its stand-ins in the order of their patterns.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._core.rows import block_slices, turns_within
from .._typing import Array
from ..reading import TypedTable
from . import _tuned
from ._borrowing import assembled, n_slots
from ._inputs import Inputs
from ._rows import Rows, cell_hashes
from ._task_model import TaskModel


class Groups(NamedTuple):
    """For each row, where its group and its part begin and how long they are."""

    start: Array
    size: Array
    part_start: Array
    part_size: Array
    has_row: Array
    """Marks the first places in a table with a line for each group."""

    @classmethod
    def of(cls, groups: Array, parts: Array) -> Self:
        """Both ascend."""
        start, part_start = np.searchsorted(groups, groups), np.searchsorted(parts, parts)
        end, part_end = (np.searchsorted(each, each, side="right") for each in (groups, parts))
        sizes = np.diff(np.unique(start), append=len(start))
        has_row = np.arange(sizes.max()) < sizes[:, None]
        return cls(start, end - start, part_start, part_end - part_start, has_row)

    def order(self, values: Array) -> Array:
        """Return the rows, group after group, ascending in ``values`` within each."""
        lines = np.full(self.has_row.shape, np.nan)  # many short sorts are quicker than one long
        lines[self.has_row] = values
        return self.start + np.argsort(lines, axis=1, kind="stable")[self.has_row]

    def permutation(self, rng: np.random.Generator) -> Array:
        return self.order(rng.random(len(self.start)))

    def pattern_rows(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw for each row one of a nearby group of its part, and a random share for that.

        A row of its own group would lead a stand-in back to that row. So where the part has no
        other group, the share is 0.
        """
        width = np.minimum(_tuned.PATTERN_GROUPS * self.size.min(), self.part_size)
        last = self.part_start + self.part_size - width
        first = np.clip(self.start + (self.size - width) // 2, self.part_start, last)
        has_others = width > self.size
        rows = first + rng.integers(np.maximum(width - self.size, 1))
        rows += self.size * (has_others & (rows >= self.start))
        return rows, (has_others * rng.standard_normal(len(rows), np.float32))[:, None]


def shuffled(
    rows: Rows,
    members: Array,
    groups: Array,
    parts: Array,
    cell_ranks: Array,
    model: TaskModel,
    rare_rows: Array,
    rng: np.random.Generator,
) -> Rows:
    """Return a stand-in for each of the ``members``, which are rows listed group after group."""
    rows, spans = rows.take(members), Groups.of(groups, parts[members])
    bags = (b._replace(matrix=_shuffled_entries(b.matrix, spans, rng)) for b in rows.table.bags)
    values = _shuffled_cells(rows.table.values, cell_ranks[members], spans, rng)
    table = replace(rows.table, values=values, bags=tuple(bags))
    table = _without_copies(table, rows.table, spans, rare_rows, rng)

    # A weight and an age go with their row's first target.
    y, dealt = rows.y.copy(), spans.permutation(rng)
    if model.predict is not None:
        inputs, lenders = Inputs.of(table), dealt.copy()
        if model.noise is not None:  # the residuals of noisy rows go to stand-ins that look noisy
            sizes = (model.noise(each)[:, 0] for each in (inputs, Inputs.of(rows.table)))
            takers, givers = (
                spans.order(each + _tuned.NOISE_JITTER * rng.standard_normal(len(each)))
                for each in sizes
            )
            lenders[takers] = givers
        expected = model.predict(inputs) + model.residuals[members][lenders]
        for output, column in zip(model.outputs[::-1], expected.T[::-1], strict=True):
            dealt[spans.order(column)] = spans.order(rows.y[:, output])
            y[:, output] = rows.y[dealt, output]
    return replace(rows, table=table, y=y, weight=rows.weight[dealt], period=rows.period[dealt])


def _shuffled_cells(real: Array, ranks: Array, groups: Groups, rng: np.random.Generator) -> Array:
    starts, sizes = np.unique(groups.start, return_counts=True)
    means = np.add.reduceat(ranks, starts) / sizes[:, None].astype(ranks.dtype)
    offsets = ranks - np.repeat(means, sizes, axis=0)
    patterns = _tuned.PATTERN_NOISE * rng.standard_normal(real.shape, np.float32)
    patterns *= offsets.std(axis=0)
    for _ in range(_tuned.PATTERN_ROWS):
        rows, shares = groups.pattern_rows(rng)
        patterns += shares / _tuned.PATTERN_ROWS**0.5 * offsets[rows]
    values = np.empty_like(real)
    for place, column in enumerate(real.T):
        values[groups.order(patterns[:, place]), place] = column[groups.order(offsets[:, place])]
    return values


def _shuffled_entries(matrix: Any, groups: Groups, rng: np.random.Generator) -> Any:
    """Deal a sparse matrix's entries out. Their pattern is a blend of nearby rows' entries."""
    if not matrix.nnz:
        return matrix
    n_rows, entries = matrix.shape[0], matrix.tocoo()
    draws = (groups.pattern_rows(rng) for _ in range(_tuned.PATTERN_TEXTS))
    patterns = sparse.csr_array(sum(abs(matrix[rows].sign() * shares) for rows, shares in draws))
    patterns.sum_duplicates()  # which makes looking entries up quick
    # Each pair of a group and a column ranks the group's rows.
    cells = groups.start[entries.row] * matrix.shape[1] + entries.col
    _, first, pair = np.unique(cells, return_index=True, return_inverse=True)
    places = np.arange(groups.size.max())
    orders = np.empty((len(first), len(places)), np.min_scalar_type(len(places)))
    for block in block_slices(len(first), len(places)):
        row, column = entries.row[first[block], None], entries.col[first[block], None]
        rivals, columns = np.broadcast_arrays(
            np.minimum(groups.start[row] + places, n_rows - 1), column
        )
        claims = patterns[rivals.ravel(), columns.ravel()].reshape(rivals.shape)
        claims += _tuned.PATTERN_NOISE * rng.standard_normal(claims.shape)
        orders[block] = np.argsort(np.where(places < groups.size[row], -claims, np.inf), axis=1)
    rows = groups.start[entries.row] + orders[pair, turns_within(pair)]
    return sparse.csr_array((entries.data, (rows, entries.col)), shape=matrix.shape)


def _without_copies(
    table: TypedTable,
    real: TypedTable,
    groups: Groups,
    rare_rows: Array,
    rng: np.random.Generator,
) -> TypedTable:
    """A stand-in that equals a rare row draws each cell anew from its group, a few times over."""
    for _ in range(_tuned.REDRAWS):
        copies = np.flatnonzero(np.isin(cell_hashes(table), rare_rows))
        if not len(copies):
            break
        turns = rng.integers(groups.size[copies, None], size=(len(copies), n_slots(real)))
        table = table.with_rows(copies, assembled(real, groups.start[copies, None] + turns))
    return table
