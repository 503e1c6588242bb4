"""``penalty="ewc"``."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._storage import record
from ...curvature import Diagonal
from .._settings import NetSettings
from ..networks import Network
from ..tensors import Layer
from ._input_moments import Extent, InputMoments
from ._interface import Context, Forecast, NewRows
from ._whole import WholeMemory


@record("net.ewc")
@dataclass(frozen=True, eq=False)
class EWCMemory(WholeMemory[Diagonal]):
    """Elastic weight consolidation: keeps the diagonal of H."""

    needs_moments = Extent.LAST_DIAGONAL

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        return cls(Diagonal(np.zeros(len(network.theta), network.theta.dtype)))

    def grown(self, last: Layer, count: int, moments: InputMoments) -> Self:
        """On the old rows, a new output's weights multiply the last layer's inputs."""
        assert moments.inputs[-1] is not None
        new = np.tile(moments.inputs[-1].diagonal(), count)
        return replace(self, curvature=Diagonal(np.concatenate([self.curvature.values, new])))

    def absorbed(self, new: NewRows, context: Context) -> Self:
        return replace(self, curvature=self.curvature.absorb(new.sweep().diagonal(new.rng)))

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        return forecast.theta_bytes
