"""Reading rows of X in blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from .remote_rows import RemoteRows
from .sklearn_compat import safe_indexing
from .typing import Array, Table

# Large enough for BLAS to run at full speed, small enough not to show in peak memory.
_BLOCK_VALUES = 2**24
_MAX_BLOCK_ROWS = 8192


def block_slices(n_rows: int, width: int) -> Iterator[slice]:
    """Cut rows of the given width into blocks of bounded size."""
    step = min(max(_BLOCK_VALUES // max(width, 1), 1), _MAX_BLOCK_ROWS)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def take_rows(X: Table, rows: Array | slice) -> Table:
    """Select rows by position."""
    is_plain = isinstance(X, np.ndarray | RemoteRows) or sparse.issparse(X)
    return X[rows] if is_plain else safe_indexing(X, rows)


def to_dense(block: Any, dtype: DTypeLike) -> Array:
    """Return a block of rows as a C-ordered array, which may be the caller's own."""
    return np.ascontiguousarray(block.toarray() if sparse.issparse(block) else block, dtype=dtype)


def turns_within(groups: Array) -> Array:
    """Return for each row how many earlier ones are of its group."""
    order = np.argsort(groups, kind="stable")
    turns = np.empty(len(order), np.intp)
    turns[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return turns
