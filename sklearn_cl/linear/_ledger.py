"""How much each task's rows count now, which ``merge`` and ``unlearn`` must know."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from .._base import Call
from .._storage import record
from .._utils.typing import Array


@record("ledger")
@dataclass(frozen=True, eq=False)
class Ledger:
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

    def followed_by(self, call: Call, *, is_pooled: bool) -> Self:
        count = max(call.position + 1 - len(self.weights), 0)
        weights = np.r_[call.decay * self.weights, np.zeros(count)]
        factors = np.r_[call.decay * self.factors, np.ones(count)]
        if factors[call.position] != 1 and call.task is None:
            factors[call.position] = np.nan
        weights[call.position] += call.weight.sum()
        return type(self)(weights, factors, self.is_pooled and is_pooled, self.n_unrepeatable)
