"""``penalty="ewc"``."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._storage import record
from ...curvature import Diagonal
from .._settings import RidgeSettings
from ._scatter import ScatterMemory


@record("linear.ewc")
@dataclass(frozen=True, eq=False)
class EWCMemory(ScatterMemory[Diagonal]):
    """Elastic weight consolidation: keeps each feature's sum of squares."""

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(Diagonal(np.zeros(width)))
