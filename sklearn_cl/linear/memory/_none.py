"""``penalty="none"``."""

from dataclasses import dataclass

from ..._storage import record
from ._interface import LinearMemory


@record("linear.none")
@dataclass(frozen=True, eq=False)
class NoMemory(LinearMemory):
    """Keeps nothing, and so forgets."""

    protects = False
