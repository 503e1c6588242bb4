"""The skorch net that trains on one call's rows. It lives for that call only."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import torch
from skorch.callbacks import EpochTimer
from torch import Tensor

from ._batches import Batch, Batches
from ._for_callbacks import CallbackNet, StopTraining, Subject
from ._optimizers import OptimizerChoice
from ._penalty_gradient import Penalty
from ._schedule import LinearSchedule

_DIVERGED = (
    "Training diverged: the loss or the weights grew without bound. Lower learning_rate or "
    "lam, or scale X and y. The estimator is as it was before this call."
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
        module, losses = self.flat, list[Tensor]()

        def weighted_slopes(outputs: Tensor) -> Tensor:
            by_row, slopes = self.criterion_.with_slopes(outputs, batch[1])
            losses.append(by_row)
            return slopes * batch.weight[:, None]

        outputs = module.gradient_of(batch[0], weighted_slopes)
        self.penalty.add_gradient(self.n_steps_)
        if self.records_batches:
            module.attach_gradients()  # a callback may have frozen or freed a parameter
            parameters = list(self.module_.named_parameters())
            self.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)
        return {"loss": losses[0] @ batch.weight, "y_pred": outputs}

    def _objective(self, batch: Batch) -> Tensor:
        return self._differentiate(batch)["loss"] + self.penalty.value()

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
