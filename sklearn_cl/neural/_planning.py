"""What a call of a net will do and take, worked out before any training."""

from bisect import bisect_right
from dataclasses import replace

import numpy as np

from .._core.backend import Call
from .._core.classifier import class_sums
from .._core.memory import DEFAULT_MAX_MEMORY_BYTES, check_budget
from . import _tuned
from ._losses import SquaredError
from ._network import Network
from ._outputs import Outputs
from ._perceptron import Perceptron
from ._settings import Method, NetSettings
from ._solved_head import SolvedHead
from ._state import NetState
from ._tuned import WIDE_FACTOR_RANK
from .memory import (
    AUTOMATIC_PENALTIES,
    PENALTIES,
    Extent,
    Memories,
    moments_needed,
    smaller_settings,
)
from .training import OptimizerChoice, Plan, Ridge, rows_to_spare

# What the "auto" settings come to in one call: its steps, its ridge, and what it measures.


def chosen_method(settings: NetSettings, network: Network, call: Call) -> Method:
    """Settle "auto" at the first call, or refuse a head that cannot be solved."""
    can_solve = network.grows_last_layer and not call.is_multilabel
    if settings.solves_head and not can_solve:
        reason = (
            "y has several labels for a row"
            if call.is_multilabel
            else "the net does not end in a trained Linear layer that gives its outputs"
        )
        raise ValueError(
            f"head='solved' works out a last Linear layer for one class a row, but {reason}. Use "
            "head='trained'" + ("." if call.is_multilabel else ", or end the module in a Linear.")
        )
    head, penalty, loss = settings.head, settings.penalty, settings.loss
    if head == "auto":
        # Rows that rehearsal draws well hold the old classes better than any map can carry them.
        memory = PENALTIES[AUTOMATIC_PENALTIES["trained"] if penalty == "auto" else penalty]
        is_drawn = network.suits_rehearsal and memory.relaxes_beside_extra_rows
        is_rehearsed = is_drawn and not network.is_pretrained and len(network.layers) > 1
        is_narrow = network.layers[-1].n_inputs <= _tuned.MAX_SOLVED_FEATURES
        head = "solved" if can_solve and is_narrow and not is_rehearsed else "trained"
    if penalty == "auto":
        penalty = AUTOMATIC_PENALTIES[head]
    if loss == "auto":
        is_logistic = head == "solved" or PENALTIES[penalty].suits_log_loss
        loss = "log_loss" if is_logistic else "squared_error"
    return Method(penalty, head, loss)


def planned(
    state: NetState, call: Call, network: Network, outputs: Outputs, settings: NetSettings
) -> tuple[Plan, Ridge]:
    # The papers' net, and any optimizer but Adam, get one objective for all steps.
    is_usual = OptimizerChoice.of(settings.optimizer).is_adam and not network.codes_classes_by_sign
    may_hold_out = is_usual and settings.alpha == "auto"
    # With nothing to hold the old weights, a ridge would only add to the forgetting.
    is_held = PENALTIES[settings.penalty].protects and settings.lam > 0
    is_held = is_held and (call.is_first or call.decay > 0)
    follows_noise = may_hold_out and network.has_automatic_ridge and is_held
    defaults = outputs.training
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
    if state.is_of_format_1 and not outputs.may_grow:
        defaults = defaults._replace(max_epochs=_tuned.REGRESSOR_EPOCHS_IN_FORMAT_1)
    is_light = effort <= _tuned.LIGHT_EFFORT
    is_left_to_us = (
        settings.max_epochs == settings.learning_rate == "auto" and settings.optimizer == "adam"
    )
    may_solve = (
        is_light
        and is_left_to_us
        and not (settings.callbacks or settings.early_stopping)
        and outputs.loss is SquaredError
        and isinstance(network, Perceptron)
        and max(max(layer.shape) for layer in network.layers) <= _tuned.MAX_FULL_FACTOR_WIDTH
    )
    n_held_rows = _room_for_old_rows(len(call.rows), network.n_outputs) if may_solve else 0
    solves_head, spared = settings.solves_head, np.arange(0)
    if solves_head:  # it is calibrated on rows of its own
        spared = rows_to_spare(call, _tuned.SPARED_STRIDE, _tuned.SPARED_ROWS)
    measures = follows_noise or (may_hold_out and outputs.is_calibrated and not solves_head)
    trains = not solves_head or len(network.layers) > 1
    return Plan(defaults, effort, measures, is_light, n_held_rows, spared, trains), ridge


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


# Refusing, before any training, a net or a memory that would be too large.

# Training holds the weights, their gradient, the optimizer's moments, the old weights and the
# step. Finding the leading directions of wide inputs holds about as many copies of those.
_WORKING_COPIES = 8


def check_width(n_columns: int, weights_per_column: int, settings: NetSettings) -> None:
    """A perceptron's first layer is dense, however sparse X is."""
    if not weights_per_column:
        return
    n_directions = WIDE_FACTOR_RANK if moments_needed(settings) == Extent.ALL else 0
    per_column = 4 * _WORKING_COPIES * (weights_per_column + n_directions)
    limit = max(settings.max_memory_bytes, DEFAULT_MAX_MEMORY_BYTES)
    if n_columns * per_column > limit:
        raise ValueError(
            f"Training a first layer of {weights_per_column:,} units on {n_columns:,} columns "
            f"would take about {n_columns * per_column:,} bytes, over the limit of {int(limit):,}. "
            f"Reduce X to at most {int(limit // per_column):,} columns, for example with a hashing "
            "vectoriser's n_features, or use ContinualRidgeClassifier or ContinualRidge, which "
            "keep X sparse. On a machine with that much memory, raise max_memory_bytes."
        )


def within_budget(
    memories: Memories, network: Network, call: Call, settings: NetSettings, *, may_grow: bool
) -> NetSettings:
    """Return the settings to go on with. Automatic rehearsal takes only the room that is left."""

    def project(other: NetSettings) -> int:
        kept = memories.following(network, other)
        if call.is_first and other is not settings:
            kept = Memories.start(network, other, may_grow=may_grow)
        n_classes = max(call.call_size.n_classes, network.n_outputs)
        of_head = SolvedHead.projected_bytes(network, n_classes) if other.solves_head else 0
        return kept.projected_bytes(network, call, other) + of_head

    limit = settings.max_memory_bytes
    if project(settings) <= limit:
        return settings
    if settings.rehearsal == "auto":
        counts = range(1, settings.max_groups)
        count = bisect_right(counts, limit, key=lambda n: project(replace(settings, max_groups=n)))
        settings = replace(settings, max_groups=count)
    subject = f"penalty={settings.penalty!r} on {len(network.theta):,} weights"
    subject += f" with replay_size={settings.replay_size}" if settings.replay_size else ""
    remedies = smaller_settings(settings, is_first_call=call.is_first)
    if settings.solves_head:
        subject += f" and head='solved' on {network.layers[-1].n_inputs:,} features"
        remedies += [{"head": "trained"}] if call.is_first else []
    # Another penalty or head would change what "auto" makes of the other.
    chosen = {name: getattr(settings, name) for name in settings.settled if name != "loss"}
    remedies = [chosen | each if each.keys() & {"penalty", "head"} else each for each in remedies]
    check_budget(settings, project, subject, remedies)
    return settings
