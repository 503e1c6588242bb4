"""Setting up the training of one call from the estimator's parameters."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from skorch.callbacks import EarlyStopping, EpochScoring

from ..._base import Call
from ..._utils.typing import Array, Table
from .._settings import NetSettings
from .._tuned import MIN_EPOCHS, TrainingDefaults
from ..derivatives import Jacobian
from ..memory import ExtraRows, Term
from ..networks import Network
from ._batches import Batches
from ._callbacks import EpochBar, monitored, needs_validation_rows
from ._for_callbacks import Subject
from ._optimizers import OptimizerChoice, adam_move, sgd_rate
from ._penalty_gradient import Penalty
from ._trainer import Trainer

_MEASURING_ROWS = 4096


class Objective(NamedTuple):
    """The loss on the call's rows and the extra ones, plus the ridge and λ times the terms."""

    code: Callable[[Array], Array]
    """From targets as a ``Call`` has them to those of the loss."""
    extra_rows: Sequence[ExtraRows]
    terms: list[Term]
    strength: float
    ridge_anchor: float


def train(
    subject: Subject,
    jacobian: Jacobian,
    objective: Objective,
    settings: NetSettings,
    defaults: TrainingDefaults,
) -> Any:
    """Move the module's weights to the objective's minimum, and return skorch's history."""
    flat, network, call, _ = subject
    total, optimizer = float(call.weight.sum()), OptimizerChoice.of(settings.optimizer)
    strength, ridge = objective.strength / total, settings.alpha / total
    penalty = Penalty(flat, objective.terms, strength, ridge, objective.ridge_anchor)
    batches, held_out = _split(call, jacobian, objective, settings)
    n_epochs = _epochs(settings.max_epochs, batches.n_batches, defaults)
    if optimizer.is_adam and settings.batch_size and batches.n_batches > 1:
        penalty.space_out(settings.batch_size, batches.n_batches, n_epochs)

    rate = optimizer.own_rate if settings.learning_rate == "auto" else settings.learning_rate
    if rate is None and optimizer.is_like_sgd:
        rate = sgd_rate(jacobian, penalty, call.rng("rate"))
    if rate is None:
        batch_rows = min(settings.batch_size or math.inf, len(call.rows))
        rates = network.adam_rates(adam_move(batch_rows, defaults))
    else:
        rates = [float(rate)] * len(flat.layers)

    is_linear = settings.learning_rate_schedule == "linear"
    stops_early = settings.early_stopping and held_out is not None and len(batches) < len(call.rows)
    trainer = Trainer(
        subject,
        criterion=jacobian.loss,
        max_epochs=n_epochs,
        callbacks=_callbacks(call, settings, stops_early),
        # The penalty describes the net under the old statistics, and one row has none.
        holds_statistics=bool(objective.terms) or len(batches) < 2 * batches.n_batches,
        penalty=penalty,
        choice=optimizer,
        layer_rates=rates,
        schedule_steps=n_epochs * batches.n_batches if is_linear else None,
        held_out=held_out,
        records_batches=bool(settings.callbacks),
        read_rows=partial(_other_rows, call, network, jacobian, objective),
    )
    return trainer.learn(batches).history


def _epochs(setting: int | str, n_batches: int, defaults: TrainingDefaults) -> int:
    """Small tasks need as many steps as large ones, and so more passes."""
    if not isinstance(setting, str):
        return setting
    return min(max(math.ceil(defaults.steps / n_batches), MIN_EPOCHS), defaults.max_epochs)


def _split(
    call: Call, jacobian: Jacobian, objective: Objective, settings: NetSettings
) -> tuple[Batches, Batches | None]:
    """Return the rows to train on, and those to validate on."""
    rng, n_rows, inputs = call.rng("batches"), len(call.rows), jacobian.inputs
    batches = partial(
        Batches,
        inputs,
        inputs.alongside(objective.code(call.targets)),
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
