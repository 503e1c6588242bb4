"""``penalty="none"``."""

from dataclasses import dataclass

from ..._storage import record
from ._interface import NetMemory


@record("net.none")
@dataclass(frozen=True, eq=False)
class NoMemory(NetMemory):
    """Keeps nothing, and so forgets."""

    protects = False
