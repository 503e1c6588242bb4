"""The least-squares problem that one call poses, with the intercept eliminated."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._utils.typing import Array
from ...curvature import Curvature, Exact, Sum
from ..memory import Quadratic
from ..sums import LinearModel, Summary


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise ‖R − Z·Δ‖² + ‖mean_targets − mean_rows·Δ‖² + Δᵀ·old·Δ over the step Δ.

    Z and R are the call's centred rows. What their means and the old rows' mean ask of Δ
    comes to one or two further rows. The solvers add the ridge.
    """

    start: LinearModel
    new: Summary
    old: tuple[Curvature, ...]
    old_mean: Array
    old_weight: float
    fit_intercept: bool
    mean_rows: Array
    mean_targets: Array
    summed: Curvature | None = None
    """The Hessian as one matrix, if that has been formed anyway."""

    @classmethod
    def pose(cls, start: LinearModel, new: Summary, old: Quadratic, fit_intercept: bool) -> Self:
        """``old`` has been multiplied by λ already."""
        old_mean = np.zeros(len(new.mean)) if old.mean is None else old.mean
        old_weight = old.intercept_curvature
        if fit_intercept:
            root = np.sqrt([[new.weight * old_weight / (new.weight + old_weight)]])
            rows, targets = root * (new.mean - old_mean), root * new.residual_mean
        else:
            # A late class starts from an intercept of -1, which this step has to take to 0.
            root = np.sqrt([[new.weight], [old_weight]])
            rows = root * [new.mean, old_mean]
            targets = root * [new.residual_mean + start.intercept, start.intercept]
        return cls(start, new, old.curvatures, old_mean, old_weight, fit_intercept, rows, targets)

    @property
    def hessian(self) -> Sum:
        """The new rows come first, then the rows of the means, then the memory."""
        return Sum((self.new.scatter, Exact(self.mean_rows), *self.old))

    @property
    def descent(self) -> Array:
        """Minus half the gradient at Δ = 0, with a row per output."""
        return self.new.cross + self.mean_targets.T @ self.mean_rows

    @property
    def squares(self) -> Array:
        """The value at Δ = 0, for each output."""
        return self.new.residual_squares + np.sum(self.mean_targets**2, axis=0)

    @property
    def mean_target(self) -> Array:
        """Over all rows. With an intercept, it is the output at their mean under any weights."""
        share = self.new.weight / (self.new.weight + self.old_weight)
        mean = share * self.new.mean + (1 - share) * self.old_mean
        return self.start(mean) + share * self.new.residual_mean

    def model_after(self, step: Array) -> LinearModel:
        """Take the step, and move the intercept to its best place."""
        coef = self.start.coef + step
        if not self.fit_intercept:
            return LinearModel(coef, np.zeros(len(coef)))
        share = self.new.weight / (self.new.weight + self.old_weight)
        wanted_by_new = self.new.residual_mean - step @ self.new.mean
        wanted_by_old = -step @ self.old_mean
        shift = share * wanted_by_new + (1 - share) * wanted_by_old
        return LinearModel(coef, self.start.intercept + shift)
