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

N_LOTS = 32
"""Where a stand-in takes n-grams from several texts, it does so in lots, by their hash."""


def shuffle_entries(matrix: Any, groups: Array, strata: Array, rng: np.random.Generator) -> Any:
    """Deal each group's entries out among its rows. ``groups`` and ``strata`` both ascend."""
    if not matrix.nnz:
        return matrix
    n_rows, entries = matrix.shape[0], matrix.tocoo()
    start, end = (np.searchsorted(groups, groups, side) for side in ("left", "right"))

    # A text of its own group would lead a stand-in back to that text, so no pattern takes one.
    low, high = (np.searchsorted(strata, strata, side) for side in ("left", "right"))
    size = end - start
    width = np.minimum(_tuned.PATTERN_GROUPS * size.min(), high - low)
    window = np.clip(start + (size - width) // 2, low, high - width)
    has_others, patterns = width > size, sparse.csr_array(matrix.shape)
    for _ in range(_tuned.PATTERN_TEXTS):
        rows = window + rng.integers(np.maximum(width - size, 1))
        rows += size * (has_others & (rows >= start))
        strengths = has_others * rng.standard_normal(n_rows)
        patterns += abs(matrix[rows].sign() * strengths[:, None])
    patterns.sum_duplicates()  # which makes looking entries up quick

    # Each pair of a group and a column ranks the group's rows, by their patterns' claims.
    cells = start[entries.row] * matrix.shape[1] + entries.col
    _, first, pair = np.unique(cells, return_index=True, return_inverse=True)
    places = np.arange(size.max())
    orders = np.empty((len(first), len(places)), np.min_scalar_type(len(places)))
    for block in block_slices(len(first), len(places)):
        row, column = entries.row[first[block], None], entries.col[first[block], None]
        rivals, columns = np.broadcast_arrays(np.minimum(start[row] + places, n_rows - 1), column)
        claims = patterns[rivals.ravel(), columns.ravel()].reshape(rivals.shape)
        claims += _tuned.PATTERN_NOISE * rng.standard_normal(claims.shape)
        orders[block] = np.argsort(np.where(places < size[row], -claims, np.inf), axis=1)
    # Which of its group's entries a row gets must not follow from the order of the real rows.
    order = rng.permutation(len(pair))
    rows = start[entries.row[order]] + orders[pair[order], turns_within(pair[order])]
    return sparse.csr_array((entries.data[order], (rows, entries.col[order])), shape=matrix.shape)


def mix_texts(bag: Bag, donors: Array) -> Bag:
    """Return new texts. ``donors`` is (texts, lots), and names the row that gives each lot."""
    lots, shape = mixed(bag.keys) % np.uint64(N_LOTS), (len(donors), len(bag.keys))
    entries = bag.matrix[donors.ravel()].tocoo()
    rows, lot = np.divmod(entries.row, N_LOTS)
    is_own = lots[entries.col] == lot
    parts = entries.data[is_own], (rows[is_own], entries.col[is_own])
    return bag._replace(matrix=sparse.csr_array(parts, shape=shape))
