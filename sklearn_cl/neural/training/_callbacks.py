"""skorch callbacks: this library's own, and what it needs to know of the user's."""

import io
import math
import pickle
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from inspect import isroutine, signature
from typing import Any, Self

import numpy as np
import torch
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, EpochScoring
from skorch.callbacks.scoring import ScoringBase
from skorch.dataset import Dataset
from torch import Tensor

from ..._core.backend import Call
from ..._core.labels import Labels
from ..._typing import Array, Pair, Table
from .._devices import to_numpy
from .._flat_module import FlatModule
from .._network import Network
from .._settings import NetSettings
from ..memory import Code
from ._objective import Batch, Batches


class LossRecorder(Callback):
    """Measures the loss on some tasks as training goes on, from one call to the next."""

    def __init__(self, tasks: Sequence[Pair], every: int | None) -> None:
        self.tasks, self.every = tasks, every
        self.steps: list[int] = []
        self.losses: list[list[float]] = []
        self._step = 0

    def on_train_begin(self, net: Any, **_: Any) -> None:
        self._batches = [net.read_rows(X, y) for X, y in self.tasks]
        if not self.steps:
            self._record(net)

    def on_batch_end(self, net: Any, training: bool = False, **_: Any) -> None:
        self._step += training
        if self.every and self._step % self.every == 0:
            self._record(net)

    def on_epoch_end(self, net: Any, **_: Any) -> None:
        if not self.every:
            self._record(net)

    def on_train_end(self, net: Any, **_: Any) -> None:
        self._record(net)
        self._batches = []

    def _record(self, net: Any) -> None:
        if self.steps[-1:] != [self._step]:
            self.steps.append(self._step)
            self.losses.append([net.mean_loss(batches) for batches in self._batches])


def with_own_callbacks(call: Call, settings: NetSettings, stops_early: bool) -> list[Any]:
    """Return the user's callbacks, and those that they or the settings call for."""
    callbacks = list(settings.callbacks or ())
    if call.labels is not None and "valid_acc" in _monitored(callbacks):  # as skorch's classifier
        accuracy = EpochScoring("accuracy", lower_is_better=False, name="valid_acc")
        callbacks.insert(0, ("default_valid_acc", accuracy))
    if stops_early:
        stopper = EarlyStopping(patience=settings.n_iter_no_change, load_best=True)
        callbacks.append(("early_stopping", stopper))
    return callbacks


def _monitored(callbacks: Sequence[Any] | None) -> set[str]:
    """Return the entries of the history that some callback watches, and none makes."""
    objects = _without_names(callbacks)
    names = [getattr(each, "monitor", None) for each in objects]
    watched = {name.removesuffix("_best") for name in names if isinstance(name, str)}
    return watched - {each.name for each in objects if isinstance(each, ScoringBase)}


def needs_validation_rows(callbacks: Sequence[Any] | None) -> bool:
    scorers = [each for each in _without_names(callbacks) if isinstance(each, ScoringBase)]
    is_watched = not _monitored(callbacks).isdisjoint({"valid_loss", "valid_acc"})
    return is_watched or not all(scorer.on_train for scorer in scorers)


def restores_weights(callbacks: Sequence[Any] | None) -> bool:
    return any(getattr(each, "load_best", False) for each in _without_names(callbacks))


def _without_names(callbacks: Sequence[Any] | None) -> list[Any]:
    return [each[1] if isinstance(each, tuple | list) else each for each in callbacks or ()]


def without_tensors(entry: Any) -> Any:
    """Copy a callback for a pickle, without the tensors that training has left in it.

    A tensor on a GPU would keep the pickle from opening without one. What holds tensors, such
    as a scheduler, is made anew at each call.
    """
    if isinstance(entry, tuple):
        return entry[0], without_tensors(entry[1])
    if not isinstance(entry, Callback):
        return entry
    entry, parameters = copy(entry), signature(type(entry)).parameters
    for name, value in vars(entry).items():
        if name not in parameters or isinstance(value, list | dict):
            vars(entry)[name] = _as_arrays(value)
    return entry


def _as_arrays(value: Any) -> Any:
    """Turn tensors into arrays, in lists and dicts too. Drop any other object that holds one."""
    if isinstance(value, Tensor):
        return to_numpy(value)
    finder = _TensorFinder(io.BytesIO())
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        finder.dump(value)
    if not finder.found:
        return value
    if isinstance(value, dict):
        return {key: _as_arrays(item) for key, item in value.items()}
    return list(map(_as_arrays, value)) if isinstance(value, list | tuple) else None


class _TensorFinder(pickle.Pickler):
    found = False

    def persistent_id(self, value: Any) -> str | None:
        self.found |= isinstance(value, Tensor)
        # Functions are passed over, as some cannot be pickled.
        return "" if self.found or isroutine(value) else None


# The skorch net as callbacks see it: one that predicts real labels, or y in its own units.

_PREDICTION_COPIES = 8
_MEASURING_BATCH_ROWS = 4096


class StopTraining(Exception):
    """A callback has asked for training to end."""


def _has_classes(net: "CallbackNet") -> bool:
    return net.call.labels is not None


class CallbackNet(NeuralNet):
    """``flat`` is the module in training, and ``network`` the net that it was made from."""

    def __init__(
        self,
        flat: FlatModule,
        network: Network,
        call: Call,
        *,
        code: Code,
        margin_scale: float,
        holds_statistics: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(flat.inner, train_split=None, verbose=0, device=None, **kwargs)
        self.flat, self.network, self.call, self.code = flat, network, call, code
        self.margin_scale, self.holds_statistics = margin_scale, holds_statistics

    def initialize_module(self) -> Self:
        self.module_ = self.module
        return self

    @property
    def classes_(self) -> Array:
        return self._labels.classes

    @property
    def _labels(self) -> Labels:
        if self.call.labels is None:
            raise AttributeError("A regressor has no classes_.")
        return self.call.labels

    def notify(self, method_name: str, **kwargs: Any) -> None:
        getattr(self, method_name)(self, **kwargs)
        if not self.callbacks_:
            return
        stream = self.flat.random_stream
        assert stream is not None
        # skorch's callbacks end training with a KeyboardInterrupt, once an epoch is over.
        with stream.installed(), _interrupts_as_stop(method_name == "on_epoch_end"):
            for _, callback in self.callbacks_:
                is_scoring = isinstance(callback, ScoringBase)
                arguments = self._with_real_targets(callback, kwargs) if is_scoring else kwargs
                getattr(callback, method_name)(self, **arguments)

    def forward_iter(self, X: Any, training: bool = False, device: Any = "cpu") -> Iterator[Tensor]:
        """Tensors and data sets hold rows as the module takes them, and all else as X does."""
        width = _PREDICTION_COPIES * self.flat.widest
        if isinstance(X, Batches):
            blocks = X.inputs.subset(X.positions).blocks(width)
        elif isinstance(X, Tensor | torch.utils.data.Dataset):
            loader = self.get_iterator(self.get_dataset(X))
            blocks = ((slice(0), x.to(self.device)) for x, _ in loader)
        else:
            X = self.call.read_rows(X)
            blocks = self.network.device_rows(X, np.arange(X.shape[0]), self.device).blocks(width)
        for _, x in blocks:
            with self.in_mode(training), torch.set_grad_enabled(training):
                outputs = self.flat(x)
            yield outputs.to(device)

    def predict(self, X: Any) -> Array:
        if _has_classes(self):
            return self._labels.predictions(self._scores(X))
        values = self.network.target_scaling.invert(self._outputs(X))
        return values[:, 0] if values.shape[1] == 1 else values

    @available_if(_has_classes)
    def predict_proba(self, X: Any) -> Array:
        return self._labels.probabilities(self._scores(X) / self.network.temperature)

    @available_if(_has_classes)
    def decision_function(self, X: Any) -> Array:
        scores = self._scores(X)
        is_binary = scores.shape[1] == 2 and not self._labels.is_multilabel
        return np.diff(scores)[:, 0] * self.margin_scale if is_binary else scores

    def score(self, X: Any, y: Any) -> float:
        return (accuracy_score if _has_classes(self) else r2_score)(y, self.predict(X))

    def read_rows(self, X: Table, y: Any) -> Batches | None:
        """Prepare other rows for ``mean_loss``. Return None if their classes are unknown."""
        targets = self.call.read_targets(y)
        if targets is None:
            return None
        rows, rng = np.arange(len(targets)), self.call.rng("other")
        inputs = self.network.device_rows(self.call.read_rows(X), rows, self.device)
        coded = inputs.as_tensor(self.code(targets))
        return Batches(inputs, coded, np.ones(len(rows)), rows, _MEASURING_BATCH_ROWS, rng)

    def mean_loss(self, batches: Batches | None) -> float:
        if batches is None:
            return math.nan
        with self.in_mode(training=False):
            total = sum(self.validation_step(batch)["loss"] for batch in batches)
        return float(total) / batches.n_batches

    def validation_step(self, batch: Batch, **_: Any) -> dict[str, Tensor]:
        with torch.no_grad():
            outputs = self.flat(batch[0])
        return {"loss": self.criterion_(outputs, batch[1]) @ batch.weight, "y_pred": outputs}

    def get_loss(self, y_pred: Tensor, y_true: Tensor, *_: Any, **__: Any) -> Tensor:
        return self.criterion_(y_pred, y_true).mean()

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        return dataset if isinstance(dataset, Batches) else super().get_iterator(dataset, training)

    def set_mode(self, training: bool) -> None:
        self.flat.set_mode(training, holds_statistics=self.holds_statistics)

    @contextmanager
    def in_mode(self, training: bool) -> Iterator[None]:
        was_training = self.module_.training
        self.set_mode(training)
        yield
        self.set_mode(was_training)

    def _outputs(self, X: Any) -> Array:
        return np.vstack([to_numpy(block) for block in self.forward_iter(X)], dtype=np.float64)

    def _scores(self, X: Any) -> Array:
        network = self.network
        outputs = network.by_class(self._outputs(X))
        if self._labels.is_multilabel:
            outputs += network.offsets
        return self._labels.by_class(outputs, network.temperature)

    def _with_real_targets(self, callback: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        """A score is of the call's own rows, with y as the user gave it."""
        call, kwargs = self.call, dict(kwargs)
        if "y_pred" in kwargs:
            positions = to_numpy(kwargs["batch"].positions)
            kwargs["batch"] = kwargs["batch"][0][: len(positions)], call.y_of(positions)
            kwargs["y_pred"] = kwargs["y_pred"][: len(positions)].detach()
        for name in () if callback.use_caching else ("dataset_train", "dataset_valid"):
            if (rows := kwargs.get(name)) is not None:
                kwargs[name] = Dataset(rows.inputs.take(rows.positions), call.y_of(rows.positions))
        return kwargs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if _has_classes(self):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


@contextmanager
def _interrupts_as_stop(may_stop: bool) -> Iterator[None]:
    """Turn a KeyboardInterrupt into ``StopTraining``, unless it came from Ctrl-C."""
    if not may_stop:
        yield
        return
    signals: list[int] = []
    usual: Any = signal.getsignal(signal.SIGINT)
    can_be_signalled = callable(usual) and threading.current_thread() is threading.main_thread()

    def noting(number: int, frame: Any) -> None:
        signals.append(number)
        usual(number, frame)

    try:
        if can_be_signalled:
            signal.signal(signal.SIGINT, noting)
        yield
    except KeyboardInterrupt:
        if signals:
            raise
        raise StopTraining from None
    finally:
        if can_be_signalled:
            signal.signal(signal.SIGINT, usual)
