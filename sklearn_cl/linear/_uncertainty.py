"""What the exact sums tell of how sure a prediction is, and of how strange new rows are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import ndtri

from .._core.backend import Call
from .._core.calibration import MarginCounts
from .._core.classifier import class_sums
from .._core.drift import BatchErrors, DriftReport, ProbeMeans, Probes, compare_batch
from .._core.rows import RemoteRows, block_slices, take_rows, to_dense
from .._typing import Array
from ..features import column_probes, reads_tables, rows_ahead
from . import _tuned
from ._design import Design
from ._holdout import N_FEATURES, NoiseModel, ResidualCounts, TemperatureLosses, added
from ._model import LinearModel
from ._solvers import Inverse
from ._state import RidgeState

# Ridge regression as a Bayesian model, in which 1/α is the weights' variance before any row.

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


# The solution after a few more rows, from the factorisation before them, as in a Kalman filter.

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


# Scoring a call's rows as if each had been left out, which takes no refitting.

# If a row alone settles its output to within this, what the others would say is rounding error.
_ALONE = 1e-7

Forecasts = Callable[[Array], Array]
"""From positions among a call's rows to what ``forecasts_of`` gives for them."""


def forecasts_of(before: RidgeState, design: Design, positions: Array) -> Array:
    """Predict the rows that lie ahead of a table's clock. All others get NaN."""
    rows = design.rows[positions]
    outputs = np.full((len(rows), len(before.model.coef)), np.nan)
    if before.labels is None and (ahead := rows_ahead(before.features, design.X, rows)).any():
        model, part = (
            before.snapshot(),
            Design(design.X, rows[ahead], before.features, design.width),
        )
        outputs[ahead] = np.vstack([model(features) for _, features in part.blocks()])
    return outputs


def with_held_out_errors(
    state: RidgeState,
    posterior: Posterior,
    design: Design,
    targets: Array,
    call: Call,
    forecasts: Forecasts,
) -> RidgeState:
    share = call.weight.sum() / state.memories[0].old_weight
    size = max(int(_tuned.MOST_HELD_OUT * share), _tuned.LEAST_HELD_OUT)
    sample = np.sort(call.rng("held out").permutation(len(call.rows))[:size])
    design = replace(design, rows=design.rows[sample])
    outputs, leverage, features = posterior.with_features(
        design, N_FEATURES * (state.labels is None)
    )
    weight, targets = call.weight[sample], targets[sample]
    # A row of weight 2 is two rows, of which one is left out.
    left = 1 - np.minimum(weight, 1) * leverage / posterior.row_weight
    weight, is_scored = weight * (call.weight.sum() / weight.sum()), left > _ALONE
    n_rows = float(np.maximum(call.weight[sample][is_scored], 1).sum())
    residuals = (targets - outputs)[is_scored] / left[is_scored, None]

    new: Any = None
    targets, weight, forecast = targets[is_scored], weight[is_scored], None
    fading = call.decay * _still_true(call, share)
    margins, noise = _decayed(state.margins, fading), _decayed(state.noise, call.decay)
    if state.labels is not None:
        scores = _scores(state, targets - residuals)
        new = _losses(state, scores, targets > 0, weight, n_rows)
        if new.n_rows:
            totals = class_sums(call.targets, call.weight, call.n_outputs)
            temperature = (
                added(state.held_out, new).temperature() if state.has_one_class_per_row else None
            )
            margins = added(
                margins, MarginCounts.of(scores, targets > 0, weight, totals, n_rows, temperature)
            )
    elif n_rows:
        spread = np.sqrt(1 + leverage[is_scored] / left[is_scored])[:, None]
        new = ResidualCounts.of(residuals / spread, weight, n_rows)
        features = features[is_scored]
        noise = noise or NoiseModel.start(design.width, call.n_outputs)
        noise = replace(noise, residuals=_decayed(noise.residuals, _still_true(call, share)))
        noise = noise.followed_by(features, residuals / spread, weight)
        # A row left out still has the others of its day, which a forecast has not.
        misses = targets - forecasts(sample[is_scored])
        if (ahead := ~np.isnan(misses[:, 0])).any():
            misses = misses[ahead]
            forecast = ResidualCounts.of(misses / spread[ahead], weight[ahead], float(ahead.sum()))
    return replace(
        state,
        held_out=added(_decayed(state.held_out, fading), new),
        margins=margins,
        noise=noise,
        forecast_errors=added(_decayed(state.forecast_errors, call.decay), forecast),
    )


def without_stale_errors(before: RidgeState, state: RidgeState, fit_intercept: bool) -> RidgeState:
    """Rows cannot be taken out of the held-out errors. If they were unlike the rest, those errors
    give way to a stand-in that weighs little beside the next call.
    """
    old, new = (noise_variance(each, fit_intercept) for each in (before, state))
    if state.labels is not None:
        old, new = old.sum(), new.sum()
    is_stale = np.any(np.maximum(old, new) > _tuned.STALE_NOISE_RATIO * np.minimum(old, new))
    if state.held_out is None or not is_stale:
        return state
    if isinstance(losses := state.held_out, TemperatureLosses):
        share = _tuned.STALE_ROWS / max(losses.n_rows, _tuned.STALE_ROWS)
        return replace(state, held_out=losses.scaled(share), margins=None)
    total = state.memories[0].old_weight
    n_rows = min(state.count_rows(total), _tuned.LEAST_HELD_OUT)
    weight = total * n_rows / state.count_rows(total)
    shares = np.linspace(0.5, 1, 1000, endpoint=False)
    residuals = np.outer(ndtri(shares + 0.25 / len(shares)), new**0.5)
    gaussian = ResidualCounts.of(residuals, np.full(len(shares), weight / len(shares)), n_rows)
    return replace(state, held_out=gaussian, forecast_errors=None)


def _decayed(summary: Any, factor: float) -> Any:
    return summary.scaled(factor) if summary and factor else None


def _still_true(call: Call, share: float) -> float:
    """Rows that come a few at a time were scored by a model that had yet to meet their like."""
    is_piecemeal = len(call.rows) <= _tuned.LEAST_HELD_OUT or call.joins_calls
    return (
        max(1 - share, 0) ** _tuned.FADING if is_piecemeal and not call.starts_named_task else 1.0
    )


def _scores(state: RidgeState, outputs: Array) -> Array:
    if state.model.readout is None:
        return outputs
    matrix, offsets = state.model.readout.affine
    return outputs @ matrix + offsets


def _losses(
    state: RidgeState, scores: Array, is_own: Array, weight: Array, n_rows: float
) -> TemperatureLosses:
    readout = state.model.readout
    if not state.has_one_class_per_row:  # each label is a choice between no and yes
        pairs, is_own = np.outer(scores, [0, 1]), np.column_stack([~is_own.ravel(), is_own.ravel()])
        weights = np.broadcast_to(weight[:, None], scores.shape).ravel()
        if readout is not None:
            shares = np.tile(readout.shares, len(scores))
            weights = weights / np.where(is_own[:, 1], shares, 1 - shares) / 2
        return TemperatureLosses.of(pairs, is_own, weights, n_rows)
    assert state.class_totals is not None
    is_met = state.class_totals > 0
    if is_met.sum() < 2:
        return TemperatureLosses()
    if readout is not None and readout.is_balanced:
        weight = weight * state.total_weight / is_met.sum() / (is_own @ state.class_totals)
    return TemperatureLosses.of(scores[:, is_met], is_own[:, is_met], weight, n_rows)


# The closed form's side of a drift report. A table has a few probes for each column, and
# otherwise each feature is one.


def drift_report(
    state: RidgeState, posterior: Posterior, design: Design, targets: Array | None, noise: float
) -> DriftReport:
    errors, reference = None, _reference(state, posterior)
    if targets is not None:
        outputs, leverage = posterior(design)
        errors = BatchErrors(outputs, (targets - outputs) / np.sqrt(1 + leverage)[:, None], noise)
    return compare_batch(len(design.rows), reference, _probes(state, design, reference), errors)


def _reference(state: RidgeState, posterior: Posterior) -> ProbeMeans:
    if reads_tables(state.features):
        held, asked = state.probe_counts.counts.transpose(1, 0, 2)
        mean = np.clip(held / np.where(asked > 0, asked, 1), 0, 1)
        names: list[Any] = list(state.probe_counts.names)
        if state.columns is None or state.columns.names is None:
            names = [int(name) if name.isdecimal() else name for name in names]
        return ProbeMeans(names, mean, mean * (1 - mean), asked / posterior.row_weight, True)
    memory: Any = state.memories[0]
    variance = np.maximum(memory.curvature.diagonal(), 0) / memory.weight
    given = state.columns.names if state.columns and state.features is None else None
    names = list(range(len(variance)) if given is None else given)
    n_rows = np.full((len(variance), 1), memory.weight / posterior.row_weight)
    return ProbeMeans(
        names, memory.mean[:, None], variance[:, None], n_rows, state.features is None
    )


def _probes(state: RidgeState, design: Design, reference: ProbeMeans) -> Probes:
    if not reads_tables(state.features):
        for block, features in design.blocks():
            values = to_dense(features, np.float64)[:, :, None]
            yield block, slice(None), values, np.ones((len(values), 1, 1))
        return
    places = {str(name): place for place, name in enumerate(reference.names)}
    for block in block_slices(len(design.rows), len(places)):
        for name, holds, is_asked in column_probes(state.features, take_rows(design.X, block)):
            if str(name) in places:
                yield block, places[str(name)], holds, is_asked
