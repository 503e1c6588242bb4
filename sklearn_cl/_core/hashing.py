"""Hashes of names, rows and whole calls. Stored models depend on them."""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from .._typing import Array, Table
from .rows import RemoteRows, block_slices, take_rows
from .tables import as_frame, as_series

# Random numbers that follow from a seed and some names, and are the same in every release.
#
# numpy's generators promise no such thing, and a stored model's features are rebuilt from these.

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_QUANTILES = 2**16


def key_of(*names: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(names).encode(), digest_size=8).digest())


def mixed(values: Array) -> Array:
    """Scramble 64-bit integers, as SplitMix64 does."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def normal_rows(keys: Array, count: int) -> Array:
    """Return ``count`` standard normal numbers for each key."""
    bits = _bits(keys, -(-count // 4)).astype("<u8", copy=False).view("<u2")
    return _normal_quantiles()[bits[:, :count]]


class Draws:
    """A stream of random numbers."""

    def __init__(self, *names: int | str) -> None:
        self._key, self._n_calls = key_of(*names), 0

    def uniform(self, count: int, low: float = 0.0, high: float = 1.0) -> Array:
        return low + (high - low) * (_bits(self._keys(1), count)[0] >> np.uint64(11)) / 2.0**53

    def normal(self, n_rows: int, count: int) -> Array:
        return normal_rows(self._keys(n_rows), count)

    def signs(self, count: int) -> Array:
        return np.where(self.uniform(count) < 0.5, -1.0, 1.0)

    def permutation(self, count: int) -> Array:
        return np.argsort(self.uniform(count), kind="stable")

    def _keys(self, count: int) -> Array:
        self._n_calls += 1
        return _bits(np.array([key_of(self._key, self._n_calls)], np.uint64), count)[0]


def _bits(keys: Array, count: int) -> Array:
    return mixed(keys[:, None] + _GOLDEN * np.arange(1, count + 1, dtype=np.uint64))


@cache
def _normal_quantiles() -> Array:
    # Rounded, so that the last digits of another version of scipy do not matter.
    return ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES).astype(np.float32).astype(np.float64)


# Putting rows in an order that ignores how they came.

# Dense blocks are made this much smaller than usual, to stay in the processor's cache.
_CACHE_FACTOR = 64


class DistinctRows(NamedTuple):
    """Where each distinct (row, target) first stands, and its summed weight."""

    first: Array
    weight: Array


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
    return DistinctRows(order[starts], np.add.reduceat(weight[order], starts))


def hash_values(values: Array, salt: int) -> Array:
    """Hash each row of a dense array. Columns of zeros may be appended without changing it."""
    return _hash_rows(values, np.arange(len(values)), salt, _single_bits)[0]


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


# Noticing that a call's rows have been learned before, by a digest of them all.

LEAST_ROWS = 20
"""Smaller calls may well repeat by chance, and a digest would confirm a guess at their rows."""
# A budget.
_MAX_DIGESTS = 512

Digests = tuple[tuple[int, int], ...]
"""For each of the latest calls, a hash of its task's id, and its digest."""


def digest_of(X: Table, rows: Array, y: Array, weight: Array) -> int | None:
    """Return one hash of these rows with their targets and weights, or None if they are few.

    The order of the rows and of a frame's columns, and the width of numbers, have no say.
    """
    if len(rows) < LEAST_ROWS:
        return None
    of_targets = mixed(_row_hashes(y[rows]) + mixed(weight[rows].view(np.uint64)))
    if isinstance(X, RemoteRows):
        return X.reduce(rows, _sum_row_hashes, add, of_targets) % 2**64
    return _sum_row_hashes(X, rows, of_targets) % 2**64


def noted(digests: Digests, task: Hashable, digest: int | None) -> Digests:
    """Append a call's digest, and drop the oldest if there are too many."""
    return digests if digest is None else (*digests[1 - _MAX_DIGESTS :], (_key(task), digest))


def tasks_with(digests: Digests, digest: int | None, tasks: Sequence[Hashable]) -> list[Hashable]:
    """Return those of the tasks that have had a call with this digest."""
    keys = {key for key, each in digests if each == digest}
    return [task for task in tasks if _key(task) in keys] if keys else []


def of_tasks(digests: Digests, tasks: Iterable[Hashable]) -> Digests:
    """Return the digests of these tasks alone."""
    keys = set(map(_key, tasks))
    return tuple(each for each in digests if each[0] in keys)


def joined_digests(ours: Digests, theirs: Digests, tasks: Iterable[Hashable]) -> Digests:
    if twice := {key for key, _ in set(ours) & set(theirs)}:
        raise ValueError(
            f"Two of the models have learned the same rows of the tasks "
            f"{[task for task in tasks if _key(task) in twice]}, which would count twice. Merge "
            "only models that have learned apart, or take those rows out of one first."
        )
    return (*ours, *theirs)[-_MAX_DIGESTS:]


def _key(task: Hashable) -> int:
    return key_of(str(task))


def _sum_row_hashes(X: Table, rows: Array, of_targets: Array) -> int:
    if sparse.issparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"):
        return int(mixed(_hash_rows(X, rows, 1, _single_bits)[0] + of_targets).sum())
    blocks = block_slices(len(rows), int(np.prod(X.shape[1:])))
    return sum(int(mixed(_row_hashes(take_rows(X, rows[b])) + of_targets[b]).sum()) for b in blocks)


def _row_hashes(X: Any) -> Array:
    if (frame := as_frame(X)) is not None:
        columns = {str(series.name): series.to_numpy() for series in frame.iter_columns()}
    else:
        values = X if (series := as_series(X)) is None else series.to_numpy()
        if values.dtype.kind in "biuf":
            return hash_values(values.reshape(len(values), -1), salt=1)
        columns = {str(place): each for place, each in enumerate(values.reshape(len(X), -1).T)}
    return reduce(add, (mixed(_cell_hashes(c) + np.uint64(key_of(n))) for n, c in columns.items()))


def _cell_hashes(values: Array) -> Array:
    if values.dtype.kind in "biuf":
        return np.nan_to_num(values + np.float64(0), nan=np.pi).view(np.uint64)
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]").view(np.uint64)
    return pd.util.hash_array(np.array([ascii(value) for value in values.tolist()], object))
