"""All that least squares needs of some rows, and how two such summaries join."""

from dataclasses import dataclass

import numpy as np

from ..._utils.typing import Array
from ...curvature import Exact, Streamed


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
    residual_squares: Array
    """For each output."""
    residuals: Array | None = None
    """R itself, when ``scatter`` holds Z itself."""
    buckets: Array | None = None
    """The distinct ``row_buckets``, if they were asked for."""


def link_row(weight: float, other_weight: float, gap: Array) -> Array:
    """The one row by which two groups' scatter exceeds their own, if their means are this apart."""
    return np.sqrt(weight * other_weight / (weight + other_weight)) * gap[None]


def pooled(a: Summary, b: Summary) -> Summary:
    """Summarise the rows of both."""
    assert isinstance(a.scatter, Exact)
    assert isinstance(b.scatter, Exact)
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
    return Summary(
        total,
        a.mean + share * gap,
        a.residual_mean + share * residual_gap,
        scatter,
        a.cross + b.cross + residual_row.T @ row,
        a.residual_squares + b.residual_squares + residual_row[0] ** 2,
        residuals,
        None if a.buckets is None or b.buckets is None else np.union1d(a.buckets, b.buckets),
    )


def without(whole: Summary, part: Summary) -> Summary:
    """Summarise the other rows. This undoes ``pooled``."""
    assert isinstance(whole.scatter, Exact)
    assert isinstance(part.scatter, Exact)
    weight = whole.weight - part.weight
    gap, residual_gap = whole.mean - part.mean, whole.residual_mean - part.residual_mean
    link = whole.weight * part.weight / weight
    scatter = whole.scatter.gram() - part.scatter.gram()
    scatter -= link * np.outer(gap, gap)
    return Summary(
        weight,
        whole.mean + gap * (part.weight / weight),
        whole.residual_mean + residual_gap * (part.weight / weight),
        Exact(scatter, is_factor=False),
        whole.cross - part.cross - link * np.outer(residual_gap, gap),
        whole.residual_squares - part.residual_squares - link * residual_gap**2,
    )
