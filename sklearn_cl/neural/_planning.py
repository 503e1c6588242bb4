"""What a call of a net will do and take, worked out before any training."""

from bisect import bisect_right
from dataclasses import replace

import numpy as np

from .._core.backend import Call
from .._core.classifier import class_sums
from .._core.memory import check_budget
from . import _tuned
from ._derivatives import Jacobian
from ._losses import SquaredError
from ._network import Network
from ._outputs import Outputs
from ._perceptron import Perceptron
from ._settings import ADAM, Method, NetSettings
from ._solved_head import SolvedHead, measure_coverage
from ._state import NetState
from .memory import AUTOMATIC_PENALTIES, PENALTIES, Memories, smaller_settings
from .training import Plan, Ridge, set_rows_aside


def choose_method(settings: NetSettings, network: Network, call: Call) -> Method:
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


def plan_training(
    state: NetState,
    call: Call,
    network: Network,
    jacobian: Jacobian,
    outputs: Outputs,
    settings: NetSettings,
    has_jumped: bool,
) -> Plan:
    """Work out what the "auto" settings come to in one call.

    ``has_jumped`` says that the units of a regressor's y have just grown several times over.
    """
    defaults = _tuned.CLASSIFIER_TRAINING if outputs.are_classes else _tuned.REGRESSOR_TRAINING
    n_rows, total = len(call.rows), float(call.weight.sum())
    new_share = total / (total + call.decay * (state.moments.weight if state.moments else 0.0))
    # An "ntk" net, and any optimizer but Adam, get all steps, with the same rows and α in each.
    may_adapt = settings.uses_optimizer(*ADAM) and not network.codes_classes_by_sign
    may_hold_out = may_adapt and settings.alpha == "auto"

    # The ridge. With nothing to hold the old weights, it would only add to the forgetting.
    is_protected = PENALTIES[settings.penalty].protects and settings.lam > 0
    is_protected = is_protected and (call.is_first or call.decay > 0)
    follows_noise = may_hold_out and network.has_automatic_ridge and is_protected
    # Weights that are shares still stand for whole rows, and must not make the ridge stronger.
    row_weight = min(float(call.weight / total @ call.weight), 1.0)
    factor, power = defaults.alpha_by_noise
    fixed = defaults.alpha * (row_weight if follows_noise else 1)
    ridge = Ridge(
        by_noise=(row_weight * factor, power) if follows_noise else None,
        fixed=fixed if settings.alpha == "auto" else float(settings.alpha),
        old_noise=state.noise,
        new_share=max(new_share, _tuned.MIN_SHARE_IN_NOISE),
    )

    # The share of the usual steps: all for many rows, or for most of the stream or of a class.
    shares = [n_rows / _tuned.ROWS_OF_FULL_CALL, new_share]
    if call.starts_named_task:
        shares.append((n_rows / _tuned.ROWS_OF_FULL_TASK) ** 2)
    if state.class_totals is not None:  # which count the call's rows already
        new = class_sums(call.targets, call.weight, call.n_outputs)
        in_class = new / np.where(new > 0, state.class_totals, 1)
        shares.append(float(new @ in_class / (new.sum() or 1)))
    effort = min(max(shares), 1.0) if may_adapt else 1.0
    is_light = effort <= _tuned.LIGHT_EFFORT

    # A light call takes Gauss-Newton steps, if it has room for the fewest old rows' equations.
    fewest, most = _tuned.SOLVER_ROWS
    room = _tuned.MAX_EQUATIONS // network.n_outputs - n_rows
    wanted = min(max(_tuned.SOLVER_EQUATIONS // network.n_outputs, fewest), most)
    may_solve = (
        is_light
        and room >= fewest
        and settings.max_epochs == settings.learning_rate == "auto"
        and settings.optimizer == "adam"
        and not (settings.callbacks or settings.early_stopping)
        and outputs.loss is SquaredError
        and isinstance(network, Perceptron)
        and max(max(layer.shape) for layer in network.layers) <= _tuned.MAX_FULL_FACTOR_WIDTH
    )

    # A solved head is calibrated on rows that training is spared, and a trained one on the errors
    # that training measures.
    spared, trains = np.arange(0), True
    if settings.solves_head:
        spared = set_rows_aside(call, _tuned.SPARED_STRIDE, _tuned.SPARED_ROWS)
        trains = len(network.layers) > 1
    calibrates = may_hold_out and outputs.need_temperature and not settings.solves_head

    # The less the rows tell of the old classes' features, the less those may move.
    rate_factor = 1.0
    if state.solved_head and trains and call.decay and settings.learning_rate == "auto":
        share = measure_coverage(state.solved_head.moments, jacobian.module, jacobian.inputs)
        rate_factor = min(share / _tuned.FULL_COVERAGE, 1.0) ** _tuned.POWER_OF_COVERAGE
    return Plan(
        defaults,
        ridge,
        effort,
        measures=follows_noise or calibrates,
        is_light=is_light,
        n_solver_rows=min(room, wanted) if may_solve else 0,
        spared=spared,
        trains=trains,
        rate_factor=rate_factor,
        needs_precision=has_jumped and settings.learning_rate == "auto",
    )


def adjust_label_shift(state: NetState, call: Call, plan: Plan, has_jumped: bool) -> float:
    """Return the call's ``label_shift`` for the memories, which hold the net harder as it grows."""
    if has_jumped:
        # The old outputs are now near zero, so their Jacobian no longer holds the hidden units.
        return _tuned.SHIFT_OF_JUMP_IN_Y
    if not plan.n_solver_rows or state.class_totals is None or call.is_multilabel:
        return call.label_shift
    # A few rows show some shift by chance, even if there is none.
    shares = state.class_totals / state.class_totals.sum()
    by_chance = np.minimum(np.sqrt(shares * (1 - shares) / (2 * np.pi * len(call.rows))), shares)
    floor = min(float(by_chance.sum()), 0.9)
    return max(call.label_shift - floor, 0) / (1 - floor)


def keep_within_budget(
    memories: Memories, network: Network, call: Call, settings: NetSettings
) -> NetSettings:
    """Return settings under which the memories stay within ``max_memory_bytes``, or raise.

    Automatic rehearsal takes only the room that is left.
    """
    may_grow = call.labels is not None and network.grows_last_layer

    def project(other: NetSettings) -> int:
        kept = memories.with_companions(network, other)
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
    chosen = {name: getattr(settings, name) for name in settings.left_to_auto if name != "loss"}
    remedies = [chosen | each if each.keys() & {"penalty", "head"} else each for each in remedies]
    check_budget(settings, project, subject, remedies)
    return settings
