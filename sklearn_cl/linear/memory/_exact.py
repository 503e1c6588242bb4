"""``penalty="exact"``."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._base import Outlook
from ..._storage import record
from ...curvature import Exact
from .._settings import RidgeSettings
from ._scatter import ScatterMemory


@record("linear.exact")
@dataclass(frozen=True, eq=False)
class ExactMemory(ScatterMemory[Exact]):
    """Keeps all of the scatter, and so forgets nothing."""

    is_exact = True

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(Exact.empty(width), np.zeros(width))

    def projected_bytes(self, outlook: Outlook, width: int, settings: RidgeSettings) -> int:
        return 8 * width * (min(len(self.curvature.matrix) + outlook.n_rows + 1, width) + 1)
