"""Tables that need no encoder: complete numbers in one unit, such as pixels or embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .._utils.frames import as_frame
from .._utils.rows import block_slices, to_dense
from .._utils.typing import Array, Table
from ..reading import MAX_COLUMNS, lies_far_from, ordinary_range, plain_numbers_of
from . import _tuned

_SAMPLE_ROWS = 2048


def is_complete(X: Table, rows: Array) -> bool:
    """Tell whether X is an array of numbers, and these rows of it have no gap."""
    if sparse.issparse(X):  # which is refused if it has one
        return True
    if not isinstance(X, np.ndarray) or X.dtype.kind != "f":
        return isinstance(X, np.ndarray) and X.dtype.kind in "biu"
    are_all = len(rows) == len(X)
    blocks = (X[b if are_all else rows[b]] for b in block_slices(len(rows), 16 * X.shape[1]))
    return all(np.isfinite(block).all() for block in blocks)


def plain_numbers(X: Table, names: Sequence[str] | None) -> Array | None:
    """Return a table as an array, in the order of ``names``, if every cell holds a number."""
    frame = as_frame(X)
    found: dict[Any, Any]
    if frame is None:
        found = dict(enumerate(X.T))
    elif names is None or sorted(names) == sorted(map(str, frame.columns)):
        by_name = dict(zip(map(str, frame.columns), frame.iter_columns(), strict=True))
        found = {name: by_name[name] for name in names or by_name}
    else:
        return None
    columns = []
    for name, values in found.items():
        if (numbers := plain_numbers_of(values, name, is_first=names is None)) is None:
            return None
        columns.append(numbers)
    return np.ascontiguousarray(np.array(columns).T)


def has_wild_values(X: Table, rows: Array) -> bool:
    """Wide rows, such as pixels, hold no sentinels, and have many columns that are seldom used."""
    if X.shape[1] > _tuned.MAX_NARROW_COLUMNS:
        return False
    blocks = (to_dense(X[rows[block]], np.float64) for block in block_slices(len(rows), X.shape[1]))
    with np.errstate(over="ignore"):
        return any(lies_far_from(c, *ordinary_range(c)).any() for block in blocks for c in block.T)


def has_one_unit(X: Table, rows: Array, weight: Array) -> bool:
    """Tell whether no column of complete numbers would be drowned by the others.

    In a wide table, a column that is seldom used may be small, as a pixel at the border is. A
    unit of its own would blow it up in the later tasks that use it.
    """
    width = X.shape[1]
    if width > (_tuned.MAX_SPARSE_COLUMNS if sparse.issparse(X) else MAX_COLUMNS):
        return True
    sample = slice(None, None, -(-len(rows) // _SAMPLE_ROWS))
    values, is_wide = to_dense(X[rows[sample]], np.float64), width > _tuned.MAX_NARROW_COLUMNS
    low = values.min(axis=0)
    ranges = values.max(axis=0) / 2 - low / 2  # halved, so as not to overflow
    if not ranges.any():
        return is_wide
    smallest = ranges[ranges > 0].min()
    if is_wide:
        is_used = np.average(values > low, axis=0, weights=weight[sample]) >= 0.5
        n_steps = np.count_nonzero(np.diff(np.sort(values[:, is_used], axis=0), axis=0), axis=0)
        of_busy = ranges[is_used][n_steps >= _tuned.VALUES_OF_BUSY_COLUMN]
        smallest = of_busy.min(initial=np.median(ranges[ranges > 0]))
    return bool(smallest >= ranges.max() / _tuned.MAX_RATIO_IN_ONE_UNIT)
