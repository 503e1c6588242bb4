"""``penalty="l2"``."""

from dataclasses import dataclass, replace
from typing import Self

from ..._storage import record
from ...curvature import Identity
from .._settings import NetSettings
from ..networks import Network
from ._interface import Context, NewRows, Term
from ._whole import WholeMemory


@record("net.l2")
@dataclass(frozen=True, eq=False)
class L2Memory(WholeMemory[Identity]):
    """Holds every weight equally near its last value, whatever the old rows were."""

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        return cls(Identity(len(network.theta)))

    def terms(self, context: Context) -> list[Term]:
        return [Term(0, self.curvature.size, self.curvature)]

    def absorbed(self, new: NewRows, context: Context) -> Self:
        return replace(self, curvature=self.curvature.absorb(new))
