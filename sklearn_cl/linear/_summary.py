"""One pass over a call's rows, which leaves all that least squares needs of them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._typing import Array
from ..curvature import Exact, RowAccumulator, Streamed
from ._design import Design
from ._jacobian import LinearJacobian
from ._model import LinearModel

# The order of the largest square matrix that is formed unasked: 2 GiB in float64.
MAX_DENSE_ORDER = 2**14
_MAX_HELD_VALUES = 2**25


@dataclass(frozen=True, eq=False)
class Summary:
    """Weighted moments of the features Z and of the residuals R of the model so far.

    Both are centred, which keeps the digits that a large mean would swamp.
    """

    weight: float
    mean: Array
    residual_mean: Array
    scatter: Exact | Streamed
    """ZᵀZ."""
    cross: Array
    """RᵀZ."""
    residual_squares: float
    residuals: Array | None = None
    """R itself, when ``scatter`` holds Z itself."""


def summarise(
    design: Design, targets: Array, weight: Array, model: LinearModel, *, must_be_exact: bool
) -> Summary:
    """Sum the rows up if that fits in memory, and otherwise leave them to be read again."""
    fits = design.width <= MAX_DENSE_ORDER or len(weight) * design.width <= _MAX_HELD_VALUES
    return (_summed if fits or must_be_exact else _streamed)(design, targets, weight, model)


def _summed(design: Design, targets: Array, weight: Array, model: LinearModel) -> Summary:
    width = design.width
    accumulator = RowAccumulator()
    origin = None
    totals = np.zeros(width + targets.shape[1])
    for block, features in design.blocks():
        rows = np.empty((features.shape[0], len(totals)))
        rows[:, :width] = features.toarray() if sparse.issparse(features) else features
        rows[:, width:] = targets[block] - model(rows[:, :width])
        if origin is None:
            # A real row, unlike a mean, turns constant columns into exact zeros.
            origin = rows[weight[block].argmax()].copy()
        rows -= origin
        totals += weight[block] @ rows
        rows *= np.sqrt(weight[block, None])
        accumulator.add(rows)

    total = weight.sum()
    offset = totals / total
    mean, residual_mean = np.split(origin + offset, [width])
    moments = accumulator.result()
    matrix = moments.matrix
    if moments.is_factor:
        matrix -= np.outer(np.sqrt(weight), offset)
        Z, R = matrix[:, :width], matrix[:, width:]
        return Summary(total, mean, residual_mean, Exact(Z), R.T @ Z, np.sum(R**2), R)
    matrix -= np.outer(totals, offset)
    scatter = Exact(matrix[:width, :width], is_factor=False)
    squares = np.trace(matrix[width:, width:])
    return Summary(total, mean, residual_mean, scatter, matrix[width:, :width], squares)


def _streamed(design: Design, targets: Array, weight: Array, model: LinearModel) -> Summary:
    jacobian = LinearJacobian.centred(design, weight)
    total = weight.sum()
    residual_mean = weight @ targets / total - model(jacobian.mean)
    cross, squares = np.zeros_like(model.coef), 0.0
    for block, features in design.blocks(keep_sparse=True):
        residuals = targets[block] - model(features) - residual_mean
        cross += (residuals.T * weight[block]) @ features
        squares += np.sum(weight[block] @ residuals**2)
    return Summary(total, jacobian.mean, residual_mean, jacobian.curvature, cross, squares)
