"""``penalty="l2"``."""

from dataclasses import dataclass
from typing import Self

from ..._storage import record
from ...curvature import Identity
from .._settings import RidgeSettings
from ._interface import Context, Quadratic
from ._scatter import ScatterMemory


@record("linear.l2")
@dataclass(frozen=True, eq=False)
class L2Memory(ScatterMemory[Identity]):
    """Holds every weight, and the intercept, equally near its last value."""

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(Identity(width))

    def quadratic(self, context: Context) -> Quadratic:
        return Quadratic((self.curvature,), None, self.curvature.scale)
