"""The weights of a linear model."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..._base import Calibration
from ..._storage import record
from ..._utils.typing import Array
from ._readout import Readout

NOT_THIS_CLASS = -1.0


def coded(classes: Array, n_outputs: int) -> Array:
    """Return a classifier's targets, given an output number per row or multilabel booleans."""
    is_own = classes if classes.ndim == 2 else classes[:, None] == np.arange(n_outputs)
    return np.where(is_own, 1.0, NOT_THIS_CLASS)


@record("linear_model")
@dataclass(frozen=True, eq=False)
class LinearModel:
    """Outputs features·coefᵀ + intercept, with a row of ``coef`` per output."""

    coef: Array
    intercept: Array
    readout: Readout | None = None
    temperature: float = 0.0
    """A classifier's probabilities are softmax(scores / temperature). 0 is none."""
    calibration: Calibration | None = field(default=None, kw_only=True)
    """What takes the temperature's place, once enough rows have been held out."""
    features: Any = None
    """The transformer as it was for these weights, if it is one that grows."""

    def __call__(self, features: Any) -> Array:
        return features @ self.coef.T + self.intercept

    def for_scores(self) -> Self:
        """Fold the read-out into the weights."""
        if self.readout is None:
            return self
        matrix, offsets = self.readout.affine
        return type(self)(matrix.T @ self.coef, self.intercept @ matrix + offsets)

    def grown(self, n_outputs: int) -> Self:
        """Append outputs for classes that no row has had."""
        count = n_outputs - len(self.coef)
        return type(self)(
            np.pad(self.coef, [(0, count), (0, 0)]),
            np.pad(self.intercept, (0, count), constant_values=NOT_THIS_CLASS),
        )

    def pooled(self, members: Array) -> Self:
        """``members`` has a column for each new class, with 1 for the old outputs that it holds."""
        return replace(
            self,
            coef=members.T @ self.coef,
            intercept=(self.intercept - NOT_THIS_CLASS) @ members + NOT_THIS_CLASS,
            readout=self.readout and self.readout.pooled(members),
            calibration=self.calibration if np.array_equal(members, np.eye(len(members))) else None,
        )
