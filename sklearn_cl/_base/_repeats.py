"""Noticing that a call's rows have been learned before, by a digest of them all."""

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.distinct import hash_rows
from .._utils.frames import as_frame, as_series
from .._utils.hashing import key_of, mixed
from .._utils.remote_rows import RemoteRows
from .._utils.rows import block_slices, take_rows
from .._utils.typing import Array, Table

LEAST_ROWS = 20
"""Smaller calls may well repeat by chance, and a digest would confirm a guess at their rows."""
# A budget.
_MAX_DIGESTS = 512

Digests = tuple[tuple[int, int], ...]
"""For each of the latest calls, a hash of its task's id, and its digest."""


def digest_of(X: Table, rows: Array, y: Array, weight: Array) -> int | None:
    """The order of the rows and of a frame's columns, and the width of numbers, have no say."""
    if len(rows) < LEAST_ROWS:
        return None
    of_targets = mixed(_row_hashes(y[rows]) + mixed(weight[rows].view(np.uint64)))
    if isinstance(X, RemoteRows):
        return X.reduce(rows, _summed, add, of_targets) % 2**64
    return _summed(X, rows, of_targets) % 2**64


def noted(digests: Digests, task: Hashable, digest: int | None) -> Digests:
    return digests if digest is None else (*digests[1 - _MAX_DIGESTS :], (_key(task), digest))


def tasks_with(digests: Digests, digest: int | None, tasks: Sequence[Hashable]) -> list[Hashable]:
    keys = {key for key, each in digests if each == digest}
    return [task for task in tasks if _key(task) in keys] if keys else []


def of_tasks(digests: Digests, tasks: Iterable[Hashable]) -> Digests:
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


def _summed(X: Table, rows: Array, of_targets: Array) -> int:
    if sparse.issparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"):
        return int(mixed(hash_rows(X, rows) + of_targets).sum())
    blocks = block_slices(len(rows), int(np.prod(X.shape[1:])))
    return sum(int(mixed(_row_hashes(take_rows(X, rows[b])) + of_targets[b]).sum()) for b in blocks)


def _row_hashes(X: Any) -> Array:
    if (frame := as_frame(X)) is not None:
        columns = {str(series.name): series.to_numpy() for series in frame.iter_columns()}
    else:
        values = X if (series := as_series(X)) is None else series.to_numpy()
        if values.dtype.kind in "biuf":
            return hash_rows(values.reshape(len(values), -1), np.arange(len(values)))
        columns = dict(
            zip(map(str, range(values.size)), values.reshape(len(X), -1).T, strict=False)
        )
    return reduce(add, (mixed(_cell_hashes(c) + np.uint64(key_of(n))) for n, c in columns.items()))


def _cell_hashes(values: Array) -> Array:
    if values.dtype.kind in "biuf":
        return np.nan_to_num(values + np.float64(0), nan=np.pi).view(np.uint64)
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]").view(np.uint64)
    return pd.util.hash_array(np.array([ascii(value) for value in values.tolist()], object))
