"""What the closed form has learned."""

from dataclasses import dataclass
from typing import Any

from .._base import LearnerState
from .._storage import record


@record("ridge_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeState(LearnerState):
    penalty: str = ""
    """The penalty in use, with "auto" resolved."""
    features: Any = None
    """The fitted transformer."""
    alpha: float = 0.0
    squares: float = 0.0
    """The residual sum of squares of all rows so far, from which α is chosen."""
    weight_squares: float = 0.0
