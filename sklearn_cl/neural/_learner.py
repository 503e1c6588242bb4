"""The training step that all nets share."""

import math
import warnings
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import is_classifier
from skorch.callbacks import EarlyStopping

from .._base import BaseContinualLearner, Call
from .._guards import check_memory, describe
from .._rows import distinct_rows
from .._sklearn_compat import Interval, StrOptions
from .._typing import Array, Pair, Table
from . import _auto
from ._batches import Batches, OldRows
from ._callbacks import EpochBar, LossRecorder
from ._device import CPU, DeviceRows, backward_in_this_thread, resolve_device, seeded, to_tensor
from ._jacobian import Jacobian
from ._losses import RowLoss
from ._memory import DIAGONAL_PENALTIES, Damping, NetMemory
from ._network import Network
from ._penalty import Penalty
from ._replay import ReplayBuffer
from ._trainer import Trainer

_PENALTIES = {"none", "l2", "layerwise", "ewc", "sketch", "exact", "kfac"}
_OPTIMIZERS = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}
_DEFAULT_SKETCH_SIZE = 100
_HISTORY_PER_TASK = 1000
_MEASURING_ROWS = 4096


class BaseContinualNet(BaseContinualLearner):
    """A net, trained by skorch at each call."""

    _parameter_constraints = {
        **BaseContinualLearner._parameter_constraints,
        "penalty": [StrOptions(_PENALTIES), None],
        "optimizer": [StrOptions(set(_OPTIMIZERS))],
        "learning_rate": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "learning_rate_schedule": [StrOptions({"linear", "constant"})],
        "max_epochs": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "batch_size": [Interval(Integral, 1, None, closed="left"), None],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "replay_size": [Interval(Integral, 0, None, closed="left")],
        "callbacks": [list, tuple, None],
        "device": [str, torch.device],
    }

    _pace: _auto.Pace
    _model: Network
    _memory: NetMemory | None
    _replay: ReplayBuffer | None

    @abstractmethod
    def _first_network(self, call: Call) -> Network:
        """Return the net as it is before any training."""

    @abstractmethod
    def _replay_groups(self, call: Call) -> Array:
        """Return a number for each row. The buffer is shared evenly between those numbers."""

    @abstractmethod
    def _n_net_outputs(self, call: Call) -> int:
        """Return how many outputs the net needs for this call."""

    @abstractmethod
    def _target_matrix(self, call: Call) -> Array:
        """Return the targets as ``RowLoss`` takes them."""

    def _conclude(self, call: Call, device: torch.device) -> None:
        """Keep whatever else a subclass needs of the call's rows."""

    @property
    def _is_ntk(self) -> bool:
        return False

    @property
    def _new_output_bias(self) -> float:
        return 0.0

    @torch.inference_mode(False)  # this also turns gradients on, whatever the caller has set
    @backward_in_this_thread()
    def _learn(self, call: Call) -> None:
        distinct = distinct_rows(call.X, call.rows, call.targets, call.weight)
        call = call.select(distinct)
        if self._model is None:
            self._begin(call)
        self._warn_if_repeated(distinct.digest)
        network = self._grown(call)
        if self._memory is not None:
            self._memory = self._memory.scaled(call.decay).grown(network.layers)
        self._replay = (
            self._replay.scaled(call.decay) if self._replay and self.replay_size else None
        )

        self._check_memory(network, call)
        jacobian = self._jacobian(network, call.X, call.rows, call.weight)
        with seeded(jacobian.inputs.device, call.rng("dropout")):
            self._train(call, network, jacobian)
            self._model = network.trained_as(jacobian.module)
            self._remember(call, network, jacobian)
            self._conclude(call, jacobian.inputs.device)

    def _grown(self, call: Call) -> Network:
        n_outputs = self._n_net_outputs(call)
        return self._model.grown(n_outputs, self._new_output_bias, call.rng("outputs"))

    def _remember(self, call: Call, before: Network, jacobian: Jacobian) -> None:
        if self._memory is not None:
            step, damping = self._model.theta - before.theta, self._damping(call)
            self.estimated_forgetting_ = self._memory.predicted_rise(step, damping)
            size = self.sketch_size or _DEFAULT_SKETCH_SIZE
            self._memory = self._memory.absorb(
                jacobian, position=call.position, size=size, kind=self.sketch, rng=call.rng("H")
            )
        if self.replay_size:
            new = ReplayBuffer.drawn(
                call, jacobian.inputs, self._replay_groups(call), self.replay_size
            )
            self._replay = self._replay.merged(new, self.replay_size) if self._replay else new
        self.memory_bytes_ = sum(part.nbytes for part in (self._memory, self._replay) if part)

    def _jacobian(self, network: Network, X: Table, rows: Array, weight: Array) -> Jacobian:
        inputs = network.read(X, rows, resolve_device(self.device))
        inputs.preload()
        loss = RowLoss(self.loss, is_binary=network.n_outputs == 1)
        return Jacobian(network.to_module(inputs.device), loss, inputs, weight, network.n_outputs)

    def _jacobian_on(self, X: Table) -> Jacobian:
        return self._jacobian(self._model, X, np.arange(X.shape[0]), np.ones(X.shape[0]))

    def _begin(self, call: Call) -> None:
        self._model, self._replay = self._first_network(call), None
        if self._penalty != "none":
            self._memory = NetMemory.empty(
                self._penalty,
                self._model.layers,
                self._model.theta.dtype,
                rank=self.sketch_size,
                is_damped=self._is_damped,
                may_grow=is_classifier(self) and self._model.grows_last_layer,
            )
        self.history_: list[dict[str, Any]] = []
        self._last_digest: int | None = None
        self._has_warned_of_repeat = False

    def _train(self, call: Call, network: Network, jacobian: Jacobian) -> None:
        """Move ``jacobian.module`` from the weights of ``network`` to the objective's minimum."""
        module, memory = jacobian.module, self._memory
        terms = memory.terms(self._damping(call)) if memory and call.strength else []
        total = float(call.weight.sum())
        penalty = Penalty(
            module, terms, call.strength / total, self.alpha / total, call.ridge_anchor
        )
        batches, held_out = self._split(call, jacobian.inputs)
        n_epochs = self.max_epochs
        if n_epochs == "auto":
            n_epochs = _auto.epochs(batches.n_batches, self._pace)
        n_steps = n_epochs * batches.n_batches
        if self.optimizer == "adam" and batches.n_batches > 1:
            penalty.space_out(self.batch_size, batches.n_batches, n_epochs)

        callbacks = list(self.callbacks or ())
        if self.verbose:
            callbacks.append(("progress", EpochBar(f"task {call.task}")))
        if held_out is not None:
            stopper = EarlyStopping(patience=self.n_iter_no_change, load_best=True)
            callbacks.append(("early_stopping", stopper))
        trainer = Trainer(
            module,
            criterion=jacobian.loss,
            optimizer=_OPTIMIZERS[self.optimizer],
            max_epochs=n_epochs,
            callbacks=callbacks,
            # The penalty describes the net under the old statistics, and one row has none.
            holds_statistics=bool(terms) or len(batches) < 2 * batches.n_batches,
            penalty=penalty,
            layer_rates=self._layer_rates(call, network, jacobian, penalty),
            schedule_steps=n_steps if self.learning_rate_schedule == "linear" else None,
            held_out=held_out,
            records_batches=bool(self.callbacks),
            read_rows=partial(self._read_other_rows, call, network, module.theta.device),
        )
        self._record(call, trainer.learn(batches).history)

    def _split(self, call: Call, inputs: DeviceRows) -> tuple[Batches, Batches | None]:
        """Return the rows to train on, and those held out for early stopping."""
        rng, n_rows = call.rng("batches"), len(call.rows)
        targets = inputs.alongside(self._target_matrix(call))
        batches = partial(
            Batches,
            inputs,
            targets,
            call.weight,
            batch_size=self.batch_size,
            rng=rng,
            old=self._old_rows(call, inputs),
        )
        n_held_out = int(n_rows * self.validation_fraction) if self.early_stopping else 0
        if not n_held_out:
            return batches(np.arange(n_rows)), None
        held_out, kept = np.split(rng.permutation(n_rows), [n_held_out])
        return batches(kept), batches(held_out)

    def _old_rows(self, call: Call, inputs: DeviceRows) -> OldRows | None:
        if self._replay is None:
            return None
        targets = self._target_matrix(replace(call, targets=self._replay.targets))
        weight = self._replay.weight / call.weight.sum()
        rows = to_tensor(self._replay.rows, inputs.device)
        return OldRows(rows, inputs.alongside(targets), inputs.alongside(weight))

    def _read_other_rows(
        self, call: Call, network: Network, device: torch.device, X: Table, y: Any
    ) -> Batches | None:
        """Prepare rows on which a callback wants the loss, unless their classes are unknown."""
        targets = self._encode_known(y)
        if targets is None:
            return None
        rows = np.arange(len(targets))
        inputs = network.read(self._read_rows(X, reset=False), rows, device)
        coded = inputs.alongside(self._target_matrix(replace(call, targets=targets)))
        return Batches(inputs, coded, np.ones(len(rows)), rows, _MEASURING_ROWS, call.rng("other"))

    def _loss_recorder(self, tasks: list[Pair], every: int | None) -> LossRecorder:
        return LossRecorder(tasks, every)

    def _layer_rates(
        self, call: Call, network: Network, jacobian: Jacobian, penalty: Penalty
    ) -> list[float]:
        rate = self.learning_rate
        if rate == "auto":
            if self.optimizer == "adam":
                batch_rows = min(self.batch_size or math.inf, len(call.rows))
                return network.adam_rates(_auto.adam_move(batch_rows, self._pace))
            rate = _auto.sgd_rate(jacobian, penalty, call.rng("rate"))
        return [float(rate)] * len(jacobian.module.layers)

    def _damping(self, call: Call) -> Damping:
        is_hidden = self._model.is_hidden
        if not self._is_damped or self._memory is None or not self._memory.weight:
            return Damping(0.0 * is_hidden)
        if self.damping == "auto":
            return _auto.damping(self._memory, is_hidden, call.label_shift, bool(self._replay))
        return Damping(float(self.damping) * is_hidden)

    def _check_memory(self, network: Network, call: Call) -> None:
        n_replayed = len(call.rows) + (len(self._replay.rows) if self._replay else 0)
        replayed = (
            min(self.replay_size, n_replayed) * network.read(call.X, call.rows, CPU).row_bytes
        )
        what = f"replay_size={self.replay_size}"
        check_memory(replayed, self.max_memory_bytes, what, "a smaller replay_size")
        memory = self._memory
        if memory is None:
            return
        row, moments = network.theta.nbytes, memory.max_layer_bytes + replayed
        n_bytes, remedy = 0, "penalty='kfac' with a small sketch_size, or penalty='l2'"
        if self._penalty == "sketch":
            n_bytes = (self.sketch_size or _DEFAULT_SKETCH_SIZE) * len(self.tasks_) * row
            fitting = (self.max_memory_bytes - moments) / (len(self.tasks_) * row)
            if 1 <= fitting < math.inf:
                remedy = f"penalty='kfac' or sketch_size={int(fitting)}"
        elif self._penalty == "exact" and memory.whole is not None:
            new_bytes = len(call.rows) * network.n_outputs * row
            n_bytes = min(memory.whole.nbytes + new_bytes, len(network.theta) * row)
        elif self._penalty == "ewc":
            n_bytes = row
        what = f"penalty={self._penalty!r} on {len(network.theta):,} weights"
        check_memory(n_bytes + moments, self.max_memory_bytes, what, remedy)

    def _warn_if_repeated(self, digest: int) -> None:
        if digest == self._last_digest and not self._has_warned_of_repeat:
            warnings.warn(
                "These are the previous call's rows again, and they now count twice. To make "
                "several passes over a task, raise max_epochs and call partial_fit once.",
                UserWarning,
                stacklevel=7,
            )
            self._has_warned_of_repeat = True
        self._last_digest = digest

    def _record(self, call: Call, history: Any) -> None:
        """Append the call's epochs, and trim the task's earlier ones so that size stays bounded."""
        earlier = [i for i, row in enumerate(self.history_) if row["task"] == call.task]
        dropped = set(earlier[:-_HISTORY_PER_TASK])
        self.history_ = [row for i, row in enumerate(self.history_) if i not in dropped] + [
            {"task": call.task}
            | {k: row[k] for k in ("epoch", "train_loss", "valid_loss") if k in row}
            for row in history
        ]

    def _outputs(self, model: Network, X: Table) -> Array:
        return model.outputs(X, np.arange(X.shape[0]), resolve_device(self.device))

    @property
    def _is_damped(self) -> bool:
        if self.damping == "auto":
            return self._penalty not in DIAGONAL_PENALTIES
        return bool(self.damping)

    def _frozen(self, model: Network) -> Self:
        frozen = super()._frozen(model)
        frozen._replay = None
        return frozen

    def _structure(self) -> dict[str, str]:
        structure = super()._structure() | {"loss": describe(self.loss)}
        if self._penalty not in {"kfac", "none"}:  # kfac keeps the moments that damping needs
            structure["damping"] = "on" if self._is_damped else "off"
        return structure
