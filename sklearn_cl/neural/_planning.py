"""What the "auto" settings come to in one call: its steps, its ridge, and what it measures."""

from dataclasses import replace

import numpy as np

from .._base import Call, class_sums
from . import _tuned
from ._heads import Head
from ._losses import SquaredError
from ._settings import NetSettings
from ._state import NetState
from .memory import PENALTIES
from .networks import Network, Perceptron
from .training import OptimizerChoice, Plan, Ridge


def planned(
    state: NetState, call: Call, network: Network, head: Head, settings: NetSettings
) -> tuple[Plan, Ridge]:
    # The papers' net, and any optimizer but Adam, get one objective for all steps.
    is_usual = OptimizerChoice.of(settings.optimizer).is_adam and not network.codes_classes_by_sign
    may_hold_out = is_usual and settings.alpha == "auto"
    # With nothing to hold the old weights, a ridge would only add to the forgetting.
    is_held = PENALTIES[settings.penalty].protects and settings.lam > 0
    is_held = is_held and (call.is_first or call.decay > 0)
    follows_noise = may_hold_out and network.has_automatic_ridge and is_held
    defaults = head.training
    # Weights that are shares still stand for whole rows, and must not make the ridge stronger.
    row_weight = min(float(call.weight / call.weight.sum() @ call.weight), 1.0)
    factor, power = defaults.alpha_by_noise
    fixed = defaults.alpha * (row_weight if follows_noise else 1)
    ridge = Ridge(
        by_noise=(row_weight * factor, power) if follows_noise else None,
        fixed=fixed if settings.alpha == "auto" else float(settings.alpha),
        old_noise=state.noise,
        new_share=max(_new_share(state, call), _tuned.MIN_SHARE_IN_NOISE),
    )
    effort = _effort(state, call) if is_usual and not state.is_of_format_1 else 1.0
    if state.is_of_format_1 and not head.may_grow:
        defaults = defaults._replace(max_epochs=_tuned.REGRESSOR_EPOCHS_IN_FORMAT_1)
    is_light = effort <= _tuned.LIGHT_EFFORT
    is_left_to_us = (
        settings.max_epochs == settings.learning_rate == "auto" and settings.optimizer == "adam"
    )
    may_solve = (
        is_light
        and is_left_to_us
        and not (settings.callbacks or settings.early_stopping)
        and head.loss is SquaredError
        and isinstance(network, Perceptron)
        and max(max(layer.shape) for layer in network.layers) <= _tuned.MAX_FULL_FACTOR_WIDTH
    )
    n_held_rows = _room_for_old_rows(len(call.rows), network.n_outputs) if may_solve else 0
    measures = follows_noise or (may_hold_out and head.is_calibrated)
    return Plan(defaults, effort, measures, is_light, n_held_rows), ridge


def without_sampling_noise(state: NetState, call: Call) -> Call:
    """Take off the shift in the classes that a few rows show even if there is none."""
    if state.class_totals is None or call.is_multilabel:
        return call
    shares = state.class_totals / state.class_totals.sum()
    by_chance = np.minimum(np.sqrt(shares * (1 - shares) / (2 * np.pi * len(call.rows))), shares)
    floor = min(float(by_chance.sum()), 0.9)
    return replace(call, label_shift=max(call.label_shift - floor, 0) / (1 - floor))


def _room_for_old_rows(n_rows: int, n_outputs: int) -> int:
    """Return 0 if the system would have too many equations with even the fewest."""
    fewest, most = _tuned.HELD_ROWS
    room = _tuned.MAX_EQUATIONS // n_outputs - n_rows
    wanted = min(max(_tuned.HELD_EQUATIONS // n_outputs, fewest), most)
    return min(room, wanted) if room >= fewest else 0


def _effort(state: NetState, call: Call) -> float:
    """Return a share of the usual steps. ``state`` has counted the call's classes already."""
    n_rows = len(call.rows)
    by_rows = n_rows / _tuned.ROWS_OF_FULL_CALL
    if call.starts_named_task:
        by_rows = max(by_rows, (n_rows / _tuned.ROWS_OF_FULL_TASK) ** 2)
    return min(max(by_rows, _new_share(state, call), _share_of_classes(state, call)), 1.0)


def _new_share(state: NetState, call: Call) -> float:
    """Return the call's share of the weight of all rows that still count."""
    new = float(call.weight.sum())
    return new / (new + call.decay * (state.moments.weight if state.moments else 0.0))


def _share_of_classes(state: NetState, call: Call) -> float:
    """Return the same within each class, averaged over the call's rows. New classes give 1."""
    if state.class_totals is None:
        return 0.0
    new = class_sums(call.targets, call.weight, call.n_outputs)
    return float(new @ (new / np.where(new > 0, state.class_totals, 1)) / (new.sum() or 1))
