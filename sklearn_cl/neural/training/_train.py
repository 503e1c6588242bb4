"""Training on one call's rows, by Gauss-Newton steps or an optimizer.

Three kinds of rows may be kept from training, so that the net can be measured on them:

- *Spared* rows are never trained on. A solved head is calibrated on them.
- *Held-out* rows are never trained on either. They validate, for early stopping or a callback.
- *Waiting* rows join for the last epochs. Until then their errors show how noisy y is.
"""

import math
from contextlib import nullcontext, suppress
from dataclasses import replace
from inspect import Parameter, signature
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from skorch.callbacks import EpochTimer
from torch import Tensor, optim
from tqdm.auto import tqdm

from ..._core.backend import Call
from ..._typing import Array
from .. import _tuned
from .._derivatives import Jacobian
from .._losses import SquaredError
from .._network import Network
from .._settings import ADAM, NetSettings
from ..memory import Code, ExtraRows, Memories, NetMemory, Step, WeightedRows
from ._callbacks import (
    CallbackNet,
    StopTraining,
    needs_validation_rows,
    restores_weights,
    with_own_callbacks,
)
from ._gauss_newton import solve_last_layer, solve_small_call
from ._noise import MAX_MEASURED_ROWS, Ridge, Unseen, WaitingRows, measure_unseen, set_rows_aside
from ._objective import Batch, Batches, QuadraticPenalty

# These move every weight by about their rate, whatever the size of its gradient.
_LIKE_ADAM = (*ADAM, optim.Adamax, optim.NAdam, optim.RAdam, optim.RMSprop)
_LIKE_SGD = (optim.SGD, optim.ASGD)
# A small sketch is enough for the largest curvature, which it overestimates.
_SKETCH_ROWS = 16

_DIVERGED = (
    "Training diverged: the loss or the weights grew without bound, or became NaN. Lower "
    "learning_rate or lam, scale X and y, and check that the module and any transform give finite "
    "values. The estimator is as it was before this call."
)
# A loss this many times that of the first batch and of the largest target has diverged.
_DIVERGENCE_FACTOR = 1e8


class Plan(NamedTuple):
    """What the "auto" settings come to in one call. ``plan_training`` works it out."""

    defaults: _tuned.TrainingDefaults
    ridge: Ridge
    effort: float
    """The share of the usual steps that ``max_epochs="auto"`` gives this call."""
    measures: bool
    """Whether the net's errors are wanted on rows that it has not been fitted to."""
    is_light: bool
    """Whether the rows are so few, among so many, as to be measured before they are learned."""
    n_solver_rows: int
    """The drawn old rows that Gauss-Newton steps have room for, or 0 if the optimizer must run."""
    spared: Array
    """The positions, among the call's rows, of those that are not to be trained on at all."""
    trains: bool
    """False where the only layer to train is one that is solved."""
    rate_factor: float
    """The share of Adam's usual rates that ``learning_rate="auto"`` gives this call."""
    needs_precision: bool
    """Whether a jump in y has made its units so wide that Adam's errors would swamp a task."""


def train_module(
    network: Network,
    call: Call,
    jacobian: Jacobian,
    memories: Memories,
    settings: NetSettings,
    plan: Plan,
    code: Code,
    margin_scale: float,
) -> tuple[Any, Unseen | None, float]:
    """Move the weights of ``jacobian.module`` to the minimum of the call's objective.

    That is the loss on the call's rows and the memories' extra rows, plus the ridge, plus λ times
    the memories' terms of H. Return skorch's history, the outputs on rows that the net had not
    been fitted to if it was measured on any, and the α that was used.
    """
    # Ask the memories for their parts of the objective.
    context, ridge = memories.context(call, settings, network), plan.ridge
    strength = settings.strength(call, memories.penalty)
    anchor = settings.ridge_anchor(call, memories.penalty)
    if call.is_first and ridge.by_noise:
        anchor = _tuned.FIRST_ANCHOR
    terms = memories.terms(context) if strength else []
    extra_rows = memories.extra_rows(context, jacobian, code)
    targets = jacobian.inputs.as_tensor(code(call.targets))

    # A few rows among many are measured before they are learned, and may need no optimizer.
    unseen = None
    if plan.measures and plan.is_light:
        unseen = measure_unseen(jacobian, targets, np.arange(len(call.rows)))
    alpha = ridge.alpha(unseen)
    if plan.n_solver_rows and terms and not extra_rows:
        solver_rows = memories.solver_rows(context, jacobian)
        losses = solve_small_call(jacobian, targets, solver_rows, terms, strength, alpha, anchor)
        if losses:
            history = [{"epoch": i, "train_loss": loss} for i, loss in enumerate(losses, 1)]
            return history, unseen, alpha

    # The optimizer minimises the mean loss, so the penalty is divided by the rows' weight too.
    total = float(call.weight.sum())
    penalty = QuadraticPenalty(jacobian.module, terms, strength / total, alpha / total, anchor)
    batches, validation = _split_rows(call, jacobian, targets, extra_rows, settings, plan.spared)
    has_held_out = len(batches) < len(call.rows) - len(plan.spared)

    # Settle the epochs and the rates. Small tasks need as many steps as large ones.
    n_epochs = settings.max_epochs
    if isinstance(n_epochs, str):
        usual = min(plan.defaults.steps / batches.n_batches, plan.defaults.max_epochs)
        n_epochs = max(math.ceil(max(plan.effort, _tuned.MIN_EFFORT) * usual), _tuned.MIN_EPOCHS)
    rates, rate_ratio = _choose_rates(network, call, jacobian, penalty, settings, plan)
    if settings.uses_optimizer(*ADAM) and settings.batch_size and batches.n_batches > 1:
        urgency = max(rate_ratio, math.sqrt(strength / _tuned.STIFF_LAM))
        penalty.space_out(settings.batch_size, batches.n_batches, n_epochs, urgency)

    # Without held-out rows to measure on, some rows wait for the last epochs. None may if a
    # callback can go back to weights from before they have joined.
    waiting, must_measure = None, plan.measures and unseen is None
    if must_measure and not has_held_out and not restores_weights(settings.callbacks):
        positions = set_rows_aside(call, _tuned.WAITING_STRIDE, MAX_MEASURED_ROWS)
        waiting = WaitingRows(jacobian, positions, n_epochs, ridge) if len(positions) else None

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


def _choose_rates(
    network: Network,
    call: Call,
    jacobian: Jacobian,
    penalty: QuadraticPenalty,
    settings: NetSettings,
    plan: Plan,
) -> tuple[list[float], float]:
    """Return each layer's peak learning rate, and the largest ratio of one to Adam's usual one."""
    # Larger batches make fewer steps, with less noise in each, and so take longer ones.
    batch_rows = min(settings.batch_size or math.inf, len(call.rows))
    factor = min(max(batch_rows / _tuned.USUAL_BATCH_ROWS, 1), plan.defaults.max_batch_factor)
    usual = network.adam_rates(plan.defaults.adam_move * factor, settings.solves_head)

    # Under "auto", an optimizer keeps its own rate if the user has bound one, or no rule suits it.
    make = settings.make_optimizer
    rate = None if settings.learning_rate == "auto" else settings.learning_rate
    has_rule = settings.uses_optimizer(*_LIKE_ADAM, *_LIKE_SGD)
    if rate is None and ("lr" in getattr(make, "keywords", ()) or not has_rule):
        parameter = signature(make).parameters.get("lr")
        if parameter is not None and parameter.default is not Parameter.empty:
            rate = parameter.default

    # SGD gets 1 / (largest curvature), and is stable up to twice that. The log loss may be flat
    # now and steep later, but never steeper than the squared error.
    if rate is None and settings.uses_optimizer(*_LIKE_SGD):
        squared = replace(jacobian, loss=SquaredError())
        rows = squared.sketch(_SKETCH_ROWS, "count", call.rng("rate"))
        of_loss = np.linalg.norm(rows @ rows.T, 2) / jacobian.weight.sum()
        rate = 1 / (float(of_loss) + penalty.largest_curvature() or 1.0)
    rates = [each * plan.rate_factor if rate is None else float(rate) for each in usual]
    return rates, float(np.divide(rates, usual).max())


class Trainer(CallbackNet):
    """The loop over one call's batches, which minimises their mean loss plus ``penalty``.

    ``penalty`` is the ridge and the terms of H. ``memory`` is the one that the estimator's
    parameter ``penalty`` names. It works out the loss's gradient, to which "lwf" adds its
    distillation, and which "si" watches.
    """

    def __init__(
        self,
        *args: Any,
        settings: NetSettings,
        layer_rates: list[float],
        memory: NetMemory,
        penalty: QuadraticPenalty,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.settings, self.layer_rates = settings, layer_rates
        self.memory, self.penalty = memory, penalty

    def learn(
        self, batches: Batches, validation: Batches | None, waiting: WaitingRows | None
    ) -> None:
        """Train as skorch's ``fit`` would, except that ``fit`` hides Ctrl-C."""
        self.initialize()
        # Only now, or skorch would move the module, which repacks an RNN's weights elsewhere.
        self.device = self.flat.weights.device
        self.flat.is_watched = bool(self.settings.callbacks)
        self.n_steps_, self.n_planned_steps_ = 0, self.max_epochs * batches.n_batches
        self.best_losses_ = {"train": math.inf, "valid": math.inf}
        self.loss_scale_ = 1 + batches.targets.square().max()
        if waiting is not None:
            batches.set_weights(waiting.positions)

        datasets = {"dataset_train": batches, "dataset_valid": validation}
        self.notify("on_train_begin", X=batches, y=None)
        bar = None  # even a disabled one would start a thread
        if self.settings.verbose:
            bar = tqdm(desc=f"task {self.call.task}", total=self.max_epochs, unit="epoch")
        with bar or nullcontext(), suppress(StopTraining):
            for epoch in range(1, self.max_epochs + 1):
                self.notify("on_epoch_begin", **datasets)
                loss = self._run_epoch(batches, training=True)
                if bar is not None:
                    bar.set_postfix(loss=loss, refresh=False)
                    bar.update()
                if waiting is not None:
                    waiting.after_epoch(epoch, batches, self.penalty)
                if validation is not None:
                    self._run_epoch(validation, training=False)
                self.notify("on_epoch_end", **datasets)
        self.notify("on_train_end", X=batches, y=None)

        # If a callback has ended training early, the rows that waited must still be learned.
        if waiting is not None and (n_owed := waiting.epochs_owed(epoch)):
            self.callbacks_: list[Any] = []
            batches.set_weights()
            for _ in range(n_owed):
                self.notify("on_epoch_begin", **datasets)
                self._run_epoch(batches, training=True)

        self.flat.set_mode(training=False)
        self.flat.is_watched = False
        for parameter in self.flat.trained:
            parameter.requires_grad_()  # what a callback froze has a curvature all the same
        if not self.flat.weights.square().sum().isfinite():
            raise ValueError(_DIVERGED)

    def _run_epoch(self, batches: Batches, training: bool) -> float:
        """Train or validate on each batch. Record the mean loss in the history, and return it."""
        # Setting the mode walks all submodules, which is slow beside an epoch of one small batch.
        if self.settings.callbacks or not (training and self.module_.training):
            self.set_mode(training)
        prefix = "train" if training else "valid"
        run_batch = self.train_step if training else self.validation_step
        # The losses are summed on the device. Reading each back, as callbacks need, stalls a GPU.
        total = self.flat.weights.new_zeros(())
        for batch in batches:
            if not self.settings.callbacks:
                total += run_batch(batch)["loss"]
                continue
            self.notify("on_batch_begin", batch=batch, training=training)
            step = run_batch(batch)
            total += step["loss"]
            self.history.record_batch(f"{prefix}_loss", step["loss"].item())
            self.history.record_batch(f"{prefix}_batch_size", len(batch.weight))
            self.notify("on_batch_end", batch=batch, training=training, **step)

        loss = float(total) / batches.n_batches
        if not math.isfinite(loss) or loss > _DIVERGENCE_FACTOR * float(self.loss_scale_):
            raise ValueError(_DIVERGED)
        if not training:
            loss += float(self.penalty.value())
        self.history.record(f"{prefix}_batch_count", batches.n_batches)
        self.history.record(f"{prefix}_loss", loss)
        self.history.record(f"{prefix}_loss_best", loss < self.best_losses_[prefix])
        self.best_losses_[prefix] = min(loss, self.best_losses_[prefix])
        return loss

    def train_step(self, batch: Batch, **_: Any) -> dict[str, Tensor]:
        """Take one step of the optimizer."""
        self.n_steps_ += 1
        step = self._fill_gradient(batch)
        if self.n_steps_ == 1:
            self.loss_scale_ += step.loss.abs()

        def objective() -> Any:  # L-BFGS works it out anew at several places
            again = self._fill_gradient(batch)
            return again.loss + again.distillation + self.penalty.value()

        # Between steps the optimizer shows its peak rates, so that a callback may set those.
        groups = self.optimizer_.param_groups
        peaks = [group["lr"] for group in groups]
        if self.settings.learning_rate_schedule == "linear":
            rising = self.n_steps_ / (_tuned.WARM_UP_SHARE * self.n_planned_steps_)
            falling = (1 - (self.n_steps_ - 1) / self.n_planned_steps_) / (1 - _tuned.WARM_UP_SHARE)
            for group, peak in zip(groups, peaks, strict=True):
                group["lr"] = peak * max(min(rising, falling, 1.0), 0.0)
        self.optimizer_.step(objective if self.settings.needs_fixed_objective else None)
        for group, peak in zip(groups, peaks, strict=True):
            group["lr"] = peak
        return {"loss": step.loss, "y_pred": step.outputs}

    def _fill_gradient(self, batch: Batch) -> Step:
        """Set the module's gradient to that of the batch's loss plus the penalty."""
        step = self.memory.gradient(self.flat, self.criterion_, WeightedRows(*batch, batch.weight))
        self.penalty.add_gradient(self.n_steps_)
        if self.settings.callbacks:
            self.flat.attach_gradients()  # a callback may have frozen or freed a parameter
            parameters = list(self.module_.named_parameters())
            self.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)
        return step

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [("epoch_timer", EpochTimer())] if self.settings.callbacks else []

    def initialize_optimizer(self, *_: Any, **__: Any) -> Self:
        """Make the optimizer, with a group of parameters for each distinct rate."""
        module, make = self.flat, self.settings.make_optimizer
        pairs = zip(module.layers, self.layer_rates, strict=True)
        rates = [rate for layer, rate in pairs for _ in layer.parameter_names]
        by_rate: dict[float, list[Tensor]] = {}
        for parameter, rate in zip(module.trained, rates, strict=True):
            by_rate.setdefault(rate, []).append(parameter)
        groups = [{"params": parameters, "lr": rate} for rate, parameters in by_rate.items()]
        has_kernel = module.weights.device.type in {"cpu", "cuda"}
        can_fuse = has_kernel and make in (*ADAM, optim.SGD)
        self.optimizer_ = make(groups, **{"fused": True} if can_fuse else {})
        if not isinstance(self.optimizer_, optim.Optimizer):
            raise TypeError(
                "optimizer must be 'adam', 'sgd' or a class of torch.optim, but it made a "
                f"{type(self.optimizer_).__name__}."
            )
        return self
