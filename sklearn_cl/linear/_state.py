"""What the closed form has learned."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._base import LearnerState
from .._storage import record
from .._utils.typing import Array
from ..features import ProbeCounts, with_scales
from ._ledger import Ledger
from .holdout import NoiseModel, ResidualCounts, TemperatureLosses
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
    """These two tell when to choose α again."""
    noise_ratio: float = 0.0
    """Where the search for the text features' α goes on."""
    squares: Array = field(default_factory=lambda: np.empty(0))
    """The residual sum of squares of all rows so far, for each output."""
    knows_each_noise: bool = True
    """False if ``squares`` are right only in their sum, as format 1 kept no more."""
    weight_squares: float = 0.0
    row_count: RowCount = field(default_factory=RowCount)
    peak_variances: Array | None = None
    """Each feature's greatest variance under decay."""
    ledger: Ledger = field(default_factory=Ledger)
    held_out: TemperatureLosses | ResidualCounts | None = None
    """A summary of leave-one-out errors."""
    noise: NoiseModel | None = None
    forecast_errors: ResidualCounts | None = None
    """Of rows that lay ahead of a table's clock, as predicted before they were learned."""
    probe_counts: ProbeCounts = field(default_factory=ProbeCounts)

    @property
    def ridge(self) -> Array | float:
        return self.alpha if self.alphas is None else self.alphas

    @property
    def has_one_class_per_row(self) -> bool:
        return self.labels is not None and not self.labels.is_multilabel

    @property
    def is_ridge_on_all_rows(self) -> bool:
        """Whether the weights solve the sums that are kept. A snapshot keeps none."""
        return bool(self.memories) and self.memories[0].is_exact and self.ledger.is_pooled

    def count_rows(self, weight: float) -> float:
        """Weights are repeats, but weights that sum to 1 still count as (Σw)²/Σw² rows."""
        return max(weight, weight**2 / self.weight_squares)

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
        model = self.snapshot().for_scores()
        return LinearModel(model.coef / self.scales, model.intercept)
