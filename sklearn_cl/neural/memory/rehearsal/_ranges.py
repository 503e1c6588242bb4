"""The values that each column has taken, within which drawn rows are kept."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...._storage import record
from ...._utils.typing import Array
from ...tensors import to_numpy

_LEAST_ROWS = 10


@record("ranges")
@dataclass(frozen=True, eq=False)
class Ranges:
    low: Array
    high: Array
    is_two_valued: Array
    """Whether it has had nothing between the two, as an indicator has not."""

    @classmethod
    def of(cls, rows: Tensor) -> Self:
        low, high = rows.amin(dim=0), rows.amax(dim=0)
        is_between = ((rows - low) * (high - rows)).amax(dim=0) > 0
        if len(rows) >= _LEAST_ROWS:
            low, high = (
                torch.where(is_between, _end(rows, s), e) for s, e in ((-1, low), (1, high))
            )
        return cls(to_numpy(low), to_numpy(high), ~to_numpy(is_between))

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in vars(self).values())

    def joined(self, other: Self) -> Self:
        ends = np.array([self.low, self.high, other.low, other.high])
        low, high = ends.min(axis=0), ends.max(axis=0)
        are_same = ((ends == low) | (ends == high)).all(axis=0)
        return type(self)(low, high, self.is_two_valued & other.is_two_valued & are_same)

    def with_zeros(self, place: int, count: int) -> Self:
        low, high = (np.insert(ends, [place] * count, 0) for ends in (self.low, self.high))
        return type(self)(low, high, np.insert(self.is_two_valued, [place] * count, True))


def _end(rows: Tensor, side: int) -> Tensor:
    """Return a value between the two outermost, which an outlier does not move."""
    first, second, third = side * rows.topk(3, dim=0, largest=side > 0).values
    return side * (second + torch.minimum(first - second, second - third) / 2)
