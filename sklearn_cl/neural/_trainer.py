"""The skorch net that trains on one call's rows. It lives for that call only."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, EpochTimer
from torch import Tensor

from ._batches import Batch, Batches
from ._module import FlatModule
from ._penalty import Penalty

_DIVERGED = (
    "Training diverged: the loss or the weights grew without bound. Lower learning_rate or "
    "lam, or scale X and y. The estimator is as it was before this call."
)
# A loss this many times that of the first batch and of the largest target has diverged.
_DIVERGENCE_FACTOR = 1e8
_WARM_UP_SHARE = 0.05


class Trainer(NeuralNet):
    """Minimises the weighted mean loss plus a penalty."""

    def __init__(
        self,
        flat: FlatModule,
        *,
        holds_statistics: bool,
        penalty: Penalty,
        layer_rates: list[float],
        schedule_steps: int | None,
        held_out: Batches | None,
        records_batches: bool,
        read_rows: Callable[[Any, Any], Batches | None],
        **kwargs: Any,
    ) -> None:
        super().__init__(flat.inner, train_split=None, verbose=0, device=None, **kwargs)
        self.flat = flat
        self.holds_statistics = holds_statistics
        self.penalty = penalty
        self.layer_rates = layer_rates
        self.schedule_steps = schedule_steps
        self.held_out = held_out
        self.records_batches = records_batches
        self.read_rows = read_rows

    def learn(self, batches: Batches) -> Self:
        """Train as ``fit`` would, except that ``fit`` hides Ctrl-C."""
        self.initialize()
        # Only now, or skorch would move the module, which repacks an RNN's weights outside θ.
        self.device = self.flat.theta.device
        self.n_steps_ = 0
        self.best_losses_: dict[str, float] = {}
        self.loss_scale_ = 1 + batches.targets.square().max()
        self.notify("on_train_begin", X=batches, y=None)
        try:
            self.fit_loop(batches)
        except KeyboardInterrupt:
            # This is also how skorch's EarlyStopping ends the loop.
            stoppers = [cb for _, cb in self.callbacks_ if isinstance(cb, EarlyStopping)]
            if not any(stopper.misses_ == stopper.patience for stopper in stoppers):
                raise
        self.notify("on_train_end", X=batches, y=None)
        self.flat.set_mode(training=False)
        for parameter in self.flat.trained:
            parameter.requires_grad_()  # what a callback froze has a curvature all the same
        if not self.flat.theta.square().sum().isfinite():
            raise ValueError(_DIVERGED)
        return self

    def mean_loss(self, batches: Batches | None) -> float:
        """Return the loss on rows from ``read_rows``, or NaN if their classes are unknown."""
        if batches is None:
            return math.nan
        was_training = self.module_.training
        self._set_mode(False)
        total = sum(self.validation_step(batch)["loss"] for batch in batches)
        self._set_mode(was_training)
        return float(total) / batches.n_batches

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [("epoch_timer", EpochTimer())]

    def initialize_module(self) -> Self:
        self.module_ = self.module
        return self

    def initialize_optimizer(self, *_: Any, **__: Any) -> Self:
        module = self.flat
        by_rate: dict[float, list[Tensor]] = {}
        for values, gradient, rate in zip(
            module.matrices(module.theta),
            module.matrices(module.gradient),
            self.layer_rates,
            strict=True,
        ):
            values.grad = gradient
            by_rate.setdefault(rate, []).append(values)
        groups = [{"params": matrices, "lr": rate} for rate, matrices in by_rate.items()]
        self.optimizer_ = self.optimizer(groups, fused=module.theta.device.type in {"cpu", "cuda"})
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
        module = self.flat
        outputs = module(batch[0])
        losses, slopes = self.criterion_.with_slopes(outputs.detach(), batch[1])
        module.differentiate(outputs, slopes * batch.weight[:, None])
        step = {"loss": losses @ batch.weight, "y_pred": outputs}
        if not self.n_steps_:
            self.loss_scale_ += step["loss"].abs()
        self.n_steps_ += 1
        self.penalty.add_gradient(module.gradient, self.n_steps_)
        if self.records_batches:
            module.zero_frozen_gradients()
            parameters = list(self.module_.named_parameters())
            self.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)
        self._step_on_schedule()
        return step

    def _step_on_schedule(self) -> None:
        """Warm up, then fall to zero. The rates are put back, so that callbacks may set them."""
        factor = 1.0
        if self.schedule_steps:
            rising = self.n_steps_ / (_WARM_UP_SHARE * self.schedule_steps)
            falling = (1 - (self.n_steps_ - 1) / self.schedule_steps) / (1 - _WARM_UP_SHARE)
            factor = min(rising, falling, 1.0)
        groups = self.optimizer_.param_groups
        rates = [group["lr"] for group in groups]
        for group in groups:
            group["lr"] = group["lr"] * factor
        self.optimizer_.step()
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate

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
        self._set_mode(training)
        total = self.flat.theta.new_zeros(())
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
        best = self.best_losses_.get(prefix, math.inf)
        self.best_losses_[prefix] = min(loss, best)
        self.history.record(f"{prefix}_batch_count", iterator.n_batches)
        self.history.record(f"{prefix}_loss", loss)
        self.history.record(f"{prefix}_loss_best", loss < best)

    def _set_mode(self, training: bool) -> None:
        self.flat.set_mode(training, holds_statistics=self.holds_statistics)
