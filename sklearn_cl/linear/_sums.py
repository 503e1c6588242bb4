"""From a call's rows to the few sums that least squares needs of them.

Here and in the rest of the package, there are n rows, D features and K outputs.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._core.hashing import hash_values
from .._core.rows import RemoteRows, block_slices
from .._storage import record
from .._typing import Array
from ..curvature import Exact, RowAccumulator
from ._design import Design, LinearJacobian
from ._model import LinearModel
from ._tuned import MAX_DENSE_ORDER, MOST_COPIES

# Rows wider than a dense matrix may be are still held if they take at most 256 MB.
_MAX_HELD_VALUES = 2**25
# Narrower features are summed so quickly that float32 would save nothing worth its checks.
_MIN_SINGLE_WIDTH = 1024
_SAMPLE_ROWS = 256
_SINGLE_ROUNDOFF = 2.0**-24


@dataclass(frozen=True, eq=False)
class Sums:
    """Weighted moments of the features Z, (n, D), and of some model's residuals R, (n, K).

    Both are centred, which keeps the digits that a large mean would swamp.
    """

    weight: float
    mean: Array
    residual_mean: Array
    scatter: Any
    """ZᵀZ: an ``Exact``, which holds Z itself while n < D, or a ``LinearJacobian``."""
    cross: Array
    """RᵀZ."""
    residual_squares: Array
    """The diagonal of RᵀR."""
    residuals: Array | None = None
    """R itself, when ``scatter`` holds Z itself."""
    buckets: Array | None = None
    """Whether each of the ``row_buckets`` has had a row, if that was asked for."""


def sum_rows(
    design: Design,
    targets: Array,
    weight: Array,
    model: LinearModel,
    *,
    counts_rows: bool,
    must_be_exact: bool = True,
    max_error: float = 0.0,
) -> Sums:
    """Return the sums of the design's rows, and of the model's residuals on ``targets``, (n, K).

    If their scatter would not fit in memory, the rows are left to be read again in its place.
    ``max_error`` is how far rounding may move an eigenvalue of the scatter.
    """
    fits = design.width <= MAX_DENSE_ORDER or len(weight) * design.width <= _MAX_HELD_VALUES
    if not (fits or must_be_exact):
        return _sum_all_but_scatter(design, targets, weight, model)
    if isinstance(design.X, RemoteRows):

        def sum_chunk(chunk: Design, targets: Array, weight: Array) -> Sums:
            with np.errstate(over="ignore", invalid="ignore"):  # the caller checks the result
                return _sum_in_float64(chunk, targets, weight, model, counts_rows)

        return design.map_reduce(sum_chunk, join_sums, targets, weight)
    sums = None
    if _MIN_SINGLE_WIDTH <= design.width < len(weight) and max_error:
        sums = _sum_in_float32(design, targets, weight, model, max_error)
    return sums or _sum_in_float64(design, targets, weight, model, counts_rows)


def _sum_in_float64(
    design: Design, targets: Array, weight: Array, model: LinearModel, counts_rows: bool
) -> Sums:
    """Sum the products of the rows √w·[features, residuals], less an origin, and then centre."""
    width, accumulator = design.width, RowAccumulator()
    origin, buckets = None, np.zeros(2 * _N_BUCKETS, bool) if counts_rows else None
    totals = np.zeros(width + targets.shape[1])
    for block, features in design.blocks():
        rows = np.empty((features.shape[0], len(totals)))
        rows[:, :width] = features.toarray() if sparse.issparse(features) else features
        rows[:, width:] = targets[block] - model(rows[:, :width])
        if buckets is not None:
            buckets[row_buckets(rows[:, :width], targets[block])] = True
        if origin is None:
            # A real row, unlike a mean, turns constant columns into exact zeros.
            origin = rows[weight[block].argmax()].copy()
        rows -= origin
        totals += weight[block] @ rows
        rows *= np.sqrt(weight[block, None])
        accumulator.add(rows)

    total = weight.sum()
    offset = totals / total
    moments = accumulator.result()
    matrix = moments.matrix
    if moments.is_factor:  # fewer rows than columns, so the rows themselves are held
        mean, residual_mean = np.split(origin + offset, [width])
        matrix -= np.outer(np.sqrt(weight), offset)
        Z, R = matrix[:, :width], matrix[:, width:]
        squares = np.sum(R**2, axis=0)
        return Sums(total, mean, residual_mean, Exact(Z), R.T @ Z, squares, R, buckets)
    return replace(_centre_gram(matrix, totals, total, origin + offset, width), buckets=buckets)


def _sum_in_float32(
    design: Design, targets: Array, weight: Array, model: LinearModel, max_error: float
) -> Sums | None:
    """Multiply float32 features in float32, at twice the speed, or return None if that is unsafe.

    Each entry is off by a rounding error of about the largest, and such noise has a spectral
    norm √width times that.
    """
    width, total = design.width, weight.sum()
    limit = max_error / (_SINGLE_ROUNDOFF * width**0.5)
    accumulator, totals, origin = RowAccumulator(), np.zeros(width + targets.shape[1]), None
    coef, root = model.coef.astype(np.float32), np.sqrt(weight, dtype=np.float32)
    for block, features in design.blocks():
        if features.dtype != np.float32:
            return None
        if origin is None:
            sample = features[:: len(features) // _SAMPLE_ROWS + 1]
            if not sample.var(axis=0).max() * total <= limit:
                return None
            origin, first_targets = sample.mean(axis=0), targets[block].mean(axis=0)
        rows = np.empty((len(features), len(totals)), np.float32)
        centred = np.subtract(features, origin, out=rows[:, :width])
        rows[:, width:] = targets[block] - first_targets - centred @ coef.T
        rows *= root[block, None]
        totals += root[block] @ rows
        accumulator.add(rows)
    matrix = accumulator.result().matrix
    squares = matrix.diagonal()
    if not (squares[:width].max() <= limit and np.isfinite(squares).all()):
        return None
    means = np.r_[origin, first_targets - model(origin)] + totals / total
    return _centre_gram(matrix.astype(np.float64), totals, total, means, width)


def _centre_gram(matrix: Array, totals: Array, total: float, means: Array, width: int) -> Sums:
    """Centre, in place, the Gram matrix of rows whose weighted sum is ``totals``."""
    for block in block_slices(len(matrix), 64 * len(matrix)):
        matrix[block] -= np.outer(totals[block], totals / total)
    mean, residual_mean = np.split(means, [width])
    scatter = Exact(matrix[:width, :width], is_factor=False)
    squares = matrix.diagonal()[width:].copy()
    return Sums(total, mean, residual_mean, scatter, matrix[width:, :width], squares)


def _sum_all_but_scatter(design: Design, targets: Array, weight: Array, model: LinearModel) -> Sums:
    if isinstance(design.X, RemoteRows):  # the iterative solver makes many passes
        design = replace(design, X=design.X.persisted())
    jacobian, total = LinearJacobian.centred(design, weight), weight.sum()
    residual_mean = weight @ targets / total - model(jacobian.mean)
    cross, squares = np.zeros_like(model.coef), np.zeros(len(model.coef))
    for block, features in design.blocks(keep_sparse=True):
        residuals = targets[block] - model(features) - residual_mean
        cross += (residuals.T * weight[block]) @ features
        squares += weight[block] @ residuals**2
    return Sums(total, jacobian.mean, residual_mean, jacobian, cross, squares)


def link_row(weight: float, other_weight: float, gap: Array) -> Array:
    """The one row by which two groups' scatter exceeds their own, if their means are this apart."""
    return np.sqrt(weight * other_weight / (weight + other_weight)) * gap[None]


def join_sums(a: Sums, b: Sums) -> Sums:
    """Return the sums of the rows of both."""
    total = a.weight + b.weight
    gap, residual_gap = b.mean - a.mean, b.residual_mean - a.residual_mean
    share = b.weight / total
    row, residual_row = (link_row(a.weight, b.weight, each) for each in (gap, residual_gap))
    residuals, n_rows = None, len(a.scatter.matrix) + len(b.scatter.matrix)
    if n_rows >= len(gap):
        scatter = Exact(a.scatter.gram() + b.scatter.gram() + row.T @ row, is_factor=False)
    else:
        scatter = Exact(np.vstack([a.scatter.matrix, b.scatter.matrix, row]))
        if a.residuals is not None and b.residuals is not None:
            residuals = np.vstack([a.residuals, b.residuals, residual_row])
    return Sums(
        total,
        a.mean + share * gap,
        a.residual_mean + share * residual_gap,
        scatter,
        a.cross + b.cross + residual_row.T @ row,
        a.residual_squares + b.residual_squares + residual_row[0] ** 2,
        residuals,
        None if a.buckets is None or b.buckets is None else a.buckets | b.buckets,
    )


def subtract_sums(whole: Sums, part: Sums) -> Sums:
    """Return the sums of the other rows. This undoes ``join_sums``."""
    weight = whole.weight - part.weight
    gap, residual_gap = whole.mean - part.mean, whole.residual_mean - part.residual_mean
    link = whole.weight * part.weight / weight
    scatter = whole.scatter.gram() - part.scatter.gram()
    scatter -= link * np.outer(gap, gap)
    return Sums(
        weight,
        whole.mean + gap * (part.weight / weight),
        whole.residual_mean + residual_gap * (part.weight / weight),
        Exact(scatter, is_factor=False),
        whole.cross - part.cross - link * np.outer(residual_gap, gap),
        whole.residual_squares - part.residual_squares - link * residual_gap**2,
    )


# How many independent rows there have been. Copies of a row tell nothing more of the noise.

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

    def add(self, buckets: Array | None, weight: float, carried: float = 1.0) -> Self:
        """Decay by ``carried``, and fill these buckets, given by a mask or by their numbers."""
        presence = np.zeros(2 * _N_BUCKETS, np.float32)
        presence[self.buckets] = self.presence * min(carried, 1)
        if buckets is not None:
            presence[buckets] = 1
        used = np.flatnonzero(presence > _GONE).astype(np.int32)
        added = 0.0 if buckets is None else weight
        return type(self)(used, presence[used], carried * self.weight + added)

    def remove(self, buckets: Array | None, weight: float) -> Self:
        """Clear these rows' buckets, unless so many are in use that they say little of one row."""
        is_kept = np.ones(len(self.buckets), bool) if buckets is None else ~buckets[self.buckets]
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
