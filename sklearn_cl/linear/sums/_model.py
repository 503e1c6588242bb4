"""The weights of a linear model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._storage import record
from ..._utils.typing import Array


@record("linear_model")
@dataclass(frozen=True, eq=False)
class LinearModel:
    """Outputs features·coefᵀ + intercept, with a row of ``coef`` per output."""

    coef: Array
    intercept: Array
    readout: tuple[Array, Array] | None = None
    """A matrix and offsets that turn a classifier's outputs into its scores."""
    features: Any = None
    """The transformer as it was for these weights, if it is one that grows."""

    def __call__(self, features: Any) -> Array:
        return features @ self.coef.T + self.intercept

    def for_scores(self) -> Self:
        """Fold the read-out into the weights."""
        if self.readout is None:
            return self
        matrix, offsets = self.readout
        return type(self)(matrix.T @ self.coef, self.intercept @ matrix + offsets)

    def grown(self, n_outputs: int, intercept: float) -> Self:
        """Append outputs that give the constant ``intercept`` on every row."""
        count = n_outputs - len(self.coef)
        return type(self)(
            np.pad(self.coef, [(0, count), (0, 0)]),
            np.pad(self.intercept, (0, count), constant_values=intercept),
        )
