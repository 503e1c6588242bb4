"""The skorch net that trains on one call's rows, with its optimiser and learning rate."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter, signature
from typing import Any, Self

import numpy as np
import torch
from skorch.callbacks import EpochTimer
from torch import Tensor, optim
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from .._derivatives import Jacobian
from .._flat_module import FlatModule
from .._losses import SquaredError
from .._tuned import USUAL_BATCH_ROWS, WARM_UP_SHARE, TrainingDefaults
from ..memory import GradientRule, Rows
from ._callbacks import CallbackNet, StopTraining, Subject
from ._objective import Batch, Batches, Penalty

# The ``optimizer`` parameter, and what "auto" means for its learning rate.

OPTIMIZERS = {"adam": optim.Adam, "sgd": optim.SGD}

_ADAM = (optim.Adam, optim.AdamW)
# These move every weight by about their rate, whatever the size of its gradient.
_LIKE_ADAM = (*_ADAM, optim.Adamax, optim.NAdam, optim.RAdam, optim.RMSprop)
_LIKE_SGD = (optim.SGD, optim.ASGD)
# A small sketch is enough for the largest curvature, which it overestimates.
_SKETCH_ROWS = 16


@dataclass(frozen=True, eq=False)
class OptimizerChoice:
    make: Callable[..., optim.Optimizer]
    """A class, or a ``functools.partial`` of one."""

    @classmethod
    def of(cls, setting: Any) -> Self:
        return cls(OPTIMIZERS[setting] if isinstance(setting, str) else setting)

    @property
    def is_adam(self) -> bool:
        return self._is_one_of(_ADAM)

    @property
    def is_like_sgd(self) -> bool:
        return self._is_one_of(_LIKE_SGD)

    @property
    def own_rate(self) -> float | None:
        """The rate that the user has bound to it, or its default if "auto" has no rule for it."""
        is_bound = "lr" in getattr(self.make, "keywords", ())
        if self._is_one_of((*_LIKE_ADAM, *_LIKE_SGD)) and not is_bound:
            return None
        parameter = signature(self.make).parameters.get("lr")
        return (
            None if parameter is None or parameter.default is Parameter.empty else parameter.default
        )

    def build(self, module: FlatModule, layer_rates: Sequence[float]) -> optim.Optimizer:
        pairs = zip(module.layers, layer_rates, strict=True)
        rates = [rate for layer, rate in pairs for _ in layer.parameter_names]
        by_rate: dict[float, list[Tensor]] = {}
        for parameter, rate in zip(module.trained, rates, strict=True):
            by_rate.setdefault(rate, []).append(parameter)
        groups = [{"params": parameters, "lr": rate} for rate, parameters in by_rate.items()]
        can_fuse = self.make in (*_ADAM, optim.SGD) and module.weights.device.type in {
            "cpu",
            "cuda",
        }
        optimizer = self.make(groups, **{"fused": True} if can_fuse else {})
        if not isinstance(optimizer, optim.Optimizer):
            raise TypeError(
                "optimizer must be 'adam', 'sgd' or a class of torch.optim, but it made a "
                f"{type(optimizer).__name__}."
            )
        return optimizer

    def _is_one_of(self, classes: tuple[type, ...]) -> bool:
        cls = getattr(self.make, "func", self.make)
        return isinstance(cls, type) and issubclass(cls, classes)


def adam_move(batch_rows: float, defaults: TrainingDefaults) -> float:
    """Larger batches make fewer steps, with less noise in each, and so take longer ones."""
    factor = min(max(batch_rows / USUAL_BATCH_ROWS, 1), defaults.max_batch_factor)
    return defaults.adam_move * factor


def sgd_rate(jacobian: Jacobian, penalty: Penalty, rng: np.random.Generator) -> float:
    """Gradient descent is stable up to 2 / (largest curvature)."""
    # The log loss may be flat now and steep later, but never steeper than the squared error.
    rows = replace(jacobian, loss=SquaredError()).sketch(_SKETCH_ROWS, "count", rng)
    of_loss = np.linalg.norm(rows @ rows.T, 2) / jacobian.weight.sum()
    return 1 / (float(of_loss) + penalty.largest_curvature() or 1.0)


# The learning rate over a call's steps.


def warm_up_then_fall(n_steps: int, step: int) -> float:
    """Return the share of the peak rate, when ``step`` of the steps have been taken."""
    rising = (step + 1) / (WARM_UP_SHARE * n_steps)
    falling = (1 - step / n_steps) / (1 - WARM_UP_SHARE)
    return max(min(rising, falling, 1.0), 0.0)


class LinearSchedule(LambdaLR):
    """Between steps the optimizer shows its peak rates, so that a callback may set those."""

    def __init__(self, optimizer: Optimizer, n_steps: int) -> None:
        super().__init__(optimizer, partial(warm_up_then_fall, n_steps))
        self._show(self.base_lrs)

    def step_optimizer(self, closure: Callable[[], Any] | None) -> None:
        peaks = [group["lr"] for group in self.optimizer.param_groups]
        rates = zip(self.get_last_lr(), peaks, self.base_lrs, strict=True)
        self._show([rate * (peak / base) for rate, peak, base in rates])
        self.optimizer.step(closure)
        self.step()
        self._show(peaks)

    def _show(self, rates: list[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate


# The skorch net that trains on one call's rows. It lives for that call only.

_DIVERGED = (
    "Training diverged: the loss or the weights grew without bound, or became NaN. Lower "
    "learning_rate or lam, scale X and y, and check that the module and any transform give finite "
    "values. The estimator is as it was before this call."
)
# A loss this many times that of the first batch and of the largest target has diverged.
_DIVERGENCE_FACTOR = 1e8


class Trainer(CallbackNet):
    """Minimises the weighted mean loss plus a penalty."""

    def __init__(
        self,
        subject: Subject,
        *,
        holds_statistics: bool,
        gradient: GradientRule,
        penalty: Penalty,
        choice: OptimizerChoice,
        needs_closure: bool,
        layer_rates: list[float],
        schedule_steps: int | None,
        held_out: Batches | None,
        after_epoch: Callable[[int], None] | None,
        records_batches: bool,
        read_rows: Callable[[Any, Any], Batches | None],
        **kwargs: Any,
    ) -> None:
        super().__init__(subject.flat.inner, train_split=None, verbose=0, device=None, **kwargs)
        self.subject = subject
        self.flat = subject.flat
        self.choice = choice
        self.needs_closure = needs_closure
        self.holds_statistics = holds_statistics
        self.gradient = gradient
        self.penalty = penalty
        self.layer_rates = layer_rates
        self.schedule_steps = schedule_steps
        self.held_out = held_out
        self.after_epoch = after_epoch
        self.records_batches = self.flat.is_watched = records_batches
        self.read_rows = read_rows

    def learn(self, batches: Batches) -> Self:
        """Train as ``fit`` would, except that ``fit`` hides Ctrl-C."""
        self.initialize()
        # Only now, or skorch would move the module, which repacks an RNN's weights elsewhere.
        self.device = self.flat.weights.device
        self.n_steps_ = 0
        self.best_losses_: dict[str, float] = {}
        self.loss_scale_ = 1 + batches.targets.square().max()
        self.notify("on_train_begin", X=batches, y=None)
        with suppress(StopTraining):
            self.fit_loop(batches)
        self.notify("on_train_end", X=batches, y=None)
        self.flat.set_mode(training=False)
        self.flat.is_watched = False
        for parameter in self.flat.trained:
            parameter.requires_grad_()  # what a callback froze has a curvature all the same
        if not self.flat.weights.square().sum().isfinite():
            raise ValueError(_DIVERGED)
        return self

    def mean_loss(self, batches: Batches | None) -> float:
        """Return the loss on rows from ``read_rows``, or NaN if their classes are unknown."""
        if batches is None:
            return math.nan
        with self.in_mode(training=False):
            total = sum(self.validation_step(batch)["loss"] for batch in batches)
        return float(total) / batches.n_batches

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [("epoch_timer", EpochTimer())] if self.records_batches else []

    def initialize_module(self) -> Self:
        self.module_ = self.module
        return self

    def initialize_optimizer(self, *_: Any, **__: Any) -> Self:
        self.optimizer_ = self.choice.build(self.flat, self.layer_rates)
        n_steps = self.schedule_steps
        self.schedule_ = LinearSchedule(self.optimizer_, n_steps) if n_steps else None
        return self

    def get_split_datasets(self, X: Batches, y: None = None, **_: Any) -> tuple[Any, Any]:
        return X, self.held_out

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        return dataset if isinstance(dataset, Batches) else super().get_iterator(dataset, training)

    def get_loss(
        self, y_pred: Tensor, y_true: Tensor, X: Any = None, training: bool = False
    ) -> Tensor:
        return self.criterion_(y_pred, y_true).mean()

    def train_step(self, batch: Batch, **_: Any) -> dict[str, Tensor]:
        self.n_steps_ += 1
        step = self._differentiate(batch)
        if self.n_steps_ == 1:
            self.loss_scale_ += step["loss"].abs()
        closure: Any = partial(self._objective, batch) if self.needs_closure else None
        if self.schedule_ is None:
            self.optimizer_.step(closure)
        else:
            self.schedule_.step_optimizer(closure)
        return step

    def _differentiate(self, batch: Batch) -> dict[str, Tensor]:
        module = self.flat
        step = self.gradient(module, self.criterion_, Rows(*batch, batch.weight))
        self.distillation_ = step.distillation
        self.penalty.add_gradient(self.n_steps_)
        if self.records_batches:
            module.attach_gradients()  # a callback may have frozen or freed a parameter
            parameters = list(self.module_.named_parameters())
            self.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)
        return {"loss": step.loss, "y_pred": step.outputs}

    def _objective(self, batch: Batch) -> Tensor:
        return self._differentiate(batch)["loss"] + self.distillation_ + self.penalty.value()

    def validation_step(self, batch: Batch, **_: Any) -> dict[str, Tensor]:
        with torch.no_grad():
            outputs = self.flat(batch[0])
        return {"loss": self.criterion_(outputs, batch[1]) @ batch.weight, "y_pred": outputs}

    def run_single_epoch(
        self,
        iterator: Batches | None,
        training: bool,
        prefix: str,
        step_fn: Callable[[Batch], dict[str, Tensor]],
        **_: Any,
    ) -> None:
        """Sum the losses on the device: skorch reads each one back, which stalls a GPU."""
        if iterator is None:
            return
        self.set_mode(training)
        total = self.flat.weights.new_zeros(())
        for batch in iterator:
            if not self.records_batches:
                total += step_fn(batch)["loss"]
                continue
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            total += step["loss"]
            self.history.record_batch(f"{prefix}_loss", step["loss"].item())
            self.history.record_batch(f"{prefix}_batch_size", len(batch.weight))
            self.notify("on_batch_end", batch=batch, training=training, **step)
        loss = float(total) / iterator.n_batches
        if not math.isfinite(loss) or loss > _DIVERGENCE_FACTOR * float(self.loss_scale_):
            raise ValueError(_DIVERGED)
        if not training:
            loss += float(self.penalty.value())
        elif self.after_epoch is not None:
            self.after_epoch(len(self.history))
        best = self.best_losses_.get(prefix, math.inf)
        self.best_losses_[prefix] = min(loss, best)
        self.history.record(f"{prefix}_batch_count", iterator.n_batches)
        self.history.record(f"{prefix}_loss", loss)
        self.history.record(f"{prefix}_loss_best", loss < best)
