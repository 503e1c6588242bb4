"""Ridge regression as a Bayesian model, in which 1/α is the weights' variance before any row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from ..._utils.remote_rows import RemoteRows
from ..._utils.rows import to_dense
from ..._utils.typing import Array
from .._state import RidgeState
from ..solvers import Inverse
from ..sums import Design, LinearModel

# A factorisation is as large as the sums, so it is kept beside a state, and never stored.
_KEPT: WeakKeyDictionary[RidgeState, "Posterior"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Posterior:
    model: LinearModel
    inverse: Inverse
    origin: Array | float
    intercept_variance: float
    row_weight: float
    """What one new row weighs: 1, unless the weights given were shares."""

    @classmethod
    def of(cls, state: RidgeState, fit_intercept: bool, inverse: Inverse | None = None) -> Self:
        memory: Any = state.memories[0]
        if inverse is None:
            parts = memory.curvature.parts()
            if not fit_intercept:
                parts = parts._replace(
                    factors=(*parts.factors, np.sqrt(memory.weight) * memory.mean[None])
                )
            inverse = Inverse.of(parts, state.ridge)
        origin, variance = (memory.mean, 1 / memory.weight) if fit_intercept else (0.0, 0.0)
        row_weight = memory.weight / state.count_rows(memory.weight)
        return cls(state.model, inverse, origin, variance, row_weight)

    @classmethod
    def kept(cls, state: RidgeState, fit_intercept: bool) -> "Posterior":
        return _KEPT.get(state) or _KEPT.setdefault(state, cls.of(state, fit_intercept))

    def blocks(self, design: Design, n_kept: int = 0) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the outputs, each row's leverage, and so many of its first features.

        The leverage is the outputs' variance, over that of the noise.
        """
        for _, features in replace(design, progress_label=None).blocks():
            features = to_dense(features, np.float64)
            leverage = (
                self.inverse.squared_lengths(features - self.origin) + self.intercept_variance
            )
            yield self.model(features), self.row_weight * leverage, features[:, :n_kept].copy()

    def __call__(self, design: Design) -> tuple[Array, Array]:
        outputs, leverage, _ = self.with_features(design, 0)
        return outputs, leverage

    def with_features(self, design: Design, n_kept: int) -> tuple[Array, ...]:
        """Return all blocks at once. Remote rows stay where they are. They must ascend."""
        if not isinstance(design.X, RemoteRows):
            return _stacked(*self.blocks(design, n_kept))
        of_chunk = partial(_of_chunk, self, design.features, design.width, n_kept)
        return design.X.reduce(design.rows, of_chunk, _stacked)


def _of_chunk(
    posterior: Posterior, features: Any, width: int, n_kept: int, X: Any, rows: Array
) -> Any:
    return posterior.with_features(Design(X, rows, features, width), n_kept)


def _stacked(*blocks: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(map(np.concatenate, zip(*blocks, strict=True)))


def noise_variance(state: RidgeState, fit_intercept: bool) -> Array:
    """Return for each output the variance under which the rows so far are likeliest."""
    weight = state.memories[0].old_weight
    penalised = state.squares + np.sum(state.ridge * state.model.coef**2, axis=1)
    n_rows = state.count_rows(weight)
    return np.maximum(penalised, 0) / weight * n_rows / max(n_rows - fit_intercept, 1)
