"""Setting up the training of one call from the estimator's parameters."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.callbacks import EarlyStopping, EpochScoring
from torch import Tensor

from ..._base import Call
from ..._utils.typing import Array, Table
from .. import _tuned
from .._settings import NetSettings
from .._tuned import TrainingDefaults
from ..derivatives import Jacobian
from ..memory import ExtraRows, Rows, Term
from ..networks import Network
from ._batches import Batches
from ._callbacks import EpochBar, monitored, needs_validation_rows
from ._for_callbacks import Subject
from ._gauss_newton import Prior, descend
from ._held_out import Ridge, Unseen, Waiting, measured, rows_to_spare
from ._optimizers import OptimizerChoice, adam_move, sgd_rate
from ._penalty_gradient import Penalty
from ._trainer import Trainer

_MEASURING_ROWS = 4096


class Objective(NamedTuple):
    """The loss on the call's rows and the extra ones, plus the ridge and λ times the terms."""

    code: Callable[[Array], Array]
    """From targets as a ``Call`` has them to those of the loss."""
    extra_rows: Sequence[ExtraRows]
    held_rows: Sequence[Rows]
    """They take the extra rows' place in a call that is solved."""
    terms: list[Term]
    strength: float
    ridge: Ridge
    ridge_anchor: float


class Plan(NamedTuple):
    defaults: TrainingDefaults
    effort: float
    """The share of the usual steps that ``max_epochs="auto"`` gives this call."""
    measures: bool
    """Whether the net's errors are wanted on rows that it has not been fitted to."""
    is_light: bool
    """Whether the rows are so few, among so many, as to be measured before they are learned."""
    n_held_rows: int
    """The old rows that Gauss-Newton steps have room for, or 0 if the optimizer must be used."""

    @property
    def may_solve(self) -> bool:
        return self.n_held_rows > 0


class Outcome(NamedTuple):
    history: Any
    """skorch's."""
    unseen: Unseen | None
    alpha: float


def train(
    subject: Subject, jacobian: Jacobian, objective: Objective, settings: NetSettings, plan: Plan
) -> Outcome:
    """Move the module's weights to the objective's minimum."""
    call, unseen = subject.call, None
    targets = jacobian.inputs.alongside(objective.code(call.targets))
    if plan.measures and plan.is_light:
        unseen = measured(jacobian, targets, np.arange(len(call.rows)))
    if plan.may_solve and objective.terms and not objective.extra_rows:
        alpha = objective.ridge.alpha(unseen)
        if losses := _solved(jacobian, targets, objective, alpha):
            history = [{"epoch": i, "train_loss": loss} for i, loss in enumerate(losses, 1)]
            return Outcome(history, unseen, alpha)
    return _optimised(subject, jacobian, targets, objective, settings, plan, unseen)


def _solved(jacobian: Jacobian, targets: Tensor, objective: Objective, alpha: float) -> list[float]:
    """Return the loss after each step. If there was none, the weights are as they were."""
    module, start = jacobian.module, jacobian.module.weights.clone()
    with suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
        prior = Prior.of(module, objective.terms, objective.strength, alpha, objective.ridge_anchor)
        if prior and (losses := descend(jacobian, targets, objective.held_rows, prior)):
            return losses
    module.weights.copy_(start)
    return []


def _optimised(
    subject: Subject,
    jacobian: Jacobian,
    targets: Tensor,
    objective: Objective,
    settings: NetSettings,
    plan: Plan,
    unseen: Unseen | None,
) -> Outcome:
    flat, network, call, _ = subject
    total, optimizer = float(call.weight.sum()), OptimizerChoice.of(settings.optimizer)
    batches, held_out = _split(call, jacobian, targets, objective, settings)
    defaults, effort = plan.defaults, max(plan.effort, _tuned.MIN_EFFORT)
    strength, ridge = objective.strength / total, objective.ridge.alpha(unseen) / total
    penalty = Penalty(flat, objective.terms, strength, ridge, objective.ridge_anchor)
    n_epochs = _epochs(settings.max_epochs, batches.n_batches, defaults, effort)
    has_held_out = held_out is not None and len(batches) < len(call.rows)
    waiting, is_unmeasured = None, plan.measures and unseen is None
    if is_unmeasured and not has_held_out and len(spare := rows_to_spare(call)):
        waiting = Waiting(jacobian, batches, spare, n_epochs, objective.ridge, penalty)

    rate = optimizer.own_rate if settings.learning_rate == "auto" else settings.learning_rate
    if rate is None and optimizer.is_like_sgd:
        rate = sgd_rate(jacobian, penalty, call.rng("rate"))
    batch_rows = min(settings.batch_size or math.inf, len(call.rows))
    usual_rates = network.adam_rates(adam_move(batch_rows, defaults))
    rates = usual_rates if rate is None else [float(rate)] * len(flat.layers)
    if optimizer.is_adam and settings.batch_size and batches.n_batches > 1:
        haste = float(np.divide(rates, usual_rates).max())
        stiffness = math.sqrt(objective.strength / _tuned.STIFF_LAM)
        penalty.space_out(settings.batch_size, batches.n_batches, n_epochs, max(haste, stiffness))

    is_linear = settings.learning_rate_schedule == "linear"
    trainer = Trainer(
        subject,
        criterion=jacobian.loss,
        max_epochs=n_epochs,
        callbacks=_callbacks(call, settings, settings.early_stopping and has_held_out),
        # The penalty describes the net under the old statistics, and one row has none.
        holds_statistics=bool(objective.terms) or len(batches) < 2 * batches.n_batches,
        penalty=penalty,
        choice=optimizer,
        needs_closure=settings.needs_fixed_objective,
        layer_rates=rates,
        schedule_steps=n_epochs * batches.n_batches if is_linear else None,
        held_out=held_out,
        after_epoch=waiting.after_epoch if waiting else None,
        records_batches=bool(settings.callbacks),
        read_rows=partial(_other_rows, call, network, jacobian, objective),
    )
    history = trainer.learn(batches).history
    if is_unmeasured and held_out is not None and has_held_out:
        unseen = measured(jacobian, batches.targets, held_out.positions)
    return Outcome(history, waiting.unseen if waiting else unseen, float(penalty.ridge * total))


def _epochs(setting: int | str, n_batches: int, defaults: TrainingDefaults, effort: float) -> int:
    """Small tasks need as many steps as large ones, and so more passes."""
    if not isinstance(setting, str):
        return setting
    usual = min(defaults.steps / n_batches, defaults.max_epochs)
    return max(math.ceil(effort * usual), _tuned.MIN_EPOCHS)


def _split(
    call: Call, jacobian: Jacobian, targets: Tensor, objective: Objective, settings: NetSettings
) -> tuple[Batches, Batches | None]:
    """Return the rows to train on, and those to validate on."""
    rng, n_rows, inputs = call.rng("batches"), len(call.rows), jacobian.inputs
    batches = partial(
        Batches,
        inputs,
        targets,
        call.weight,
        batch_size=settings.batch_size,
        rng=rng,
        extra_rows=objective.extra_rows,
    )
    is_asked = needs_validation_rows(settings.callbacks)
    n_held_out = int(n_rows * settings.validation_fraction) * (settings.early_stopping or is_asked)
    if not n_held_out:  # where a call cannot spare a row, a callback gets the training rows
        return batches(np.arange(n_rows)), batches(np.arange(n_rows)) if is_asked else None
    held_out, kept = np.split(rng.permutation(n_rows), [n_held_out])
    return batches(kept), batches(held_out)


def _callbacks(call: Call, settings: NetSettings, stops_early: bool) -> list[Any]:
    callbacks = list(settings.callbacks or ())
    if call.labels is not None and "valid_acc" in monitored(callbacks):  # as skorch's classifier
        accuracy = EpochScoring("accuracy", lower_is_better=False, name="valid_acc")
        callbacks.insert(0, ("default_valid_acc", accuracy))
    if settings.verbose:
        callbacks.append(("progress", EpochBar(f"task {call.task}")))
    if stops_early:
        stopper = EarlyStopping(patience=settings.n_iter_no_change, load_best=True)
        callbacks.append(("early_stopping", stopper))
    return callbacks


def _other_rows(
    call: Call, network: Network, jacobian: Jacobian, objective: Objective, X: Table, y: Any
) -> Batches | None:
    """Prepare rows on which a callback wants the loss, unless their classes are unknown."""
    targets = call.read_targets(y)
    if targets is None:
        return None
    rows = np.arange(len(targets))
    inputs = network.read(call.read_rows(X), rows, jacobian.inputs.device)
    coded = inputs.alongside(objective.code(targets))
    return Batches(inputs, coded, np.ones(len(rows)), rows, _MEASURING_ROWS, call.rng("other"))
