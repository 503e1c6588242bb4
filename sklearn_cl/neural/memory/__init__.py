"""What a net keeps of old rows: one class for each way, and a table of them."""

from ._collection import Memories, memory_structure, moments_needed
from ._input_moments import Extent, InputMoments
from ._interface import Context, ExtraRows, Forecast, NetMemory, NewRows, Rows, Term
from ._table import COMPANIONS, PENALTIES, smaller_settings

__all__ = [
    "COMPANIONS",
    "PENALTIES",
    "Context",
    "Extent",
    "ExtraRows",
    "Forecast",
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
