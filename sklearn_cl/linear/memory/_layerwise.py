"""``penalty="layerwise"``."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._storage import record
from ...curvature import Layerwise
from .._settings import RidgeSettings
from ._scatter import ScatterMemory


@record("linear.layerwise")
@dataclass(frozen=True, eq=False)
class LayerwiseMemory(ScatterMemory[Layerwise]):
    """Keeps one number: the mean over the features of their sums of squares."""

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(Layerwise(((1, width, False),), np.zeros((1, 2))))
