"""What a linear model keeps of old rows.

With an intercept, Σ w·(Δcoef·x + Δb)² = Δcoefᵀ·C·Δcoef + W·(Δcoef·μ + Δb)², where W is the
rows' total weight, μ their mean and C their scatter about it. W and μ are cheap and kept
exactly, so a penalty only has to approximate C. It is the same for every output.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._typing import Array
from ..curvature import (
    Diagonal,
    Exact,
    Identity,
    Layerwise,
    LowRank,
    Sketch,
    StoredCurvature,
    Sum,
)
from ._model import LinearModel
from ._summary import Summary, link_row


@dataclass(frozen=True, eq=False)
class LinearMemory:
    """W, μ and C. The diagonal penalties have no μ: they are diagonal in x itself."""

    curvature: StoredCurvature
    mean: Array | None
    weight: float = 0.0

    @classmethod
    def empty(cls, penalty: str, width: int, size: int) -> Self:
        match penalty:
            case "l2":
                return cls(Identity(width), None)
            case "layerwise":
                return cls(Layerwise(((1, width, False),), np.zeros((1, 2))), None)
            case "ewc":
                return cls(Diagonal(np.zeros(width)), None)
            case "sketch":
                return cls(Sketch(), np.zeros(width))
            case "lowrank":
                return cls(LowRank.empty(width, size), np.zeros(width))
        return cls(Exact.empty(width), np.zeros(width))

    @property
    def intercept_curvature(self) -> float:
        return self.curvature.scale if isinstance(self.curvature, Identity) else self.weight

    @property
    def nbytes(self) -> int:
        return self.curvature.nbytes + (0 if self.mean is None else self.mean.nbytes)

    def scaled(self, factor: float) -> Self:
        if factor == 1:
            return self
        return replace(self, curvature=self.curvature.scaled(factor), weight=self.weight * factor)

    def damping(self, setting: float | str, label_shift: float) -> float:
        """Return the multiple of the identity that is added to C.

        "auto" spreads what the stored rows miss evenly over all directions, so it follows
        the data's scale and vanishes once they span the data. The diagonal of "lowrank"
        already covers that, except against new classes, which push where old rows vary most.
        """
        if not isinstance(setting, str):
            return setting * self.weight
        if self.mean is None or not isinstance(self.curvature, Sketch | LowRank):
            return 0.0
        share = 1.0 if isinstance(self.curvature, Sketch) else label_shift**2 / 2
        return share * self.curvature.missed_trace() / len(self.mean)

    def predicted_rise(self, before: LinearModel, after: LinearModel, damping: float) -> float:
        """Return half the sum of squares by which the old rows' outputs have moved."""
        if not self.weight:
            return 0.0
        step, shift = after.coef - before.coef, after.intercept - before.intercept
        shift = shift if self.mean is None else shift + step @ self.mean
        spread = np.sum(step * self.curvature.dot(step)) + damping * np.sum(step**2)
        return float(spread + self.intercept_curvature * (shift @ shift)) / 2

    def absorb(self, new: Summary) -> Self:
        """Fold a call's rows in, under any penalty but the sketch."""
        link = Exact(self._link_row(new))
        if isinstance(new.scatter, Exact) and self.mean is not None:
            return self._pooled(new, self.curvature.absorb(link.absorb(new.scatter)))
        return self._pooled(new, self.curvature.absorb(Sum((new.scatter, link))))

    def absorb_sketched(self, new: Summary, position: int, draw: Callable[[Array], Array]) -> Self:
        """Add to a task's block the sketch that ``draw`` makes of the new rows and one more."""
        return self._pooled(new, self.curvature.absorb((position, draw(self._link_row(new)))))

    def _link_row(self, new: Summary) -> Array:
        if self.mean is None:
            return np.sqrt(new.weight) * new.mean[None]
        return link_row(self.weight, new.weight, new.mean - self.mean)

    def _pooled(self, new: Summary, curvature: StoredCurvature) -> Self:
        weight = self.weight + new.weight
        mean = self.mean
        if mean is not None:
            mean = mean + (new.mean - mean) * (new.weight / weight)
        return type(self)(curvature, mean, weight)
