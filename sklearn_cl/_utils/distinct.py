"""Putting rows in an order that ignores how they came."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .remote_rows import RemoteRows
from .rows import block_slices
from .typing import Array, Table

# Dense blocks are made this much smaller than usual, to stay in the processor's cache.
_CACHE_FACTOR = 64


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
    # Remote rows cannot be fetched in pairs, so a hash of their remaining digits compares them.
    is_remote = isinstance(X, RemoteRows)
    hashes, *fine = _hash_rows(X, rows, 1, _single_bits, *[_low_bits] * is_remote)
    hashes = hashes + hash_values(targets, salt=0)
    order = np.argsort(hashes, kind="stable")
    hashes = hashes[order]
    is_first = np.ones(len(rows), dtype=bool)
    suspects = np.flatnonzero(hashes[1:] == hashes[:-1]) + 1
    for block in block_slices(len(suspects), X.shape[1]):
        this, previous = order[suspects[block]], order[suspects[block] - 1]
        if is_remote:
            is_other = fine[0][this] != fine[0][previous]
        else:
            is_other = np.ravel((X[rows[this]] != X[rows[previous]]).sum(axis=1)) > 0
        is_first[suspects[block]] = is_other | (targets[this] != targets[previous]).any(axis=1)
    starts = np.flatnonzero(is_first)
    summed = np.add.reduceat(weight[order], starts)
    return DistinctRows(order[starts], summed, digest=int(hashes[starts].sum()))


def hash_values(values: Array, salt: int) -> Array:
    """Hash each row of a dense array. Columns of zeros may be appended without changing it."""
    return _hash_rows(values, np.arange(len(values)), salt, _single_bits)[0]


def hash_rows(X: Table, rows: Array) -> Array:
    """Hash these rows as if they were float32."""
    return _hash_rows(X, rows, 1, _single_bits)[0]


def _hash_rows(X: Table, rows: Array, salt: int, *digits: Callable[[Array], Array]) -> Array:
    """Hash each of the ``digits`` of each row linearly, so that zeros, stored or not, add 0."""
    # Stored row counts rest on these. numpy guarantees a bit generator's stream, and no other.
    multipliers = np.random.PCG64(salt).random_raw(X.shape[1])
    hashes = np.empty((len(digits), len(rows)), dtype=np.uint64)
    is_sparse = sparse.issparse(X[rows[:1]])
    # All rows in order can be sliced, which makes no copy.
    are_all = not is_sparse and len(rows) == X.shape[0] and (np.diff(rows) == 1).all()
    for block in block_slices(len(rows), 1 if is_sparse else _CACHE_FACTOR * X.shape[1]):
        values = X[block if are_all else rows[block]]
        for result, bits_of in zip(hashes, digits, strict=True):
            if is_sparse:
                values.sum_duplicates()
                parts = bits_of(values.data).astype(np.uint64), values.indices, values.indptr
                result[block] = sparse.csr_array(parts, shape=values.shape) @ multipliers
            else:
                result[block] = np.einsum("ij,j->i", bits_of(values), multipliers)
    return hashes


def _low_bits(values: Array) -> Array:
    return values.astype(np.float64).view(np.uint64).astype(np.uint32)


def _single_bits(values: Array) -> Array:
    with np.errstate(over="ignore"):
        # Adding zero turns -0.0 into 0.0.
        return (values.astype(np.float32, copy=False) + np.float32(0)).view(np.uint32)
