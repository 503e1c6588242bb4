"""What the penalties share: each keeps W, and some form of the scatter C."""

from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np

from ..._utils.typing import Array
from ...curvature import Exact, StoredCurvature, Sum
from ..sums import Summary, link_row
from ._interface import Context, LinearMemory, NewRows, Quadratic

Form = TypeVar("Form", bound=StoredCurvature)


@dataclass(frozen=True, eq=False)
class ScatterMemory(LinearMemory, Generic[Form]):
    curvature: Form
    mean: Array | None = None
    """μ. A diagonal penalty has none, as it is diagonal in the features themselves."""
    weight: float = 0.0

    @property
    def old_weight(self) -> float:
        return self.weight

    @property
    def nbytes(self) -> int:
        return self.curvature.nbytes + (0 if self.mean is None else self.mean.nbytes)

    def decayed(self, factor: float) -> Self:
        return replace(self, curvature=self.curvature.decayed(factor), weight=self.weight * factor)

    def quadratic(self, context: Context) -> Quadratic:
        return Quadratic((self.curvature,), self.mean, self.weight)

    def absorbed(self, new: NewRows, context: Context) -> Self:
        scatter, link = new.summary.scatter, Exact(self._link_row(new.summary))
        if isinstance(scatter, Exact) and self.mean is not None:
            return self._pooled(new.summary, self.curvature.absorb(link.absorb(scatter)))
        return self._pooled(new.summary, self.curvature.absorb(Sum((scatter, link))))

    def _link_row(self, new: Summary) -> Array:
        """Return the row by which the new rows add more to C than their own scatter."""
        if self.mean is None:
            return np.sqrt(new.weight) * new.mean[None]
        return link_row(self.weight, new.weight, new.mean - self.mean)

    def _pooled(self, new: Summary, curvature: Form) -> Self:
        weight, mean = self.weight + new.weight, self.mean
        if mean is not None:
            mean = mean + (new.mean - mean) * (new.weight / weight)
        return replace(self, curvature=curvature, mean=mean, weight=weight)
