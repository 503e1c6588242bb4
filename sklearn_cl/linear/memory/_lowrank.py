"""``penalty="lowrank"``."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._base import Outlook
from ..._storage import record
from ...curvature import LowRank
from .._settings import RidgeSettings
from .._tuned import LOWRANK_DAMPING_FOR_NEW_CLASSES
from ._scatter import ScatterMemory


@record("linear.lowrank")
@dataclass(frozen=True, eq=False)
class LowRankMemory(ScatterMemory[LowRank]):
    """Keeps the s directions in which the old rows vary most, and the diagonal of the rest."""

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(LowRank.empty(width, settings.factor_rows(width)), np.zeros(width))

    def projected_bytes(self, outlook: Outlook, width: int, settings: RidgeSettings) -> int:
        return 8 * width * (min(self.curvature.rank, width) + 2)

    def missed_curvature(self, label_shift: float) -> float:
        """The diagonal covers the rest, except against new classes, which push hardest there."""
        share = LOWRANK_DAMPING_FOR_NEW_CLASSES * label_shift**2
        return share * self.curvature.missed_trace() / len(self.curvature.cut)
