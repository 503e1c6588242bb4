"""Stand-ins for texts and wide sparse matrices, whose entries are shuffled within each group.

A plain shuffle would break how n-grams go together. So each stand-in has a *pattern*, which is a
random blend of a few texts of nearby groups, and gets the n-grams that its pattern claims most.
"""

from typing import Any

import numpy as np
from scipy import sparse

from ..._core.hashing import mixed
from ..._core.rows import block_slices, turns_within
from ..._typing import Array
from ...reading import Bag
from .. import _tuned
from ._columns import rounded, step_below

N_LOTS = 32
"""Where a stand-in takes n-grams from several texts, it does so in lots, by their hash."""


def without_lone_entries(bag: Bag, least_rows: float, known: Array | None = None) -> Bag:
    """Drop the n-grams or columns that few rows have, unless ``known``, and round the rest."""
    is_kept = np.bincount(bag.matrix.indices, minlength=len(bag.keys)) >= least_rows
    bag = bag.with_keys(bag.keys[is_kept if known is None else is_kept | np.isin(bag.keys, known)])
    entries, columns = bag.matrix.data, bag.matrix.indices
    if (entries == 1).all():
        return bag
    counts = np.maximum(np.bincount(columns), 1)
    means = np.bincount(columns, entries) / counts
    spreads = np.sqrt(np.bincount(columns, (entries - means[columns]) ** 2) / counts)[columns]
    size = np.minimum(np.where(spreads > 1e-6 * np.abs(entries), spreads, np.inf), np.abs(entries))
    matrix = bag.matrix.copy()
    matrix.data = rounded(entries, step_below(size / _tuned.STEPS_OF_STRETCH))
    return bag._replace(matrix=matrix)


def shuffled_entries(matrix: Any, groups: Array, strata: Array, rng: np.random.Generator) -> Any:
    """Deal each group's entries out among its rows. ``groups`` and ``strata`` both ascend."""
    if not matrix.nnz:
        return matrix
    n_rows, entries = matrix.shape[0], matrix.tocoo()
    start, end = (np.searchsorted(groups, groups, side) for side in ("left", "right"))
    patterns = _patterns(matrix, start, end - start, strata, rng)
    # Each pair of a group and a column ranks the group's rows.
    cells = start[entries.row] * matrix.shape[1] + entries.col
    _, first, pair = np.unique(cells, return_index=True, return_inverse=True)
    places = np.arange(np.max(end - start))
    orders = np.empty((len(first), len(places)), np.min_scalar_type(len(places)))
    for block in block_slices(len(first), len(places)):
        row, column = entries.row[first[block], None], entries.col[first[block], None]
        rivals, columns = np.broadcast_arrays(np.minimum(start[row] + places, n_rows - 1), column)
        claims = patterns[rivals.ravel(), columns.ravel()].reshape(rivals.shape)
        claims += _tuned.PATTERN_NOISE * rng.standard_normal(claims.shape)
        orders[block] = np.argsort(
            np.where(start[row] + places < end[row], -claims, np.inf), axis=1
        )
    # Which of its group's entries a row gets must not follow from the order of the real rows.
    order = rng.permutation(len(pair))
    rows = start[entries.row[order]] + orders[pair[order], turns_within(pair[order])]
    return sparse.csr_array((entries.data[order], (rows, entries.col[order])), shape=matrix.shape)


def _patterns(
    matrix: Any, start: Array, size: Array, strata: Array, rng: np.random.Generator
) -> Any:
    """A text of its own group would lead a stand-in back to that text, so none is taken."""
    low, high = (np.searchsorted(strata, strata, side) for side in ("left", "right"))
    width = np.minimum(_tuned.PATTERN_GROUPS * size.min(), high - low)
    first = np.clip(start + (size - width) // 2, low, high - width)
    has_others, patterns = width > size, sparse.csr_array(matrix.shape)
    for _ in range(_tuned.PATTERN_TEXTS):
        rows = first + rng.integers(np.maximum(width - size, 1))
        rows += size * (has_others & (rows >= start))
        patterns += abs(
            matrix[rows].sign() * (has_others * rng.standard_normal(len(rows)))[:, None]
        )
    patterns.sum_duplicates()  # which makes looking entries up quick
    return patterns


def in_lots(bag: Bag, donors: Array) -> Bag:
    """Return a text for each row of ``donors``, which names a row of the bag for each lot."""
    lots, shape = mixed(bag.keys) % np.uint64(N_LOTS), (len(donors), len(bag.keys))
    entries = bag.matrix[donors.ravel()].tocoo()
    rows, lot = np.divmod(entries.row, N_LOTS)
    is_own = lots[entries.col] == lot
    parts = entries.data[is_own], (rows[is_own], entries.col[is_own])
    return bag._replace(matrix=sparse.csr_array(parts, shape=shape))
