"""The temperature at which a softmax of the scores best fits labels that were left out."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ..._storage import record
from ..._utils.rows import block_slices
from ..._utils.typing import Array
from .._tuned import FIRST_TEMPERATURE, STRAY_LABELS, TEMPERATURE_PRIOR

# Stored models hold a loss for each of these, so they are part of the format.
_TEMPERATURES = np.geomspace(1e-6, 100, 81)


@record("temperature_losses")
@dataclass(frozen=True, eq=False)
class TemperatureLosses:
    losses: Array = field(default_factory=lambda: np.zeros(len(_TEMPERATURES)))
    """The summed log loss at each temperature, for rows of this total ``weight``."""
    weight: float = 0.0
    n_rows: float = 0.0
    """How many were scored."""

    @classmethod
    def of(cls, scores: Array, is_own: Array, weight: Array, n_rows: float) -> Self:
        """``is_own`` marks each row's class among the columns of ``scores``."""
        below_top = scores - scores.max(axis=1, keepdims=True)
        own, losses = np.sum(below_top, axis=1, where=is_own), np.empty(len(_TEMPERATURES))
        for some in block_slices(len(losses), 16 * scores.size):
            temperatures = _TEMPERATURES[some, None]
            totals = np.exp(below_top / temperatures[..., None]).sum(axis=2)
            chances = np.exp(own / temperatures) / totals
            losses[some] = -np.log(chances + STRAY_LABELS / scores.shape[1]) @ weight
        return cls(losses, float(weight.sum()), n_rows)

    def scaled(self, factor: float) -> Self:
        return type(self)(factor * self.losses, factor * self.weight, factor * self.n_rows)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.losses + other.losses, self.weight + other.weight, self.n_rows + other.n_rows
        )

    def temperature(self, at_least: Self | None = None) -> float:
        """A weak prior keeps a few rows from arguing for certainty."""
        losses = self.losses / (self.weight or 1)
        if at_least is not None:
            losses = np.maximum(losses, at_least.losses / at_least.weight)
        logs = np.log(_TEMPERATURES)
        cost = TEMPERATURE_PRIOR * np.hypot(1, logs - np.log(FIRST_TEMPERATURE))
        cost += self.n_rows * losses
        best = int(np.clip(cost.argmin(), 1, len(cost) - 2))
        before, middle, after = cost[best - 1 : best + 2]
        bend = before - 2 * middle + after
        vertex = np.clip((before - after) / (2 * bend), -1, 1) if bend > 0 else 0
        return float(np.exp(logs[best] + vertex * (logs[1] - logs[0])))
