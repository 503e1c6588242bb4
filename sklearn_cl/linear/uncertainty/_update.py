"""The solution after a few more rows, from the factorisation before them, as in a Kalman filter."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._utils.typing import Array
from ..sums import LinearModel
from ._posterior import Posterior

# A row that outweighs all that is known of its direction by more than this costs too many digits.
_MAX_LEVERAGE = 1e5


@dataclass(frozen=True, eq=False)
class Update:
    """The weights and the mean output have the posterior's covariance, less Σ factorᵀ·factor."""

    posterior: Posterior
    model: LinearModel
    factors: tuple[Array, ...] = ()
    residual_products: Array | float = 0.0
    """What the rows have added to the outputs' products of residuals, with the ridge's part."""

    def followed_by(self, features: Array, targets: Array, weight: Array) -> Self:
        """Raise ``LinAlgError`` if it would be less accurate than solving afresh."""
        posterior, root = self.posterior, np.sqrt(weight)[:, None]
        rows = np.hstack([(features - posterior.origin) * root, root])
        gains = np.hstack(
            [posterior.inverse.times_few(rows[:, :-1]), root * posterior.intercept_variance]
        )
        if not np.einsum("ij,ij->i", gains, rows).max() < _MAX_LEVERAGE:
            raise np.linalg.LinAlgError("The rows are too far from the old ones for an update.")
        for factor in self.factors:
            gains -= (rows @ factor.T) @ factor
        lower = np.linalg.cholesky(gains @ rows.T + np.eye(len(rows)))
        whitening = np.linalg.inv(lower)
        factor, residuals = whitening @ gains, whitening @ ((targets - self.model(features)) * root)
        step = residuals.T @ factor
        shift = step[:, -1] - np.sum(step[:, :-1] * posterior.origin, axis=1)
        return replace(
            self,
            model=LinearModel(self.model.coef + step[:, :-1], self.model.intercept + shift),
            factors=(*self.factors, factor),
            residual_products=self.residual_products + residuals.T @ residuals,
        )
