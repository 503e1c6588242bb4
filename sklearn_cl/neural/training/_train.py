"""Training on one call's rows, by Gauss-Newton steps or an optimizer."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._core.backend import Call
from ..._typing import Array
from .. import _tuned
from .._derivatives import Jacobian
from .._network import Network
from .._settings import NetSettings
from ..memory import Code, ExtraRows, Memories
from ._callbacks import needs_validation_rows, restores_weights, with_own_callbacks
from ._gauss_newton import solve_last_layer, solve_small_call
from ._noise import MAX_MEASURED_ROWS, Ridge, Unseen, WaitingRows, measure_unseen, rows_to_spare
from ._objective import Batches, Penalty
from ._trainer import OptimizerChoice, Trainer, sgd_rate


class Plan(NamedTuple):
    """What the "auto" settings come to in one call."""

    defaults: _tuned.TrainingDefaults
    effort: float
    """The share of the usual steps that ``max_epochs="auto"`` gives this call."""
    measures: bool
    """Whether the net's errors are wanted on rows that it has not been fitted to."""
    is_light: bool
    """Whether the rows are so few, among so many, as to be measured before they are learned."""
    n_held_rows: int
    """The old rows that Gauss-Newton steps have room for, or 0 if the optimizer must be used."""
    spared: Array
    """The positions of rows that are not to be trained on at all."""
    trains: bool
    """False where the only layer to train is one that is solved."""
    rate_factor: float = 1.0
    """The share of Adam's usual rates that ``learning_rate="auto"`` gives this call."""
    needs_precision: bool = False
    """Whether a jump in y has made the units so wide that Adam's errors would swamp a task."""

    @property
    def may_solve(self) -> bool:
        return self.n_held_rows > 0


def train_module(
    network: Network,
    call: Call,
    jacobian: Jacobian,
    memories: Memories,
    settings: NetSettings,
    plan: Plan,
    ridge: Ridge,
    *,
    code: Code,
    margin_scale: float,
) -> tuple[Any, Unseen | None, float]:
    """Move the weights of ``jacobian.module`` to the minimum of the call's objective.

    That is the loss on the call's rows and the memories' extra rows, plus the ridge, plus λ times
    the memories' terms of H. Return skorch's history, the outputs on rows that the net had not
    been fitted to if it was measured on any, and the α that was used.
    """
    # Ask the memories for their parts of the objective.
    context = memories.context(call, settings, network)
    strength = settings.strength(call, memories.penalty)
    anchor = settings.ridge_anchor(call, memories.penalty)
    if call.is_first and ridge.by_noise:
        anchor = _tuned.FIRST_ANCHOR
    terms = memories.terms(context) if strength else []
    extra_rows = memories.extra_rows(context, jacobian, code)
    targets = jacobian.inputs.alongside(code(call.targets))

    # A few rows among many are measured before they are learned, and may need no optimizer.
    unseen = None
    if plan.measures and plan.is_light:
        unseen = measure_unseen(jacobian, targets, np.arange(len(call.rows)))
    alpha = ridge.alpha(unseen)
    if plan.may_solve and terms and not extra_rows:
        held_rows = memories.held_rows(context, jacobian)
        losses = solve_small_call(jacobian, targets, held_rows, terms, strength, alpha, anchor)
        if losses:
            history = [{"epoch": i, "train_loss": loss} for i, loss in enumerate(losses, 1)]
            return history, unseen, alpha

    # The optimizer minimises the mean loss, so the penalty is divided by the rows' weight too.
    total = float(call.weight.sum())
    penalty = Penalty(jacobian.module, terms, strength / total, alpha / total, anchor)
    batches, validation = _split_rows(call, jacobian, targets, extra_rows, settings, plan.spared)
    has_held_out = len(batches) < len(call.rows) - len(plan.spared)
    n_epochs = _count_epochs(settings.max_epochs, batches.n_batches, plan)
    rates, rate_ratio = _choose_rates(network, call, jacobian, penalty, settings, plan)
    optimizer = OptimizerChoice.of(settings.optimizer)
    if optimizer.is_adam and settings.batch_size and batches.n_batches > 1:
        urgency = max(rate_ratio, math.sqrt(strength / _tuned.STIFF_LAM))
        penalty.space_out(settings.batch_size, batches.n_batches, n_epochs, urgency)

    # Without held-out rows to measure on, some rows wait for the last epochs. None may if a
    # callback can go back to weights from before they have joined.
    waiting, must_measure = None, plan.measures and unseen is None
    if must_measure and not has_held_out and not restores_weights(settings.callbacks):
        spare = rows_to_spare(call, _tuned.WAITING_STRIDE, MAX_MEASURED_ROWS)
        waiting = WaitingRows(jacobian, spare, n_epochs, ridge) if len(spare) else None

    trainer = Trainer(
        jacobian.module,
        network,
        call,
        code=code,
        margin_scale=margin_scale,
        # H describes the net under BatchNorm's old statistics, and a batch of one row has none.
        holds_statistics=(
            bool(terms) or memories.penalty.holds_statistics or len(batches) < 2 * batches.n_batches
        ),
        criterion=jacobian.loss,
        max_epochs=n_epochs,
        callbacks=with_own_callbacks(call, settings, settings.early_stopping and has_held_out),
        settings=settings,
        layer_rates=rates,
        memory=memories.penalty,
        penalty=penalty,
    )
    trainer.learn(batches, validation, waiting)

    if plan.needs_precision and terms and not extra_rows and not settings.callbacks:
        solve_last_layer(jacobian, targets, penalty)
    if waiting is not None:
        unseen = waiting.unseen
    elif must_measure and has_held_out and validation is not None:
        unseen = measure_unseen(jacobian, targets, validation.positions)
    return trainer.history, unseen, float(penalty.ridge * total)


def _split_rows(
    call: Call,
    jacobian: Jacobian,
    targets: Tensor,
    extra_rows: list[ExtraRows],
    settings: NetSettings,
    spared: Array,
) -> tuple[Batches, Batches | None]:
    """Return the batches to train on, and those to validate on if any are wanted."""
    rng, positions = call.rng("batches"), np.delete(np.arange(len(call.rows)), spared)
    is_asked_for = needs_validation_rows(settings.callbacks)
    share = settings.validation_fraction if settings.early_stopping or is_asked_for else 0
    # Where a call cannot spare a row, a callback validates on the training rows.
    held_out, n_held_out = positions, int(len(positions) * share)
    if n_held_out:
        held_out, positions = np.split(rng.permutation(positions), [n_held_out])

    def seeded_transform(x: Tensor) -> Tensor:
        assert jacobian.module.random_stream is not None
        assert settings.transform is not None
        with jacobian.module.random_stream.alone(), torch.no_grad():
            return settings.transform(x)

    transform = None if settings.transform is None else seeded_transform
    inputs, size = jacobian.inputs, settings.batch_size
    batches = Batches(inputs, targets, call.weight, positions, size, rng, extra_rows, transform)
    if not n_held_out and not is_asked_for:
        return batches, None
    return batches, replace(batches, positions=held_out, transform=None)


def _count_epochs(setting: int | str, n_batches: int, plan: Plan) -> int:
    """Settle ``max_epochs``. Small tasks need as many steps as large ones, and so more epochs."""
    if not isinstance(setting, str):
        return setting
    usual = min(plan.defaults.steps / n_batches, plan.defaults.max_epochs)
    return max(math.ceil(max(plan.effort, _tuned.MIN_EFFORT) * usual), _tuned.MIN_EPOCHS)


def _choose_rates(
    network: Network,
    call: Call,
    jacobian: Jacobian,
    penalty: Penalty,
    settings: NetSettings,
    plan: Plan,
) -> tuple[list[float], float]:
    """Return each layer's peak learning rate, and the largest ratio of one to Adam's usual one."""
    # Larger batches make fewer steps, with less noise in each, and so take longer ones.
    batch_rows = min(settings.batch_size or math.inf, len(call.rows))
    factor = min(max(batch_rows / _tuned.USUAL_BATCH_ROWS, 1), plan.defaults.max_batch_factor)
    usual = network.adam_rates(plan.defaults.adam_move * factor, settings.solves_head)

    optimizer = OptimizerChoice.of(settings.optimizer)
    rate = optimizer.own_rate if settings.learning_rate == "auto" else settings.learning_rate
    if rate is None and optimizer.is_like_sgd:
        rate = sgd_rate(jacobian, penalty, call.rng("rate"))
    rates = [each * plan.rate_factor if rate is None else float(rate) for each in usual]
    return rates, float(np.divide(rates, usual).max())
