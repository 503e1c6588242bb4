"""A factor: the second moments of what goes into a layer, or of the gradients that come back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...curvature import Diagonal, Exact, LowRank, RowAccumulator, StoredCurvature
from .. import _tuned
from ..tensors import CPU, to_numpy, to_tensor

# Rows this many times wider than a full factor are absorbed as they come, and not held.
_VERY_WIDE = 4
_MAX_ROTATED_ROWS = 160


def empty_factor(width: int, rank: int | None, dtype: Any) -> StoredCurvature:
    if rank is None and width > _tuned.MAX_FULL_FACTOR_WIDTH:
        rank = _tuned.WIDE_FACTOR_RANK
    return Exact.empty(width, dtype) if rank is None else LowRank.empty(width, rank, dtype)


def max_factor_bytes(factor: StoredCurvature, width: int, dtype: Any) -> int:
    """Return the size to which a factor can grow, if it has no more than ``width`` columns."""
    row_bytes = width * np.dtype(dtype).itemsize
    if isinstance(factor, LowRank):
        return (min(factor.rank, width) + 1) * row_bytes
    return width * row_bytes if isinstance(factor, Exact) else factor.nbytes


class FactorSum:
    """Adds rows to one factor, on the device for as long as their sum fits."""

    def __init__(self, factor: StoredCurvature | None) -> None:
        self._factor = factor
        self._rows = RowAccumulator()
        self._diagonal: Tensor | None = None

    def add_diagonal(self, values: Tensor) -> None:
        self._diagonal = values if self._diagonal is None else self._diagonal + values

    def add_rows(self, rows: Tensor) -> None:
        if isinstance(self._factor, Diagonal):
            self.add_diagonal(rows.square().sum(dim=0))
            return
        self._rows.add(rows)
        is_very_wide = rows.shape[1] > _VERY_WIDE * _tuned.MAX_FULL_FACTOR_WIDTH
        if is_very_wide and self._rows.n_rows >= _tuned.WIDE_FACTOR_RANK:
            self.result()

    def result(self) -> Any:
        if self._factor is not None and self._diagonal is not None:
            self._factor = self._factor.absorb(Diagonal(to_numpy(self._diagonal)))
        if self._factor is not None and self._rows.n_rows:
            old, new = self._factor, self._rows.result(to_numpy)
            self._factor = _exact_sum(old, new) if isinstance(old, Exact) else old.absorb(new)
        self._rows, self._diagonal = RowAccumulator(), None
        return self._factor


def _exact_sum(old: Exact, new: Exact) -> Exact:
    """Keep rows only while they multiply faster than their sum, and are quick to rotate."""
    n_rows, width = len(old.matrix) + len(new.matrix), old.matrix.shape[1]
    if old.is_factor and new.is_factor and n_rows <= min(width / 2, _MAX_ROTATED_ROWS):
        # Rotated, or a first small call's rows would be kept as they are.
        rows = to_tensor(np.vstack([old.matrix, new.matrix]), CPU)
        rotation = torch.linalg.eigh((rows @ rows.T).double()).eigenvectors.to(rows.dtype)
        return Exact(to_numpy(rotation.T @ rows))
    first, second = (to_tensor(each.matrix, CPU) for each in (old, new))
    total = first.T @ first if old.is_factor else first
    total = torch.addmm(total, second.T, second) if new.is_factor else total + second
    return Exact(to_numpy(total), is_factor=False)
