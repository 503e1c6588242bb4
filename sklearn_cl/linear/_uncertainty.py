"""What the exact sums tell of how sure a prediction is, and of how strange new rows are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from .._core.backend import Call
from .._core.calibration import MarginCounts
from .._core.classifier import class_sums
from .._core.drift import BatchErrors, DriftReport, ProbeMeans, Probes, compare_batch
from .._core.rows import RemoteRows, block_slices, take_rows, to_dense
from .._typing import Array
from ..features import TableFeatures, column_probes, reads_tables, rows_ahead
from . import _tuned
from ._design import Design
from ._memory import RidgeSettings
from ._model import LinearModel, Readout, targets_of
from ._solvers import Inverse
from ._state import (
    N_NOISE_FEATURES,
    NoiseModel,
    ResidualCounts,
    RidgeState,
    TemperatureLosses,
    add_errors,
)

# If a row alone settles its output to within this, what the others would say is rounding error.
_ALONE = 1e-7
# An error of this share of the outputs is no more than rounding.
_ROUNDING = 1e-9
# A factorisation is as large as the sums, so it is kept beside a state, and never stored.
_KEPT: WeakKeyDictionary[RidgeState, "Posterior"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Posterior:
    """Ridge regression as a Bayesian model, in which 1/α is the weights' variance at first."""

    model: LinearModel
    inverse: Inverse
    origin: Array | float
    intercept_variance: float
    row_weight: float
    """What one new row weighs: 1, unless the weights given were shares."""

    @classmethod
    def of(cls, state: RidgeState, fit_intercept: bool, inverse: Inverse | None = None) -> Self:
        memory = state.memories[0]
        if inverse is None:
            parts = memory.curvature.parts()
            if not fit_intercept:
                mean_row = np.sqrt(memory.weight) * memory.mean[None]
                parts = parts._replace(factors=(*parts.factors, mean_row))
            inverse = Inverse.of(parts, state.ridge)
        origin, variance = (memory.mean, 1 / memory.weight) if fit_intercept else (0.0, 0.0)
        row_weight = memory.weight / state.count_rows(memory.weight)
        return cls(state.model, inverse, origin, variance, row_weight)

    @classmethod
    def kept(cls, state: RidgeState, fit_intercept: bool) -> "Posterior":
        return _KEPT.get(state) or _KEPT.setdefault(state, cls.of(state, fit_intercept))

    def blocks(self, design: Design, n_kept: int = 0) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the outputs (m, K), the rows' leverages (m,), and their first features (m, n_kept).

        The leverage is the outputs' variance, over that of the noise.
        """
        for _, features in replace(design, progress_label=None).blocks():
            features = to_dense(features, np.float64)
            leverage = self.inverse.squared_lengths(features - self.origin)
            leverage = self.row_weight * (leverage + self.intercept_variance)
            yield self.model(features), leverage, features[:, :n_kept].copy()

    def predict(self, design: Design, n_kept: int = 0) -> tuple[Array, ...]:
        """Return all ``blocks`` at once. Remote rows stay where they are. They must ascend."""
        if isinstance(design.X, RemoteRows):
            return design.map_reduce(lambda chunk: self.predict(chunk, n_kept), _stacked)
        return _stacked(*self.blocks(design, n_kept))


def _stacked(*blocks: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(map(np.concatenate, zip(*blocks, strict=True)))


def noise_variance(state: RidgeState, fit_intercept: bool) -> Array:
    """Return for each output the variance under which the rows so far are likeliest."""
    weight = state.memories[0].old_weight
    n_rows = state.count_rows(weight)
    return np.maximum(state.penalised_squares, 0) / weight * n_rows / max(n_rows - fit_intercept, 1)


# Scoring a call's rows as if each had been left out, which takes no refitting.


def forecast_later_days(before: RidgeState, design: Design) -> Array:
    """Predict a regressor's rows that lie ahead of a table's clock. All others get NaN."""
    outputs = np.full((len(design.rows), len(before.model.coef)), np.nan)
    if (
        before.labels is None
        and (ahead := rows_ahead(before.features, design.X, design.rows)).any()
    ):
        later = Design(design.X, design.rows[ahead], before.features, design.width)
        outputs[ahead] = np.vstack([before.snapshot()(features) for _, features in later.blocks()])
    return outputs


def score_left_out(
    state: RidgeState,
    call: Call,
    design: Design,
    forecast: Callable[[Design], Array],
    inverse: Inverse | None,
    settings: RidgeSettings,
) -> tuple[RidgeState, Inverse | None]:
    """Add leave-one-out errors to the state, which has just learned the call's rows.

    ``forecast`` gives what ``forecast_later_days`` made of some of them before that. Return also
    the inverse of the sums.
    """
    try:
        posterior = Posterior.of(state, settings.fit_intercept, inverse)
    except np.linalg.LinAlgError:  # with next to no ridge, which must not stop the learning
        return state, None

    # Predict a sample of the rows. Left out, a row's residual would be 1 / (1 − leverage) as large.
    share = call.weight.sum() / state.memories[0].old_weight
    size = max(int(_tuned.MOST_HELD_OUT * share), _tuned.LEAST_HELD_OUT)
    sample = np.sort(call.rng("held out").permutation(len(call.rows))[:size])
    design = replace(design, rows=design.rows[sample])
    n_kept = N_NOISE_FEATURES if state.labels is None else 0
    outputs, leverage, features = posterior.predict(design, n_kept)
    weight, targets = call.weight[sample], targets_of(call)[sample]
    # A row of weight 2 is two rows, of which one is left out.
    left = 1 - np.minimum(weight, 1) * leverage / posterior.row_weight
    is_scored = left > _ALONE
    n_rows = float(np.maximum(weight[is_scored], 1).sum())
    weight = weight[is_scored] * (call.weight.sum() / weight.sum())
    targets, left, features = targets[is_scored], left[is_scored], features[is_scored]
    residuals = (targets - outputs[is_scored]) / left[:, None]

    # Let the earlier errors decay. They fade further at a small call, as rows that come a few at a
    # time were scored by a model that had yet to meet their like.
    still_true = 1.0
    is_piecemeal = len(call.rows) <= _tuned.LEAST_HELD_OUT or call.joins_calls
    if is_piecemeal and not call.starts_named_task:
        still_true = max(1 - share, 0) ** _tuned.FADING
    margins, noise = _fade(state.margins, call.decay * still_true), _fade(state.noise, call.decay)
    forecast_errors = _fade(state.forecast_errors, call.decay)

    # Count the new errors: a classifier's losses and margins, or a regressor's residuals.
    new: Any = None
    if state.labels is not None:
        readout, is_own = _readout(state, settings), targets > 0
        scores = readout(targets - residuals) if readout else targets - residuals
        new = _temperature_losses(state, readout, scores, is_own, weight, n_rows)
        if new.n_rows:
            totals, temperature = class_sums(call.targets, call.weight, call.n_outputs), None
            if state.has_one_class_per_row:
                temperature = add_errors(state.held_out, new).temperature()
            counts = MarginCounts.of(scores, is_own, weight, totals, n_rows, temperature)
            margins = add_errors(margins, counts)
    elif n_rows:
        spread = np.sqrt(1 + leverage[is_scored] / left)[:, None]
        new = ResidualCounts.of(residuals / spread, weight, n_rows)
        noise = noise or NoiseModel.start(design.width, call.n_outputs)
        noise = replace(noise, residuals=_fade(noise.residuals, still_true))
        noise = noise.add_rows(features, residuals / spread, weight)
        # A row left out still has the others of its day, which a forecast has not. Measured on the
        # next task of hotel rates and bike hires, 90% intervals hold 89%, and else 71 to 76%.
        misses = (targets - forecast(design)[is_scored]) / spread
        if (ahead := ~np.isnan(misses[:, 0])).any():
            errors = ResidualCounts.of(misses[ahead], weight[ahead], float(ahead.sum()))
            forecast_errors = add_errors(forecast_errors, errors)
    held_out = add_errors(_fade(state.held_out, call.decay * still_true), new)
    state = replace(state, held_out=held_out, margins=margins)
    return replace(state, noise=noise, forecast_errors=forecast_errors), posterior.inverse


def _fade(errors: Any, factor: float) -> Any:
    return errors.scaled(factor) if errors and factor else None


def _temperature_losses(
    state: RidgeState,
    readout: Readout | None,
    scores: Array,
    is_own: Array,
    weight: Array,
    n_rows: float,
) -> TemperatureLosses:
    """Sum the log loss of ``scores``, (n, K), at each temperature. ``is_own`` marks the labels.

    Balanced classes weigh the same.
    """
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


def calibrate(state: RidgeState, settings: RidgeSettings) -> RidgeState:
    """Give a solved model its table features, and a classifier's its read-out and temperature."""
    features = state.features if isinstance(state.features, TableFeatures) else None
    readout = None if state.labels is None else _readout(state, settings)
    model = replace(state.model, features=features, readout=readout)
    if isinstance(state.held_out, TemperatureLosses):
        at_least = None
        if readout and readout.fitted is not None and (is_met := readout.is_met).sum() > 1:
            # Old rows were never scored against late classes. But a class's rows lose no less
            # than their mean does, as the log loss is convex, and that mean is known.
            shares = readout.shares[is_met]
            means = 2 * (readout.fitted[is_met] / shares[:, None] + readout.shares) - 1
            weight = np.ones(len(shares)) if readout.is_balanced else shares
            is_own = np.eye(len(shares), dtype=bool)
            at_least = TemperatureLosses.of(readout(means)[:, is_met], is_own, weight, 0)
        temperature = state.held_out.temperature(at_least)
        calibration = state.calibration(temperature, settings.is_balanced)
        model = replace(model, temperature=temperature, calibration=calibration)
    return replace(state, model=model)


def _readout(state: RidgeState, settings: RidgeSettings) -> Readout | None:
    """Return how a classifier's outputs become scores, or None if they are the scores.

    Old rows cannot be weighed anew, so this is also where classes are balanced.
    """
    readout, coef = state.model.readout, state.model.coef
    if readout and readout.fitted is not None:
        return replace(readout, is_balanced=settings.is_balanced)
    if not settings.is_balanced:
        return None
    shares, fitted = np.asarray(state.class_totals) / state.total_weight, None
    if state.has_one_class_per_row and state.is_ridge_on_all_rows and settings.fit_intercept:
        memory = state.memories[0]
        fitted = (memory.curvature.dot(coef) + state.ridge * coef) @ coef.T / (4 * memory.weight)
    return Readout(shares, fitted, is_balanced=True, is_multilabel=not state.has_one_class_per_row)


def report_drift(
    state: RidgeState, posterior: Posterior, design: Design, targets: Array | None, noise: Array
) -> DriftReport:
    """Compare a batch with the rows learned, whose noise has these variances, of shape (K,).

    A table has a few probes for each column, and otherwise each feature is one.
    """
    errors, given = None, state.columns.names if state.columns else None
    if targets is not None:
        outputs, leverage, _ = posterior.predict(design)
        residuals = (targets - outputs) / np.sqrt(1 + leverage)[:, None]
        errors = BatchErrors(outputs, residuals, float(noise.sum()))
        if state.labels is None and len(noise) > 1 and state.knows_each_noise:
            # Measure each target by its own noise, or one in large units would drown the others.
            rounding = _ROUNDING**2 * np.mean(outputs**2, axis=0) + np.finfo(float).tiny ** 0.25
            units = np.sqrt(np.maximum(noise, rounding))
            errors = BatchErrors(outputs / units, residuals / units, len(noise))
    if reads_tables(state.features):
        held, asked = state.probe_counts.counts.transpose(1, 0, 2)
        mean = np.clip(held / np.where(asked > 0, asked, 1), 0, 1)
        names: list[Any] = list(state.probe_counts.names)
        if given is None:
            names = [int(name) if name.isdecimal() else name for name in names]
        old = ProbeMeans(names, mean, mean * (1 - mean), asked / posterior.row_weight, True)
    else:
        memory, are_columns = state.memories[0], state.features is None
        variance = np.maximum(memory.curvature.diagonal(), 0) / memory.weight
        names = list(given if are_columns and given is not None else range(design.width))
        n_rows = np.full((design.width, 1), memory.weight / posterior.row_weight)
        old = ProbeMeans(names, memory.mean[:, None], variance[:, None], n_rows, are_columns)
    return compare_batch(len(design.rows), old, _probes(state, design, old), errors)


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
