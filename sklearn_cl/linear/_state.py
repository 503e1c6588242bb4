"""What a ridge has learned: ``RidgeState``, and then its summaries of leave-one-out errors.

Those add up and decay. ``score_left_out``, in ``_uncertainty.py``, fills them.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._core.backend import Call
from .._core.calibration import temperature_losses
from .._core.learner import of_targets
from .._core.rows import block_slices
from .._core.state import LearnerState
from .._storage import record
from .._typing import Array
from ..features import ProbeCounts, with_scales
from ._sums import RowCount
from ._tuned import FIRST_TEMPERATURE, STRAY_LABELS, TEMPERATURE_PRIOR


@record("ledger")
@dataclass(frozen=True, eq=False)
class Ledger:
    """How much each task's rows count now, which ``merge`` and ``unlearn`` must know."""

    weights: Array = field(default_factory=lambda: np.empty(0))
    """Of each task's rows, after decay. NaN where that is not known."""
    factors: Array = field(default_factory=lambda: np.empty(0))
    """By which decay has multiplied them. NaN if a task's rows differ in age."""
    is_pooled: bool = True
    """Whether the weights are those of one ridge on all rows: always λ = 1, and no damping."""
    n_unrepeatable: int = 0
    """How many of the first tasks cannot be unlearned, as a withheld column has been let in."""

    @property
    def has_decayed(self) -> bool:
        return bool(np.any(self.factors != 1))

    def add_call(self, call: Call, *, is_pooled: bool) -> Self:
        count = max(call.position + 1 - len(self.weights), 0)
        weights = np.r_[call.decay * self.weights, np.zeros(count)]
        factors = np.r_[call.decay * self.factors, np.ones(count)]
        if factors[call.position] != 1 and call.task is None:
            factors[call.position] = np.nan
        weights[call.position] += call.weight.sum()
        return type(self)(weights, factors, self.is_pooled and is_pooled, self.n_unrepeatable)


@record("ridge_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeState(LearnerState):
    penalty: str = ""
    """The penalty in use, with "auto" resolved."""
    features: Any = None
    """The fitted transformer."""
    alpha: float = 0.0
    alphas: Array | None = None
    """Each feature's own, if they differ. ``alpha`` is then their geometric mean."""
    weight_since_choice: float = 0.0
    n_inputs_at_choice: int = 0
    """These two tell when to choose α again."""
    noise_ratio: float = 0.0
    """Where the search for the text features' α goes on."""
    squares: Array = field(default_factory=lambda: np.empty(0))
    """The residual sum of squares of all rows so far, for each output."""
    knows_each_noise: bool = True
    """False if ``squares`` are right only in their sum, as format 1 kept no more."""
    weight_squares: float = 0.0
    row_count: RowCount = field(default_factory=RowCount)
    peak_variances: Array | None = None
    """Each feature's greatest variance under decay."""
    ledger: Ledger = field(default_factory=Ledger)
    held_out: "TemperatureLosses | ResidualCounts | None" = None
    """A summary of leave-one-out errors."""
    noise: "NoiseModel | None" = None
    forecast_errors: "ResidualCounts | None" = None
    """Of rows that lay ahead of a table's clock, as predicted before they were learned."""
    probe_counts: ProbeCounts = field(default_factory=ProbeCounts)

    @property
    def ridge(self) -> Array | float:
        return self.alpha if self.alphas is None else self.alphas

    @property
    def has_one_class_per_row(self) -> bool:
        return self.labels is not None and not self.labels.is_multilabel

    @property
    def is_ridge_on_all_rows(self) -> bool:
        """Whether the weights solve the sums that are kept. A snapshot keeps none."""
        return bool(self.memories) and self.memories[0].is_exact and self.ledger.is_pooled

    def count_rows(self, weight: float) -> float:
        """Weights are repeats, but weights that sum to 1 still count as (Σw)²/Σw² rows."""
        return max(weight, weight**2 / self.weight_squares)

    @property
    def penalised_squares(self) -> Array:
        """The residual sum of squares plus the ridge's part of the loss, for each output."""
        return self.squares + np.sum(self.ridge * self.model.coef**2, axis=1)


# The fitted attributes that take more than reading a field.


def _scales(state: RidgeState) -> Any:
    """Return the factors on the features under which one ridge weight, ``alpha_``, serves all."""
    return 1.0 if state.alphas is None else (state.alpha / state.alphas) ** 0.5


def shown_features(state: RidgeState) -> Any:
    """Return ``features_``: the transformer, with those factors on its features."""
    return state.features if state.alphas is None else with_scales(state.features, _scales(state))


def shown_coef(state: RidgeState) -> Array:
    """Return the weights that give the scores from ``features_``."""
    coef = state.snapshot().for_scores().coef / _scales(state)
    rows = coef if state.labels is None else _by_class(state, coef)
    is_single = len(coef) == 1 if state.labels is None else len(rows) < len(coef)
    return rows[0] if is_single else rows


def shown_intercept(state: RidgeState) -> Any:
    intercept = state.snapshot().for_scores().intercept
    return of_targets(intercept[None])[0] if state.labels is None else _by_class(state, intercept)


def _by_class(state: Any, by_output: Array) -> Array:
    """Sort as ``classes_``. Two classes have one entry, for the second against the first."""
    values = by_output[state.labels.sorted_outputs]
    is_binary = len(values) == 2 and state.has_one_class_per_row
    return np.diff(values, axis=0) / 2 if is_binary else values


# The summaries of leave-one-out errors.


def add_errors(a: Any, b: Any) -> Any:
    """Add two summaries, of which either may be None."""
    return a + b if a and b else a or b


# Stored models hold counts in these bins, so they are part of the format.
_BINS_PER_DOUBLING = 8
# Sizes that lie this many bins below the largest share the lowest.
_MAX_BINS = 256


@record("residual_counts")
@dataclass(frozen=True, eq=False)
class ResidualCounts:
    """A histogram of the sizes of residuals, from which intervals take their width.

    Bin i of a target holds the sizes up to 2^((top − i)/8), down to those of the next.
    """

    top: Array
    weights: Array
    """A row for each target."""
    n_rows: float

    @classmethod
    def of(cls, residuals: Array, weight: Array, n_rows: float) -> Self:
        sizes = np.maximum(np.abs(residuals.T), np.finfo(float).tiny)
        bins = np.ceil(_BINS_PER_DOUBLING * np.log2(sizes)).astype(int)
        return cls._counted(bins, np.broadcast_to(weight, bins.shape), n_rows)

    def scaled(self, factor: float) -> Self:
        return type(self)(self.top, factor * self.weights, factor * self.n_rows)

    def __add__(self, other: Self) -> Self:
        bins = np.hstack([each.top[:, None] - np.arange(_MAX_BINS) for each in (self, other)])
        weights = np.hstack([self.weights, other.weights])
        return self._counted(bins, weights, self.n_rows + other.n_rows)

    def quantile(self, coverage: float) -> Array:
        """Return for each target the size that this share of new residuals stays below."""
        # As in conformal prediction, a new row is one more among those counted.
        beyond = max(1 - coverage * (1 + 1 / self.n_rows), 0)
        shares = np.cumsum(self.weights, axis=1) / self.weights.sum(axis=1, keepdims=True)
        depths = [np.interp(beyond, np.r_[0, each], np.arange(_MAX_BINS + 1)) for each in shares]
        return 2 ** ((self.top - depths) / _BINS_PER_DOUBLING)

    @classmethod
    def _counted(cls, bins: Array, weights: Array, n_rows: float) -> Self:
        # Sizes that have decayed away must not hold the bins up where they were.
        counts = weights > 1e-9 * weights.sum(axis=1, keepdims=True)
        top = np.max(bins, axis=1, where=counts, initial=bins.min())
        depths = np.clip(top[:, None] - bins, 0, _MAX_BINS - 1)
        counted = [np.bincount(*each, _MAX_BINS) for each in zip(depths, weights, strict=True)]
        return cls(top, np.array(counted), n_rows)


N_NOISE_FEATURES = 384
"""The noise model reads so many features. A table's first ones each depend on a single column."""
# Set by hand. It is fitted again when this share of its rows is new, and needs so many. No row's
# noise is taken to be under this share of the mean, nor counts as over this multiple of it.
_SHARE_BETWEEN_FITS = 0.2
_LEAST_ROWS = 100
_FLOOR = 0.2
_CEILING = 8.0
_RIDGES = np.r_[np.geomspace(1e-4, 100, 13), np.inf]
# Each parameter counts this many times in the cross-validation, lest chance be taken for a pattern.
_CAUTION = 2.0


@record("noise_model")
@dataclass(frozen=True, eq=False)
class NoiseModel:
    """How the size of a residual varies from row to row: a small ridge regression of its own.

    Measured on held-out rows of seven real tables, it lowers the interval score by 1 to 10%, and
    90% intervals hold 79 to 92% of the noisiest fifth of the rows, against 72 to 84% without it.
    It costs 7% on a generated table of even noise. On a drifting stream's next task it is no help.
    """

    products: Array
    """Summed over held-out rows, of: 1, the features, and the size of each target's residual."""
    n_rows: float
    n_unfitted: float
    coef: Array
    """From 1 and the features to each target's noise, over its mean."""
    residuals: ResidualCounts | None = None
    """Of the residuals over that."""

    @classmethod
    def start(cls, width: int, n_targets: int) -> Self:
        coef = np.zeros((1 + min(width, N_NOISE_FEATURES), n_targets))
        coef[0] = 1
        return cls(np.zeros((len(coef) + n_targets,) * 2), 0.0, 0.0, coef)

    def scales(self, features: Array) -> Array:
        return np.maximum(self.coef[0] + features @ self.coef[1:], _FLOOR)

    def scaled(self, factor: float) -> Self:
        residuals = self.residuals and self.residuals.scaled(factor)
        counts = factor * self.n_rows, factor * self.n_unfitted
        return type(self)(factor * self.products, *counts, self.coef, residuals)

    def __add__(self, other: Self) -> Self:
        n_rows, residuals = self.n_rows + other.n_rows, add_errors(self.residuals, other.residuals)
        products = self.products + other.products
        return type(self)(products, n_rows, 0.0, self.coef, residuals)._fit()[0]

    def add_rows(self, features: Array, residuals: Array, weight: Array) -> Self:
        """Take in rows' first ``N_NOISE_FEATURES`` and residuals, (n, K), and refit if due."""
        sizes = np.abs(residuals)
        sizes = np.minimum(sizes, _CEILING * np.average(sizes, axis=0, weights=weight))
        rows = np.column_stack([np.ones(len(sizes)), features, sizes])
        products = self.products + rows.T @ (weight[:, None] * rows)
        n_rows, n_unfitted = self.n_rows + len(rows), self.n_unfitted + len(rows)
        model = replace(self, products=products, n_rows=n_rows, n_unfitted=n_unfitted)
        scales = model.scales(features)
        if n_unfitted >= _SHARE_BETWEEN_FITS * n_rows and n_rows >= _LEAST_ROWS:
            model, mean, roots = model._fit()
            # Each row's own residual is left out of its scale.
            n_inputs = len(model.coef)
            own = np.empty_like(sizes)
            for block in block_slices(len(rows), 64 * n_inputs):
                centred = rows[block, 1:n_inputs] - mean[1:n_inputs]
                own[block] = np.column_stack([np.sum((centred @ r) ** 2, axis=1) for r in roots])
            own = np.minimum(own * weight[:, None] / model.products[0, 0], 0.9)
            relative = sizes / np.maximum(mean[n_inputs:], np.finfo(float).tiny)
            left_out = (rows[:, :n_inputs] @ model.coef - own * relative) / (1 - own)
            scales = np.maximum(left_out, _FLOOR)
        new = ResidualCounts.of(residuals / scales, weight, len(rows))
        return replace(model, residuals=add_errors(model.residuals, new))

    def _fit(self) -> tuple[Self, Array, list[Array]]:
        """Fit ``coef``, each target at its best ridge by generalised cross-validation.

        Return also the means, and for each target a root of the inverse that was used.
        """
        mean, count = self.products[0] / self.products[0, 0], len(self.coef)
        covariance = self.products / self.products[0, 0] - np.outer(mean, mean)
        variances = covariance.diagonal()[1:count]
        is_live = variances > 1e-10 * self.products.diagonal()[1:count] / self.products[0, 0]
        units = is_live / np.sqrt(np.where(is_live, variances, 1))
        values, vectors = np.linalg.eigh(covariance[1:count, 1:count] * np.outer(units, units))
        values, vectors = np.maximum(values, 0), units[:, None] * vectors
        inverses = 1 / (values + _RIDGES[:, None])
        freedom = np.maximum(1 - _CAUTION * (inverses @ values) / self.n_rows, 1e-6)
        coef, roots = np.zeros_like(self.coef), []
        for target, place in enumerate(range(count, len(mean))):
            along = covariance[place, 1:count] @ vectors
            left = covariance[place, place] - (2 * inverses - values * inverses**2) @ along**2
            inverse = inverses[np.argmin(np.maximum(left, 0) / freedom**2)]
            coef[1:, target] = vectors @ (inverse * along) / (mean[place] or 1)
            roots.append(vectors * inverse**0.5)
        coef[0] = 1 - mean[1:count] @ coef[1:]
        return replace(self, coef=coef, n_unfitted=0.0), mean, roots


# Stored models hold a loss for each of these, so they are part of the format.
_TEMPERATURES = np.geomspace(1e-6, 100, 81)


@record("temperature_losses")
@dataclass(frozen=True, eq=False)
class TemperatureLosses:
    """Tells at which temperature a softmax of the scores best fits labels that were left out."""

    losses: Array = field(default_factory=lambda: np.zeros(len(_TEMPERATURES)))
    """The summed log loss at each temperature, for rows of this total ``weight``."""
    weight: float = 0.0
    n_rows: float = 0.0
    """How many were scored."""

    @classmethod
    def of(cls, scores: Array, is_own: Array, weight: Array, n_rows: float) -> Self:
        """``is_own`` marks each row's class among the columns of ``scores``."""
        losses = temperature_losses(scores, is_own, weight, _TEMPERATURES, stray=STRAY_LABELS)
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
