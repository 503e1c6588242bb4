"""What a linear model keeps of old rows: one class for each way, and a table of them."""

from ._interface import Context, LinearMemory, NewRows, Quadratic
from ._table import COMPANIONS, PENALTIES, penalty_name, smaller_settings

__all__ = [
    "COMPANIONS",
    "PENALTIES",
    "Context",
    "LinearMemory",
    "NewRows",
    "Quadratic",
    "penalty_name",
    "smaller_settings",
]
