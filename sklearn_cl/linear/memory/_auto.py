"""``penalty="auto"``."""

from dataclasses import replace

from .._settings import RidgeSettings
from .._tuned import MAX_DENSE_ORDER
from ._ewc import EWCMemory
from ._exact import ExactMemory
from ._interface import LinearMemory
from ._l2 import L2Memory
from ._lowrank import LowRankMemory


class AutomaticMemory(LinearMemory):
    """Starts as the best of the other memories that will fit, however many rows come."""

    @classmethod
    def may_be_exact(cls, settings: RidgeSettings) -> bool:
        return settings.sketch_size is None

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> LinearMemory:
        if settings.sketch_size is not None:
            return LowRankMemory.start(width, settings)
        n_rows = settings.max_memory_bytes / (8 * width)
        if width <= MAX_DENSE_ORDER and width + 1 <= n_rows:
            return ExactMemory.start(width, settings)
        rank = int(min(settings.factor_rows(width), n_rows - 2))
        if rank >= 1:
            return LowRankMemory.start(width, replace(settings, sketch_size=rank))
        return (EWCMemory if n_rows >= 1 else L2Memory).start(width, settings)
