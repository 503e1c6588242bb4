"""What the closed form has learned."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._base import LearnerState
from .._storage import record
from .._utils.typing import Array
from ..features import with_scales
from .sums import LinearModel, RowCount


@record("ridge_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeState(LearnerState):
    penalty: str = ""
    """The penalty in use, with "auto" resolved."""
    features: Any = None
    """The fitted transformer."""
    alpha: float = 0.0
    alphas: Array | None = None
    """Each feature's own, if they differ. ``alpha`` is then their geometric mean."""
    weight_since_choice: float = 0.0
    n_inputs_at_choice: int = 0
    """These two tell when to choose ``alphas`` again."""
    noise_ratio: float = 0.0
    """Where the search for the text features' α goes on."""
    squares: float = 0.0
    """The residual sum of squares of all rows so far, from which α is chosen."""
    weight_squares: float = 0.0
    row_count: RowCount = field(default_factory=RowCount)
    peak_variances: Array | None = None
    """Each feature's greatest variance under decay."""

    @property
    def scales(self) -> Array | float:
        """The factors on the features under which one ridge weight, ``alpha``, serves for all."""
        return 1.0 if self.alphas is None else (self.alpha / self.alphas) ** 0.5

    @property
    def shown_features(self) -> Any:
        return (
            self.features
            if self.alphas is None
            else with_scales(self.features, np.asarray(self.scales))
        )

    @property
    def shown_model(self) -> LinearModel:
        """The weights that give the scores from ``shown_features``."""
        model = self.model.for_scores()
        return LinearModel(model.coef / self.scales, model.intercept)
