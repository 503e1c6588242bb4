"""What the closed form has learned."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from .._core.backend import Call
from .._core.state import LearnerState
from .._storage import record
from .._typing import Array
from ..features import ProbeCounts
from ._holdout import NoiseModel, ResidualCounts, TemperatureLosses
from ._sums import RowCount


@record("ledger")
@dataclass(frozen=True, eq=False)
class Ledger:
    """How much each task's rows count now, which ``merge`` and ``unlearn`` must know."""

    weights: Array = field(default_factory=lambda: np.empty(0))
    """Of each task's rows, after decay. NaN where that is not known."""
    factors: Array = field(default_factory=lambda: np.empty(0))
    """By which decay has multiplied them. NaN if a task's rows differ in age."""
    is_pooled: bool = True
    """Whether the weights are those of one ridge on all rows: always λ = 1, and no damping."""
    n_unrepeatable: int = 0
    """So many of the first tasks may have had other features, as a column was withheld."""

    @property
    def has_decayed(self) -> bool:
        return bool(np.any(self.factors != 1))

    def add_call(self, call: Call, *, is_pooled: bool) -> Self:
        count = max(call.position + 1 - len(self.weights), 0)
        weights = np.r_[call.decay * self.weights, np.zeros(count)]
        factors = np.r_[call.decay * self.factors, np.ones(count)]
        if factors[call.position] != 1 and call.task is None:
            factors[call.position] = np.nan
        weights[call.position] += call.weight.sum()
        return type(self)(weights, factors, self.is_pooled and is_pooled, self.n_unrepeatable)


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
    def penalised_squares(self) -> Array:
        """The residual sum of squares plus the ridge's part of the loss, for each output."""
        return self.squares + np.sum(self.ridge * self.model.coef**2, axis=1)
