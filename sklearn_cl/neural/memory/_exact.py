"""``penalty="exact"``."""

from dataclasses import dataclass, replace
from typing import Self

from ..._storage import record
from ...curvature import Exact
from .._settings import NetSettings
from ..networks import Network
from ._interface import Context, Forecast, NewRows
from ._whole import JacobianMemory


@record("net.exact")
@dataclass(frozen=True, eq=False)
class ExactMemory(JacobianMemory[Exact]):
    """Keeps all of H."""

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        return cls(Exact.empty(len(network.theta), network.theta.dtype))

    def absorbed(self, new: NewRows, context: Context) -> Self:
        return replace(self, curvature=self.curvature.absorb(new.jacobian.exact()))

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        n_rows = len(self.curvature.matrix) + forecast.outlook.n_rows * forecast.n_outputs
        n_rows = min(n_rows, forecast.n_weights) if self.curvature.is_factor else forecast.n_weights
        return n_rows * forecast.theta_bytes + self.inherited_bytes + forecast.inherited_bytes
