"""What a net keeps of old rows: one class for each way, and a table of them."""

from ._collection import (
    AUTOMATIC_PENALTIES,
    COMPANIONS,
    PENALTIES,
    Memories,
    memory_structure,
    moments_needed,
    smaller_settings,
)
from ._interface import (
    Context,
    Extent,
    ExtraRows,
    Forecast,
    GradientRule,
    InputMoments,
    NetMemory,
    NewRows,
    Rows,
    Term,
)

__all__ = [
    "AUTOMATIC_PENALTIES",
    "COMPANIONS",
    "PENALTIES",
    "Context",
    "Extent",
    "ExtraRows",
    "Forecast",
    "GradientRule",
    "InputMoments",
    "Memories",
    "NetMemory",
    "NewRows",
    "Rows",
    "Term",
    "memory_structure",
    "moments_needed",
    "smaller_settings",
]
