"""What a net keeps of old rows: one class for each way, and a table of them."""

from ._collection import (
    AUTOMATIC_PENALTIES,
    PENALTIES,
    Memories,
    memory_structure,
    moments_needed,
    smaller_settings,
)
from ._interface import Code, Extent, ExtraRows, InputMoments, NetMemory, Step, Term, WeightedRows

__all__ = [
    "AUTOMATIC_PENALTIES",
    "PENALTIES",
    "Code",
    "Extent",
    "ExtraRows",
    "InputMoments",
    "Memories",
    "NetMemory",
    "Step",
    "Term",
    "WeightedRows",
    "memory_structure",
    "moments_needed",
    "smaller_settings",
]
