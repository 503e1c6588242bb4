"""What the memories of both families share: their interface, parameters and budget."""

from ._budget import check_budget
from ._interface import Memory, with_companions
from ._settings import DEFAULT_MAX_MEMORY_BYTES, MEMORY_CONSTRAINTS, MemorySettings

__all__ = [
    "DEFAULT_MAX_MEMORY_BYTES",
    "MEMORY_CONSTRAINTS",
    "Memory",
    "MemorySettings",
    "check_budget",
    "with_companions",
]
