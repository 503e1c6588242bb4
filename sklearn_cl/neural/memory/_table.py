"""The one place where a net's ``penalty`` is looked up."""

from typing import Any

from .._settings import NetSettings
from .._tuned import WIDE_FACTOR_RANK
from ._damping import Damping
from ._ewc import EWCMemory
from ._exact import ExactMemory
from ._interface import NetMemory
from ._kfac import KFACMemory
from ._l2 import L2Memory
from ._layerwise import LayerwiseMemory
from ._none import NoMemory
from ._replay import Replay
from ._sketch import SketchMemory
from .rehearsal import Rehearsal

PENALTIES: dict[str, type[NetMemory]] = {
    "none": NoMemory,
    "l2": L2Memory,
    "layerwise": LayerwiseMemory,
    "ewc": EWCMemory,
    "sketch": SketchMemory,
    "exact": ExactMemory,
    "kfac": KFACMemory,
}
COMPANIONS: list[type[NetMemory]] = [Damping, Replay, Rehearsal]


def smaller_settings(settings: NetSettings, *, is_first_call: bool) -> list[dict[str, Any]]:
    """List what to advise when the memories do not fit, best first."""
    fewer_rows: list[dict[str, Any]] = [{"replay_size": range(settings.replay_size)}]
    fewer_rows += [{"max_groups": range(1, settings.max_groups)}]
    if not is_first_call:  # the rest cannot change
        return fewer_rows
    return [
        *fewer_rows,
        {"sketch_size": range(1, settings.sketch_size or WIDE_FACTOR_RANK)},
        {"penalty": "kfac", "sketch_size": None},
        {"penalty": "kfac", "sketch_size": range(1, WIDE_FACTOR_RANK)},
        {"penalty": "ewc"},
        {"penalty": "l2"},
        {"penalty": "l2", "damping": 0, "replay_size": 0},
    ]
