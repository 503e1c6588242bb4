"""What a learner is handed at each step."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._rows import DistinctRows
from .._typing import Array, Table


@dataclass(frozen=True, eq=False)
class Call:
    """The rows of one task that one call brings, validated, all of positive weight."""

    X: Table
    rows: Array
    """Which rows of X belong to this call. X is never copied whole."""
    targets: Array
    """An output number per row, or for regression an (n, n_outputs) array."""
    weight: Array
    n_outputs: int
    task: Hashable
    position: int
    """The task's place in ``tasks_``."""
    decay: float
    """The factor that H takes before training: 1 unless a task starts."""
    strength: float
    """λ, or 0 where there is nothing to protect."""
    label_shift: float
    """The total variation distance, from 0 to 1, between its mix of classes and the old rows'."""
    seed: tuple[int, int]

    @property
    def ridge_anchor(self) -> float:
        """The c of ‖θ − c·θ*‖², which makes the ridge count once over the whole stream."""
        return min(1.0, self.strength * self.decay)

    def rng(self, purpose: str) -> np.random.Generator:
        """A generator of its own per purpose, so that a penalty never shifts the batches."""
        return np.random.default_rng([*self.seed, *purpose.encode()])

    def select(self, distinct: DistinctRows) -> Self:
        first = distinct.first
        return replace(
            self, rows=self.rows[first], targets=self.targets[first], weight=distinct.weight
        )
