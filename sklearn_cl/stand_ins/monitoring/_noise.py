"""How far off a regressor is on each row. It serves quantiles, intervals and standard deviations.

Small trees learn the size of the held-out residuals from the inputs and the prediction. The
residuals over that size then give the shape of the noise, which need not be Gaussian or symmetric.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from ..._storage import record
from ..._typing import Array
from ...reading import TypedTable
from .. import _tuned
from ..learning import Inputs, Targets, Trainer, Trees, fit_trees, ordinary_days

# Stored models hold the noise at these shares, so they are part of the format.
_SHARES = (1 - np.cos(np.linspace(0, np.pi, 201))) / 2
# Forecasts are compared with held-out rows by the size that this share of residuals stays below.
_COMPARED_SHARE = 0.9


class Residuals(NamedTuple):
    """Rows that a fit has not learned. Its predictions and their errors are (rows, outputs)."""

    table: TypedTable
    predictions: Array
    values: Array
    weight: Array

    @property
    def variance(self) -> Array:
        return np.average(self.values**2, axis=0, weights=self.weight)


@record("noise")
@dataclass(frozen=True, eq=False)
class Noise:
    """A regressor's errors: a factor for each row and target, times one shape for each target."""

    variance: Array
    sizes: tuple[Trees | None, ...]
    """For each target, what gives the log of a row's factor on the noise."""
    bounds: Array
    """The least and the greatest value of each column, with dates in days."""
    is_clock: Array
    shape: Array
    """For each target, the quantiles of the residuals over those factors."""
    spread: Array
    """Their root mean square."""
    contrast: float = 1.0
    """The power on those factors, as real rows differ more than stand-ins do."""
    ahead: Array | None = None
    """For rows after a clock's last day, and each target: the weights of those factors and of the
    prediction's height in theirs, and from where that height is measured."""

    def quantiles(self, table: TypedTable, predictions: Array, shares: Array) -> Array:
        """Return an array of shape (rows, targets, shares)."""
        offsets = np.array([np.interp(shares, _SHARES, shape) for shape in self.shape])
        return predictions[..., None] + self.factors(table, predictions)[..., None] * offsets

    def factors(self, table: TypedTable, predictions: Array) -> Array:
        """Return the factor on the noise for each row and target."""
        values, (low, high) = Inputs.of(table).values[:, : len(table.names)], self.bounds
        # Errors are taken to grow with a number's distance, once that is over its whole range.
        is_number = ~table.is_category & ~table.is_date & (high > low)
        beyond = np.fmax(low - values, values - high)[:, is_number] / (high - low)[is_number]
        is_ahead = (values > high)[:, self.is_clock].any(axis=1, keepdims=True)
        widening = np.fmax.reduce(beyond, axis=1, initial=1, keepdims=True)
        sizes = _relative_sizes(self.sizes, table, predictions) ** self.contrast
        if self.ahead is not None:
            of_size, of_height, base = self.ahead
            forecast = of_size * sizes + of_height * (predictions - base)
            sizes = np.maximum(sizes, is_ahead * forecast)
        return sizes * widening


def fit_noise(
    held_out: Residuals, learned: TypedTable, is_clock: Array, contrast: float, trainer: Trainer
) -> Noise:
    """Learn the size and the shape of the residuals, and the ranges of the ``learned`` columns."""
    values = Inputs.of(learned).values[:, : len(learned.names)]
    bounds = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    for place in np.flatnonzero(learned.is_date):
        bounds[:, place] = ordinary_days(values[:, place])

    targets = range(held_out.values.shape[1])
    trees = tuple(_fit_size_trees(held_out, target, is_clock, trainer) for target in targets)
    sizes = _relative_sizes(trees, held_out.table, held_out.predictions)
    scaled = held_out._replace(values=held_out.values / sizes)
    # As in conformal prediction, a new row is one more among those counted.
    shares = 0.5 + (_SHARES - 0.5) * (1 + _tuned.STAND_INS_PER_ROW / len(scaled.weight))
    shape = _quantiles(scaled.values, np.clip(shares, 0, 1), scaled.weight).T

    # The sizes are to be raised to the contrast, which must keep the mean square of the noise.
    before, after = (held_out.weight @ sizes ** (2 * power) for power in (1, contrast))
    gain = (before / after) ** 0.5
    spread = scaled.variance**0.5 * gain
    return Noise(
        held_out.variance, trees, bounds, is_clock, shape * gain[:, None], spread, contrast
    )


def widen_for_forecasts(noise: Noise, held_out: Residuals, trials: list[Residuals]) -> Noise:
    """A forecast may also miss the level, which costs most where the prediction is high."""
    ends = (1 - _COMPARED_SHARE) / 2, (1 + _COMPARED_SHARE) / 2
    usual = [np.ptp(np.interp(ends, _SHARES, shape)) / 2 for shape in noise.shape]
    sizes = np.vstack([_relative_sizes(noise.sizes, t.table, t.predictions) for t in trials])
    sizes **= noise.contrast
    predictions, misses, weight = map(np.concatenate, list(zip(*trials, strict=True))[1:])
    ahead = []
    for target, base in enumerate(held_out.predictions.min(axis=0)):
        terms = np.c_[sizes[:, target], np.maximum(predictions[:, target] - base, 0)]
        miss, roots = np.abs(misses[:, target]), np.sqrt(weight) / sizes[:, target]
        coef = nnls(terms * roots[:, None], miss * roots)[0]
        ratios = miss / (terms @ coef + 1e-9 * miss.max() + 1e-300)
        reach = _quantiles(ratios, _COMPARED_SHARE, weight)
        ahead.append([*(coef * reach / (usual[target] or np.inf)), base])
    return replace(noise, ahead=np.array(ahead).T)


def _relative_sizes(
    by_target: tuple[Trees | None, ...], table: TypedTable, predictions: Array
) -> Array:
    """Return how noisy each row's targets are by the trees, and 1 for a target that has none."""
    sizes = np.ones_like(predictions)
    for target, trees in enumerate(by_target):
        if trees is not None:
            inputs = Inputs.of(table).with_number(predictions[:, target])
            sizes[:, [target]] = np.exp(trees.scores(inputs))
    return sizes


def _fit_size_trees(
    held_out: Residuals, target: int, is_clock: Array, trainer: Trainer
) -> Trees | None:
    """Fit trees to the errors' size. They get no clock, as a day's noise is that day's alone."""
    sizes, weight = np.abs(held_out.values[:, [target]]), held_out.weight / held_out.weight.mean()
    mean, n_rows = np.average(sizes[:, 0], weights=weight), len(weight)
    if not mean or n_rows < 2 * _tuned.NOISE_LEAF:
        return None
    inputs = Inputs.of(held_out.table)
    is_used = np.r_[inputs.varying(), True]
    is_used[: len(is_clock)] &= ~is_clock
    sizes = np.clip(sizes / mean, *_tuned.NOISE_SIZES)
    settings = _tuned.NOISE_TREES | {
        "min_data_in_leaf": max(_tuned.NOISE_LEAF, n_rows // 200),
        "seed": trainer.seed % 2**31,
        "num_threads": trainer.settings.n_threads,
    }
    inputs = inputs.with_number(held_out.predictions[:, target])
    trees = fit_trees(inputs, Targets.of(sizes, weight), is_used, settings, _tuned.NOISE_ROUNDS)
    return trees.stored()


def _quantiles(values: Array, shares: Array | float, weight: Array) -> Array:
    return np.quantile(values, shares, axis=0, weights=weight, method="inverted_cdf")
