"""One pass over a call's rows: in float64, in float32, on workers, or lazily."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ..._utils.remote_rows import RemoteRows
from ..._utils.rows import block_slices
from ..._utils.typing import Array
from ...curvature import Exact, RowAccumulator
from .._tuned import MAX_DENSE_ORDER
from ._design import Design
from ._jacobian import LinearJacobian
from ._model import LinearModel
from ._row_count import row_buckets
from ._summary import Summary, pooled

# Rows wider than a dense matrix may be are still held if they take at most 256 MB.
_MAX_HELD_VALUES = 2**25
# Narrower features are summed so quickly that float32 would save nothing worth its checks.
_MIN_SINGLE_WIDTH = 1024
_SAMPLE_ROWS = 256
_SINGLE_ROUNDOFF = 2.0**-24


def summarise(
    design: Design,
    targets: Array,
    weight: Array,
    model: LinearModel,
    *,
    must_be_exact: bool,
    counts_rows: bool,
    max_error: float,
) -> tuple[Summary, Design]:
    """Sum the rows up if that fits in memory, and otherwise leave them to be read again.

    ``max_error`` is how far rounding may move an eigenvalue of the scatter. The design that
    comes back is the one to read the rows from again.
    """
    fits = design.width <= MAX_DENSE_ORDER or len(weight) * design.width <= _MAX_HELD_VALUES
    if not (fits or must_be_exact):
        if isinstance(design.X, RemoteRows):  # the iterative solver makes many passes
            design = replace(design, X=design.X.persisted())
        return _streamed(design, targets, weight, model), design
    if isinstance(design.X, RemoteRows):
        of_chunk = partial(_summed_chunk, design.features, design.width, model, counts_rows)
        return design.X.reduce(design.rows, of_chunk, pooled, targets, weight), design
    if _MIN_SINGLE_WIDTH <= design.width < len(weight) and max_error:
        summary = _summed_in_single(design, targets, weight, model, max_error)
        if summary is not None:
            return summary, design
    return _summed(design, targets, weight, model, counts_rows), design


def _summed_chunk(
    features: Any,
    width: int,
    model: LinearModel,
    counts_rows: bool,
    X: Any,
    rows: Array,
    targets: Array,
    weight: Array,
) -> Summary:
    with np.errstate(over="ignore", invalid="ignore"):
        return _summed(Design(X, rows, features, width), targets, weight, model, counts_rows)


def _summed_in_single(
    design: Design, targets: Array, weight: Array, model: LinearModel, max_error: float
) -> Summary | None:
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
    return _from_gram(matrix.astype(np.float64), totals, total, means, width)


def _summed(
    design: Design, targets: Array, weight: Array, model: LinearModel, counts_rows: bool
) -> Summary:
    width = design.width
    accumulator = RowAccumulator()
    origin, buckets = None, np.empty(0, int) if counts_rows else None
    totals = np.zeros(width + targets.shape[1])
    for block, features in design.blocks():
        rows = np.empty((features.shape[0], len(totals)))
        rows[:, :width] = features.toarray() if sparse.issparse(features) else features
        rows[:, width:] = targets[block] - model(rows[:, :width])
        if buckets is not None:
            buckets = np.union1d(buckets, row_buckets(rows[:, :width], targets[block]))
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
    if moments.is_factor:
        mean, residual_mean = np.split(origin + offset, [width])
        matrix -= np.outer(np.sqrt(weight), offset)
        Z, R = matrix[:, :width], matrix[:, width:]
        squares = np.sum(R**2, axis=0)
        return Summary(total, mean, residual_mean, Exact(Z), R.T @ Z, squares, R, buckets)
    return replace(_from_gram(matrix, totals, total, origin + offset, width), buckets=buckets)


def _from_gram(matrix: Array, totals: Array, total: float, means: Array, width: int) -> Summary:
    """Centre, in place, the Gram matrix of rows whose weighted sum is ``totals``."""
    for block in block_slices(len(matrix), 64 * len(matrix)):
        matrix[block] -= np.outer(totals[block], totals / total)
    mean, residual_mean = np.split(means, [width])
    scatter = Exact(matrix[:width, :width], is_factor=False)
    squares = matrix.diagonal()[width:].copy()
    return Summary(total, mean, residual_mean, scatter, matrix[width:, :width], squares)


def _streamed(design: Design, targets: Array, weight: Array, model: LinearModel) -> Summary:
    jacobian = LinearJacobian.centred(design, weight)
    total = weight.sum()
    residual_mean = weight @ targets / total - model(jacobian.mean)
    cross, squares = np.zeros_like(model.coef), np.zeros(len(model.coef))
    for block, features in design.blocks(keep_sparse=True):
        residuals = targets[block] - model(features) - residual_mean
        cross += (residuals.T * weight[block]) @ features
        squares += weight[block] @ residuals**2
    return Summary(total, jacobian.mean, residual_mean, jacobian.curvature, cross, squares)
