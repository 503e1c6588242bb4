"""The loop that trains on one call's batches, and the optimizer that it steps."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from inspect import Parameter, signature
from typing import Any, Self

import numpy as np
from skorch.callbacks import EpochTimer
from torch import Tensor, optim
from tqdm.auto import tqdm

from .._derivatives import Jacobian
from .._flat_module import FlatModule
from .._losses import SquaredError
from .._settings import NetSettings
from .._tuned import WARM_UP_SHARE
from ..memory import NetMemory, Step, WeightedRows
from ._callbacks import CallbackNet, StopTraining
from ._noise import WaitingRows
from ._objective import Batch, Batches, Penalty

_DIVERGED = (
    "Training diverged: the loss or the weights grew without bound, or became NaN. Lower "
    "learning_rate or lam, scale X and y, and check that the module and any transform give finite "
    "values. The estimator is as it was before this call."
)
# A loss this many times that of the first batch and of the largest target has diverged.
_DIVERGENCE_FACTOR = 1e8


class Trainer(CallbackNet):
    """Minimises the weighted mean loss plus ``penalty``. It lives for one call.

    ``memory`` works out the loss's gradient, as some add to it or watch it.
    """

    def __init__(
        self,
        *args: Any,
        settings: NetSettings,
        layer_rates: list[float],
        memory: NetMemory,
        penalty: Penalty,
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
            batches.withhold(waiting.positions)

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
            batches.withhold()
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
            rising = self.n_steps_ / (WARM_UP_SHARE * self.n_planned_steps_)
            falling = (1 - (self.n_steps_ - 1) / self.n_planned_steps_) / (1 - WARM_UP_SHARE)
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
        choice = OptimizerChoice.of(self.settings.optimizer)
        self.optimizer_ = choice.build(self.flat, self.layer_rates)
        return self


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
        if parameter is None or parameter.default is Parameter.empty:
            return None
        return parameter.default

    def build(self, module: FlatModule, layer_rates: Sequence[float]) -> optim.Optimizer:
        """Make the optimizer, with a group of parameters for each distinct rate."""
        pairs = zip(module.layers, layer_rates, strict=True)
        rates = [rate for layer, rate in pairs for _ in layer.parameter_names]
        by_rate: dict[float, list[Tensor]] = {}
        for parameter, rate in zip(module.trained, rates, strict=True):
            by_rate.setdefault(rate, []).append(parameter)
        groups = [{"params": parameters, "lr": rate} for rate, parameters in by_rate.items()]
        has_kernel = module.weights.device.type in {"cpu", "cuda"}
        can_fuse = has_kernel and self.make in (*_ADAM, optim.SGD)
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


def sgd_rate(jacobian: Jacobian, penalty: Penalty, rng: np.random.Generator) -> float:
    """Return 1 / (largest curvature). Gradient descent is stable up to twice that."""
    # The log loss may be flat now and steep later, but never steeper than the squared error.
    rows = replace(jacobian, loss=SquaredError()).sketch(_SKETCH_ROWS, "count", rng)
    of_loss = np.linalg.norm(rows @ rows.T, 2) / jacobian.weight.sum()
    return 1 / (float(of_loss) + penalty.largest_curvature() or 1.0)
