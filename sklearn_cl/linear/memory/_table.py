"""The one place where the closed form's ``penalty`` is looked up."""

from typing import Any

from .._tuned import DEFAULT_SKETCH_SIZE
from ._auto import AutomaticMemory
from ._damping import Damping
from ._ewc import EWCMemory
from ._exact import ExactMemory
from ._interface import LinearMemory
from ._l2 import L2Memory
from ._layerwise import LayerwiseMemory
from ._lowrank import LowRankMemory
from ._none import NoMemory
from ._sketch import SketchMemory

PENALTIES: dict[str, type[LinearMemory]] = {
    "auto": AutomaticMemory,
    "none": NoMemory,
    "l2": L2Memory,
    "layerwise": LayerwiseMemory,
    "ewc": EWCMemory,
    "sketch": SketchMemory,
    "lowrank": LowRankMemory,
    "exact": ExactMemory,
}
COMPANIONS: list[type[LinearMemory]] = [Damping]


def penalty_name(memory: LinearMemory) -> str:
    return next(name for name, cls in PENALTIES.items() if type(memory) is cls)


def smaller_settings(width: int) -> list[dict[str, Any]]:
    """List what to advise when a penalty does not fit, best first."""
    sizes = range(1, min(DEFAULT_SKETCH_SIZE, width) + 1)
    return [{"penalty": "lowrank", "sketch_size": sizes}, {"penalty": "ewc"}, {"penalty": "l2"}]
