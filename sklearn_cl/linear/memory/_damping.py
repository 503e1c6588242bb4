"""``damping``."""

from dataclasses import dataclass

from ..._storage import record
from ...curvature import Identity
from .._settings import RidgeSettings
from ._interface import Context, LinearMemory, Quadratic


@record("linear.damping")
@dataclass(frozen=True, eq=False)
class Damping(LinearMemory):
    """Adds a multiple of the identity, which protects the directions that the penalty misses.

    "auto" spreads what is missed evenly over all directions. So it follows the data's scale,
    and vanishes once the stored rows span the data.
    """

    @classmethod
    def is_wanted(cls, settings: RidgeSettings, penalty: LinearMemory) -> bool:
        return penalty.protects

    def quadratic(self, context: Context) -> Quadratic:
        setting, penalty = context.settings.damping, context.penalty
        if isinstance(setting, str):
            scale = penalty.missed_curvature(context.call.label_shift)
        else:
            scale = setting * penalty.old_weight
        return Quadratic((Identity(context.width, scale),))
