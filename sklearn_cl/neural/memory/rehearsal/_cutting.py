"""Cutting rows into groups of neighbours, by halving each group until it is small."""

import numpy as np
import torch
from torch import Tensor

from ...._utils.typing import Array
from ...tensors import to_numpy, to_tensor

# Wider rows are cut by this many of their principal components.
_MAX_WIDTH = 32
_SAMPLE_ROWS = 2048
_POWER_STEPS = 2
_LLOYD_STEPS = 2
# No side of a cut gets a smaller share, which bounds the depth.
_MIN_SHARE = 1 / 8


def cut(rows: Tensor, classes: Array, size: int, rng: np.random.Generator) -> Array:
    """Return each row's group: ``size`` to 2·size − 1 rows of one class, or a whole class."""
    points, order = _projected(rows, rng), np.argsort(classes, kind="stable")
    is_start = np.diff(classes[order], prepend=-1) > 0
    while True:
        starts = np.flatnonzero(is_start)
        counts = np.diff(starts, append=len(order))
        if not (is_large := counts >= 2 * size).any():
            break
        places = np.flatnonzero(np.repeat(is_large, counts))
        starts, counts = starts[is_large], counts[is_large]
        members = np.repeat(np.arange(len(counts)), counts)
        sides = _sides(points[order[places]], counts, rng)
        order[places] = order[places][np.lexsort((sides, members))]
        least = np.maximum(size, counts * _MIN_SHARE)
        n_below = np.bincount(members, sides < 0).clip(least, counts - least)
        is_start[starts + n_below.astype(int)] = True
    members = np.empty(len(order), np.intp)
    members[order] = np.cumsum(is_start) - 1
    return members


def _sides(points: Array, counts: Array, rng: np.random.Generator) -> Array:
    """Run 2-means in each run of points, from a cut across its first principal component."""
    starts = np.cumsum(counts) - counts

    def sums(values: Array) -> Array:
        return np.add.reduceat(values, starts)

    def along(directions: Array) -> Array:
        return np.einsum("ij,ij->i", points, directions.astype(points.dtype).repeat(counts, 0))

    points = points - (sums(points) / counts[:, None]).astype(points.dtype).repeat(counts, 0)
    sides = along(rng.standard_normal((len(counts), points.shape[1])))
    for _ in range(_POWER_STEPS):
        directions = sums(points * sides[:, None])
        sides = along(directions / (np.abs(directions).max(axis=1, keepdims=True) + 1e-30))
    for _ in range(_LLOYD_STEPS):
        n_above = sums((sides > 0).astype(int)).clip(1, counts - 1)[:, None]
        total = sums(points * (sides > 0)[:, None])
        above, below = total / n_above, -total / (counts[:, None] - n_above)
        sides = along(above - below) - ((above**2 - below**2).sum(axis=1) / 2).repeat(counts)
    return sides


def _projected(rows: Tensor, rng: np.random.Generator) -> Array:
    sample = rows[:: -(-len(rows) // _SAMPLE_ROWS)]
    centre = sample.mean(dim=0)
    size = (sample - centre).abs().max().clamp(min=torch.finfo(rows.dtype).tiny)
    if rows.shape[1] <= _MAX_WIDTH:
        return to_numpy((rows - centre) / size)
    sample = (sample - centre) / size
    basis = to_tensor(rng.standard_normal((rows.shape[1], _MAX_WIDTH)), rows.device, rows.dtype)
    for _ in range(_POWER_STEPS):
        basis = torch.linalg.qr((sample.T @ (sample @ basis)).cpu()).Q.to(rows.device)
    return to_numpy((rows @ basis - centre @ basis) / size)
