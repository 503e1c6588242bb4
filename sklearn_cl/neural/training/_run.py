"""Training on one call's rows, by Gauss-Newton steps or an optimizer."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.callbacks import EarlyStopping, EpochScoring
from torch import Tensor

from ..._core.backend import Call
from ..._core.rows import turns_within
from ..._typing import Array, Table
from .. import _tuned
from .._derivatives import Jacobian
from .._devices import to_numpy, to_tensor
from .._network import Network
from .._settings import NetSettings
from .._tuned import TrainingDefaults
from ..memory import ExtraRows, GradientRule, Rows, Term
from ._callbacks import EpochBar, Subject, monitored, needs_validation_rows
from ._gauss_newton import Prior, descend
from ._objective import Batches, Penalty
from ._trainer import OptimizerChoice, Trainer, adam_move, sgd_rate

# ``alpha="auto"``: rows that wait for the last epochs, and meanwhile show how noisy y is.

_MAX_ROWS = 1024
_MAX_MEASUREMENTS = 24
_COPIES_IN_A_PASS = 8


class Unseen(NamedTuple):
    """The net's outputs on some of the call's rows, before it was fitted to them."""

    positions: Array
    outputs: Array
    noise: float
    """Twice the mean loss of an output, which under the squared error is its mean square."""


def measured(jacobian: Jacobian, targets: Tensor, positions: Array) -> Unseen:
    """``targets`` are of all the call's rows. The module must be in eval mode."""
    positions, module = positions[:_MAX_ROWS], jacobian.module  # rows come in random order
    blocks = jacobian.inputs.subset(positions).blocks(_COPIES_IN_A_PASS * module.widest)
    cast, module.autocast = module.autocast, nullcontext  # as in predict
    with torch.no_grad():
        outputs = torch.cat([module.infer(x) for _, x in blocks])
    module.autocast = cast
    losses = to_numpy(jacobian.loss(outputs, targets[to_tensor(positions, targets.device)]))
    noise = 2 * np.average(losses, weights=jacobian.weight[positions]) / outputs.shape[1]
    return Unseen(positions, to_numpy(outputs).astype(np.float64), float(noise))


def rows_to_spare(call: Call, least_stride: int, about_most: int) -> Array:
    """Take every so-manieth row of each class, and so none of a small one."""
    classes = call.targets if call.targets.ndim == 1 else np.zeros(len(call.rows), np.intp)
    stride = max(least_stride, len(classes) // about_most)
    spare = np.flatnonzero(turns_within(classes) % stride == stride - 1)
    return spare if len(spare) >= _tuned.MIN_WAITING_ROWS else spare[:0]


class Ridge(NamedTuple):
    """α for a noise that is pooled over the stream."""

    by_noise: tuple[float, float] | None
    """A factor and a power, or None where α is fixed."""
    fixed: float
    old_noise: float | None
    new_share: float

    def noise(self, unseen: Unseen | None) -> float | None:
        if unseen is None or not math.isfinite(unseen.noise):
            return self.old_noise
        new = min(unseen.noise, _tuned.MAX_NOISE)
        return new if self.old_noise is None else self._pooled(new, self.old_noise)

    def alpha(self, unseen: Unseen | None) -> float:
        noise = self.noise(unseen)
        if self.by_noise is None or noise is None:
            return self.fixed
        return float(self.by_noise[0] * noise ** self.by_noise[1])

    def _pooled(self, new: float, old: float) -> float:
        return self.new_share * new + (1 - self.new_share) * old


@dataclass(eq=False)
class Waiting:
    """Gives some rows no weight in the first epochs, and measures the net on them."""

    jacobian: Jacobian
    batches: Batches
    positions: Array
    n_epochs: int
    ridge: Ridge
    penalty: Penalty
    unseen: Unseen | None = None
    """The latest outputs, with the least noise so far: any more comes from overfitting."""

    def __post_init__(self) -> None:
        self._last = int(_tuned.WAITING_SHARE_OF_EPOCHS * self.n_epochs)
        self._stride = -(-self._last // _MAX_MEASUREMENTS)
        if self._last:
            self.batches.withhold(self.positions)

    def after_epoch(self, epoch: int) -> None:
        if epoch > self._last or (self._last - epoch) % self._stride:
            return
        self.jacobian.module.set_mode(training=False)
        now = measured(self.jacobian, self.batches.targets, self.positions)
        self.unseen = now._replace(noise=min(now.noise, (self.unseen or now).noise))
        if epoch == self._last:
            self.batches.withhold(self.positions[:0])
        if epoch >= _tuned.UNRIDGED_SHARE_OF_EPOCHS * self.n_epochs:
            self.penalty.ridge = self.ridge.alpha(self.unseen) / self.jacobian.weight.sum()


# Setting up the training of one call from the estimator's parameters.

_MEASURING_ROWS = 4096


class Objective(NamedTuple):
    """The loss on the call's rows and the extra ones, plus the ridge and λ times the terms."""

    code: Callable[[Array], Array]
    """From targets as a ``Call`` has them to those of the loss."""
    gradient: GradientRule
    holds_statistics: bool
    """Whether BatchNorm is to keep its running statistics."""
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
    batches, held_out = _split(subject, jacobian, targets, objective, settings, plan.spared)
    defaults, effort = plan.defaults, max(plan.effort, _tuned.MIN_EFFORT)
    strength, ridge = objective.strength / total, objective.ridge.alpha(unseen) / total
    penalty = Penalty(flat, objective.terms, strength, ridge, objective.ridge_anchor)
    n_epochs = _epochs(settings.max_epochs, batches.n_batches, defaults, effort)
    has_held_out = held_out is not None and len(batches) < len(call.rows) - len(plan.spared)
    waiting, is_unmeasured = None, plan.measures and unseen is None
    if is_unmeasured and not has_held_out:
        spare = rows_to_spare(call, _tuned.WAITING_STRIDE, _MAX_ROWS)
        if len(spare):
            waiting = Waiting(jacobian, batches, spare, n_epochs, objective.ridge, penalty)

    rate = optimizer.own_rate if settings.learning_rate == "auto" else settings.learning_rate
    if rate is None and optimizer.is_like_sgd:
        rate = sgd_rate(jacobian, penalty, call.rng("rate"))
    batch_rows = min(settings.batch_size or math.inf, len(call.rows))
    usual_rates = network.adam_rates(adam_move(batch_rows, defaults), settings.solves_head)
    rates = [each * plan.rate_factor if rate is None else float(rate) for each in usual_rates]
    if optimizer.is_adam and settings.batch_size and batches.n_batches > 1:
        rate_ratio = float(np.divide(rates, usual_rates).max())
        stiffness = math.sqrt(objective.strength / _tuned.STIFF_LAM)
        penalty.space_out(
            settings.batch_size, batches.n_batches, n_epochs, max(rate_ratio, stiffness)
        )

    is_linear = settings.learning_rate_schedule == "linear"
    trainer = Trainer(
        subject,
        criterion=jacobian.loss,
        max_epochs=n_epochs,
        callbacks=_callbacks(call, settings, settings.early_stopping and has_held_out),
        # A batch of one row has no statistics of its own.
        holds_statistics=objective.holds_statistics or len(batches) < 2 * batches.n_batches,
        gradient=objective.gradient,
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
    if (
        plan.needs_precision
        and objective.terms
        and not (objective.extra_rows or settings.callbacks)
    ):
        _solve_last_layer(jacobian, targets, penalty)
    if is_unmeasured and held_out is not None and has_held_out:
        unseen = measured(jacobian, batches.targets, held_out.positions)
    return Outcome(history, waiting.unseen if waiting else unseen, float(penalty.ridge * total))


def _solve_last_layer(jacobian: Jacobian, targets: Tensor, penalty: Penalty) -> None:
    """Take Newton's step in the last layer, in which the squared error is exactly quadratic."""
    module, last = jacobian.module, jacobian.module.layers[-1]
    if last.size > _tuned.MAX_EQUATIONS:
        return
    gradient, hessian = (to_numpy(each).astype(np.float64) for each in penalty.in_last_layer())
    moments, shares = np.zeros((last.shape[1],) * 2), jacobian.weight / jacobian.weight.sum()
    for rows, x in jacobian.inputs.blocks(module.values_per_inference):
        with torch.no_grad():
            outputs, features = module.with_features(x)
        inputs = np.c_[to_numpy(features), np.ones((len(x), int(last.has_bias)))]
        weighted = inputs * shares[rows, None]
        moments += weighted.T @ inputs
        gradient += (to_numpy(outputs - targets[rows]).T @ weighted).ravel()
    hessian += np.kron(np.eye(last.n_outputs), moments)
    # Flatter directions than this are lost in the rounding of the penalty.
    hessian += np.diag(hessian.diagonal() * 1e-6 + 1e-12)
    theta = module.to_theta(module.weights)
    theta[-last.size :] -= jacobian.inputs.alongside(np.linalg.solve(hessian, gradient))
    module.assign(theta)


def _epochs(setting: int | str, n_batches: int, defaults: TrainingDefaults, effort: float) -> int:
    """Small tasks need as many steps as large ones, and so more passes."""
    if not isinstance(setting, str):
        return setting
    usual = min(defaults.steps / n_batches, defaults.max_epochs)
    return max(math.ceil(effort * usual), _tuned.MIN_EPOCHS)


def _split(
    subject: Subject,
    jacobian: Jacobian,
    targets: Tensor,
    objective: Objective,
    settings: NetSettings,
    spared: Array,
) -> tuple[Batches, Batches | None]:
    """Return the rows to train on, and those to validate on."""
    call, stream = subject.call, subject.flat.random_stream
    rng, positions = call.rng("batches"), np.delete(np.arange(len(call.rows)), spared)
    batches = partial(
        Batches,
        jacobian.inputs,
        targets,
        call.weight,
        batch_size=settings.batch_size,
        rng=rng,
        extra_rows=objective.extra_rows,
    )

    def seeded_transform(x: Tensor) -> Tensor:
        assert stream is not None
        assert settings.transform is not None
        with stream.alone(), torch.no_grad():
            return settings.transform(x)

    training = partial(batches, transform=None if settings.transform is None else seeded_transform)
    is_asked = needs_validation_rows(settings.callbacks)
    share = settings.validation_fraction if settings.early_stopping or is_asked else 0
    if not (n_held_out := int(len(positions) * share)):
        # Where a call cannot spare a row, a callback gets the training rows.
        return training(positions), batches(positions) if is_asked else None
    held_out, kept = np.split(rng.permutation(positions), [n_held_out])
    return training(kept), batches(held_out)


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
