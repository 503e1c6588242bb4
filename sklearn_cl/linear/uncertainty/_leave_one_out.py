"""Scoring a call's rows as if each had been left out, which takes no refitting."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..._base import Call, MarginCounts, class_sums
from ..._utils.typing import Array
from ...features import rows_ahead
from .. import _tuned
from .._state import RidgeState
from ..holdout import N_FEATURES, NoiseModel, ResidualCounts, TemperatureLosses, added
from ..sums import Design
from ._posterior import Posterior, noise_variance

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
