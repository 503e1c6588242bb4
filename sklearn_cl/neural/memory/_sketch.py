"""``penalty="sketch"``."""

from dataclasses import dataclass, replace
from typing import Self

from ..._storage import record
from ...curvature import Sketch
from .._settings import NetSettings
from .._tuned import DEFAULT_SKETCH_SIZE
from ..networks import Network
from ._interface import Context, Forecast, NewRows
from ._whole import JacobianMemory


@record("net.sketch")
@dataclass(frozen=True, eq=False)
class SketchMemory(JacobianMemory[Sketch]):
    """Keeps s random combinations of the rows of each task's Jacobian (Heckel)."""

    misses_directions = True

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        return cls(Sketch())

    def absorbed(self, new: NewRows, context: Context) -> Self:
        block = new.sweep().sketch(_size(context.settings), context.settings.sketch, new.rng)
        return replace(self, curvature=self.curvature.absorb((context.call.position, block)))

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        n_blocks = self.curvature.most_blocks(forecast.outlook.n_tasks)
        blocks = _size(settings) * n_blocks * forecast.theta_bytes
        return blocks + self.inherited_bytes + forecast.inherited_bytes


def _size(settings: NetSettings) -> int:
    return int(settings.sketch_size or DEFAULT_SKETCH_SIZE)
