"""The training step that all nets share."""

import math
import warnings
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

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
from ._batches import Batches
from ._callbacks import EpochBar, LossRecorder
from ._device import DeviceRows, resolve_device, to_numpy
from ._jacobian import Jacobian
from ._losses import RowLoss
from ._memory import DIAGONAL_PENALTIES, NetMemory
from ._module import ACTIVATIONS
from ._network import Network
from ._penalty import Penalty
from ._scaling import Scaling
from ._trainer import Trainer

_PENALTIES = {"none", "l2", "layerwise", "ewc", "sketch", "exact", "kfac"}
_OPTIMIZERS = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}
_DEFAULT_SKETCH_SIZE = 100
_HISTORY_PER_TASK = 1000
_MEASURING_ROWS = 4096


class BaseContinualMLP(BaseContinualLearner):
    """A multi-layer perceptron, trained by skorch at each call."""

    _parameter_constraints = {
        **BaseContinualLearner._parameter_constraints,
        "penalty": [StrOptions(_PENALTIES), None],
        "hidden_layer_sizes": ["array-like", Interval(Integral, 1, None, closed="left")],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "parametrization": [StrOptions({"standard", "ntk"})],
        "optimizer": [StrOptions(set(_OPTIMIZERS))],
        "learning_rate": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "learning_rate_schedule": [StrOptions({"linear", "constant"})],
        "max_epochs": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "batch_size": [Interval(Integral, 1, None, closed="left"), None],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "callbacks": [list, tuple, None],
        "device": [str, torch.device],
    }

    _pace: _auto.Pace
    _model: Network
    _memory: NetMemory | None

    @abstractmethod
    def _n_net_outputs(self, call: Call) -> int:
        """Return how many outputs the net needs for this call."""

    @abstractmethod
    def _target_matrix(self, call: Call) -> Array:
        """Return the targets as ``RowLoss`` takes them."""

    def _conclude(self, call: Call, device: torch.device) -> None:
        """Keep whatever else a subclass needs of the call's rows."""

    @property
    def _new_output_bias(self) -> float:
        return 0.0

    @torch.inference_mode(False)  # this also turns gradients on, whatever the caller has set
    def _learn(self, call: Call) -> None:
        distinct = distinct_rows(call.X, call.rows, call.targets, call.weight)
        call = call.select(distinct)
        if self._model is None:
            self._begin(call)
        self._warn_if_repeated(distinct.digest)
        network = self._model.grown(
            self._n_net_outputs(call), self._new_output_bias, call.rng("outputs")
        )
        memory = self._memory
        if memory is not None:
            memory = memory.scaled(call.decay).grown(network.layers)
            self._check_memory(memory, network, call)

        jacobian = self._jacobian(network, call.X, call.rows, call.weight)
        self._train(call, network, jacobian, memory)
        self._model = replace(network, theta=to_numpy(jacobian.module.theta).copy())
        if memory is not None:
            step = self._model.theta - network.theta
            self.estimated_forgetting_ = memory.predicted_rise(step, self._damping(memory, call))
            size = self.sketch_size or _DEFAULT_SKETCH_SIZE
            self._memory = memory.absorb(
                jacobian, position=call.position, size=size, kind=self.sketch, rng=call.rng("H")
            )
            self.memory_bytes_ = self._memory.nbytes
        self._conclude(call, jacobian.inputs.device)

    def _jacobian(self, network: Network, X: Table, rows: Array, weight: Array) -> Jacobian:
        inputs = network.read(X, rows, resolve_device(self.device))
        inputs.preload()
        loss = RowLoss(self.loss, is_binary=network.n_outputs == 1)
        return Jacobian(network.to_module(inputs.device), loss, inputs, weight, network.n_outputs)

    def _jacobian_on(self, X: Table) -> Jacobian:
        return self._jacobian(self._model, X, np.arange(X.shape[0]), np.ones(X.shape[0]))

    def _begin(self, call: Call) -> None:
        widths = [call.X.shape[1], *self._hidden_sizes(), self._n_net_outputs(call)]
        rng = call.rng("weights")
        if self.parametrization == "ntk":
            self._model = Network.ntk(widths, self.activation, rng)
        else:
            scaling, mean = Scaling.of_inputs(call.X, call.rows, call.weight)
            self._model = Network.standard(widths, self.activation, scaling, mean, rng)
        if self._penalty != "none":
            self._memory = NetMemory.empty(
                self._penalty,
                self._model.layers,
                self._model.theta.dtype,
                rank=self.sketch_size,
                is_damped=self._is_damped,
                may_grow=is_classifier(self) and self._model.readout is None,
            )
        self.history_: list[dict[str, Any]] = []
        self._last_digest: int | None = None
        self._has_warned_of_repeat = False

    def _train(
        self, call: Call, network: Network, jacobian: Jacobian, memory: NetMemory | None
    ) -> None:
        """Move ``jacobian.module`` from the weights of ``network`` to the objective's minimum."""
        module = jacobian.module
        terms = memory.terms(self._damping(memory, call)) if memory and call.strength else []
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
            penalty.space_out(self.batch_size, n_steps)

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
            device=module.theta.device,
            penalty=penalty,
            layer_rates=self._layer_rates(call, jacobian, penalty),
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
            Batches, inputs, targets, call.weight, batch_size=self.batch_size, rng=rng
        )
        n_held_out = int(n_rows * self.validation_fraction) if self.early_stopping else 0
        if not n_held_out:
            return batches(np.arange(n_rows)), None
        held_out, kept = np.split(rng.permutation(n_rows), [n_held_out])
        return batches(kept), batches(held_out)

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

    def _layer_rates(self, call: Call, jacobian: Jacobian, penalty: Penalty) -> list[float]:
        rate = self.learning_rate
        if rate == "auto":
            if self.optimizer == "adam":
                return _auto.adam_rates(jacobian.module, self._pace)
            rate = _auto.sgd_rate(jacobian, penalty, call.rng("rate"))
        return [float(rate)] * len(jacobian.module.layers)

    def _damping(self, memory: NetMemory, call: Call) -> Array:
        """Return each layer's ν."""
        is_hidden = np.ones(len(memory.layers))
        is_hidden[-1] = self.parametrization == "ntk"
        if not self._is_damped or not memory.weight:
            return 0 * is_hidden
        if self.damping == "auto":
            return _auto.damping(memory, is_hidden, call.label_shift)
        return self.damping * is_hidden

    def _check_memory(self, memory: NetMemory, network: Network, call: Call) -> None:
        row, moments = network.theta.nbytes, memory.max_layer_bytes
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
                stacklevel=6,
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

    def _hidden_sizes(self) -> tuple[int, ...]:
        sizes = np.atleast_1d(self.hidden_layer_sizes)
        if sizes.ndim > 1 or (len(sizes) and (sizes.dtype.kind not in "iu" or sizes.min() < 1)):
            raise ValueError(
                f"hidden_layer_sizes must hold positive integers. Got {self.hidden_layer_sizes!r}."
            )
        if self.parametrization == "ntk" and len(sizes) != 1:
            raise ValueError(
                "parametrization='ntk' has one hidden layer. Got "
                f"hidden_layer_sizes={self.hidden_layer_sizes!r}; give it a single width."
            )
        return tuple(sizes.tolist())

    @property
    def _is_damped(self) -> bool:
        if self.damping == "auto":
            return self._penalty not in DIAGONAL_PENALTIES
        return bool(self.damping)

    def _structure(self) -> dict[str, str]:
        structure = super()._structure() | {
            "hidden_layer_sizes": describe(self._hidden_sizes()),
            "activation": describe(self.activation),
            "parametrization": describe(self.parametrization),
            "loss": describe(self.loss),
        }
        if self._penalty not in {"kfac", "none"}:  # kfac keeps the moments that damping needs
            structure["damping"] = "on" if self._is_damped else "off"
        return structure
