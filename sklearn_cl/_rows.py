"""Reading rows of X in blocks, and putting them in an order that ignores how they came."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from ._dask import RemoteRows
from ._sklearn_compat import safe_indexing
from ._typing import Array, Table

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


class DistinctRows(NamedTuple):
    """Where each distinct (row, target) first stands, its summed weight, and a digest of all."""

    first: Array
    weight: Array
    digest: int


def distinct_rows(X: Table, rows: Array, targets: Array, weight: Array) -> DistinctRows:
    """Merge equal rows, and order the rest by their content.

    Mini-batches and sketches then give the same result for a row of weight 2 as for that
    row twice, wherever it stands, whatever the type of X.
    """
    targets = targets.reshape(len(rows), -1)
    hashes = _hash_rows(targets, np.arange(len(rows)), salt=0) + _hash_rows(X, rows, salt=1)
    order = np.argsort(hashes, kind="stable")
    hashes = hashes[order]
    is_first = np.ones(len(rows), dtype=bool)
    suspects = np.flatnonzero(hashes[1:] == hashes[:-1]) + 1
    for block in block_slices(len(suspects), X.shape[1]):
        this, previous = order[suspects[block]], order[suspects[block] - 1]
        changes = (X[rows[this]] != X[rows[previous]]).sum(axis=1)
        new_target = (targets[this] != targets[previous]).any(axis=1)
        is_first[suspects[block]] = (np.ravel(changes) > 0) | new_target
    starts = np.flatnonzero(is_first)
    summed = np.add.reduceat(weight[order], starts)
    return DistinctRows(order[starts], summed, digest=int(hashes[starts].sum()))


def _hash_rows(X: Table, rows: Array, salt: int) -> Array:
    """Hash each row's float32 bits linearly, so that zeros, stored or not, add nothing."""
    multipliers = np.random.default_rng(salt).integers(2**64, size=X.shape[1], dtype=np.uint64)
    hashes = np.empty(len(rows), dtype=np.uint64)
    is_sparse = sparse.issparse(X)
    # All rows in order can be sliced, which makes no copy.
    are_all = not is_sparse and len(rows) == X.shape[0] and (np.diff(rows) == 1).all()
    # Dense blocks are kept small enough to stay in the cache.
    for block in block_slices(len(rows), 1 if is_sparse else 64 * X.shape[1]):
        values = X[block if are_all else rows[block]]
        if is_sparse:
            values.sum_duplicates()
            bits = _bits(values.data).astype(np.uint64)
            matrix = sparse.csr_array((bits, values.indices, values.indptr), shape=values.shape)
            hashes[block] = matrix @ multipliers
        else:
            hashes[block] = np.einsum("ij,j->i", _bits(values), multipliers)
    return hashes


def _bits(values: Array) -> Array:
    with np.errstate(over="ignore"):
        # Adding zero turns -0.0 into 0.0.
        return (values.astype(np.float32, copy=False) + np.float32(0)).view(np.uint32)
