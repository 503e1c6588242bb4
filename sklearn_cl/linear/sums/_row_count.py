"""How many independent rows there have been. Copies of a row tell nothing more of the noise."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ..._storage import record
from ..._utils.distinct import hash_values
from ..._utils.typing import Array
from .._tuned import MOST_COPIES

_BUCKET_BITS = 16
_N_BUCKETS = 2**_BUCKET_BITS
# A bucket whose rows have decayed this far is empty.
_GONE = 1e-3
# Past this share of buckets in use, the count is too rough to be of use.
_FULL = 0.999
# Past this share, clearing some rows' buckets would clear too many of the others'.
_CROWDED = 0.25


def row_buckets(features: Array, targets: Array) -> Array:
    """Return two bucket numbers for each row: of its features, and of those with its targets."""
    of_features = hash_values(features, salt=1)
    # A late class gives the old rows a target of -1, which must not change their hashes.
    of_targets = hash_values(targets, salt=0) - hash_values(-np.ones_like(targets[:1]), salt=0)
    hashes = np.column_stack([of_features, of_features + of_targets])
    return (hashes >> np.uint64(64 - _BUCKET_BITS)).astype(np.int32) + np.array([0, _N_BUCKETS])


@record("row_count")
@dataclass(frozen=True, eq=False)
class RowCount:
    """The buckets that rows have fallen into. The share left empty tells how many differ."""

    buckets: Array = field(default_factory=lambda: np.empty(0, np.int32))
    presence: Array = field(default_factory=lambda: np.empty(0, np.float32))
    """1 when a row falls into the bucket, and less as it decays."""
    weight: float = 0.0
    """Of the rows that were counted."""

    def followed_by(self, buckets: Array | None, weight: float, carried: float) -> Self:
        """Add a call's ``row_buckets``, if it has been counted."""
        presence = np.zeros(2 * _N_BUCKETS, np.float32)
        presence[self.buckets] = self.presence * min(carried, 1)
        if buckets is not None:
            presence[buckets] = 1
        used = np.flatnonzero(presence > _GONE).astype(np.int32)
        return type(self)(
            used, presence[used], carried * self.weight + weight * (buckets is not None)
        )

    def __add__(self, other: Self) -> Self:
        """For rows that have not decayed."""
        return self.followed_by(other.buckets, other.weight, 1.0)

    def without(self, buckets: Array | None, weight: float) -> Self:
        """Clear these rows' buckets, unless so many are in use that they say little of one row."""
        is_kept = ~np.isin(self.buckets, () if buckets is None else buckets)
        is_kept |= len(self.buckets) > _CROWDED * 2 * _N_BUCKETS
        left = max(self.weight - weight, 0)
        return type(self)(self.buckets[is_kept], self.presence[is_kept], left)

    def independent_rows(self, weight: float, n_rows: float) -> float:
        """Return how many of all ``n_rows``, of this total weight, are no copies."""
        used = np.bincount(self.buckets // _N_BUCKETS, self.presence, 2) / _N_BUCKETS
        if not used.all() or used.max() > _FULL:
            return n_rows
        uncounted = n_rows * max(1 - self.weight / weight, 0)
        inputs, pairs = np.minimum(uncounted - _N_BUCKETS * np.log1p(-used), n_rows)
        # Where equal inputs disagree on y, as in a table of a few categories, repeats are real.
        believed = np.clip(pairs / inputs - 1, 0, 1)
        return float(max(pairs + believed * (n_rows - pairs), n_rows / MOST_COPIES))
