"""The skorch net as callbacks see it: one that predicts real labels, or y in its own units."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from skorch import NeuralNet
from skorch.callbacks.scoring import ScoringBase
from skorch.dataset import Dataset
from torch import Tensor

from ..._base import Call, Labels
from ..._utils.typing import Array
from ..networks import Network
from ..tensors import FlatModule, to_numpy
from ._batches import Batches

_PREDICTION_COPIES = 8


class StopTraining(Exception):
    """A callback has asked for training to end."""


class Subject(NamedTuple):
    """What is being trained, and on what."""

    flat: FlatModule
    network: Network
    call: Call
    margin_scale: float


def _has_classes(net: "CallbackNet") -> bool:
    return net.subject.call.labels is not None


class CallbackNet(NeuralNet):
    subject: Subject
    holds_statistics: bool

    @property
    def classes_(self) -> Array:
        return self._labels.classes

    @property
    def _labels(self) -> Labels:
        if self.subject.call.labels is None:
            raise AttributeError("A regressor has no classes_.")
        return self.subject.call.labels

    def notify(self, method_name: str, **kwargs: Any) -> None:
        getattr(self, method_name)(self, **kwargs)
        if not self.callbacks_:
            return
        stream = self.subject.flat.random_stream
        assert stream is not None
        # skorch's callbacks end training with a KeyboardInterrupt, once an epoch is over.
        with stream.installed(), _interrupts_as_stop(method_name == "on_epoch_end"):
            for _, callback in self.callbacks_:
                is_scoring = isinstance(callback, ScoringBase)
                arguments = self._with_real_targets(callback, kwargs) if is_scoring else kwargs
                getattr(callback, method_name)(self, **arguments)

    def forward_iter(self, X: Any, training: bool = False, device: Any = "cpu") -> Iterator[Tensor]:
        """Tensors and data sets hold rows as the module takes them, and all else as X does."""
        flat, network, call, _ = self.subject
        if isinstance(X, Batches):
            blocks = X.inputs.subset(X.positions).blocks(_PREDICTION_COPIES * flat.widest)
        elif isinstance(X, Tensor | torch.utils.data.Dataset):
            loader = self.get_iterator(self.get_dataset(X))
            blocks = ((slice(0), x.to(self.device)) for x, _ in loader)
        else:
            X = call.read_rows(X)
            rows = network.read(X, np.arange(X.shape[0]), self.device)
            blocks = rows.blocks(_PREDICTION_COPIES * flat.widest)
        for _, x in blocks:
            with self.in_mode(training), torch.set_grad_enabled(training):
                outputs = flat(x)
            yield outputs.to(device)

    def predict(self, X: Any) -> Array:
        if _has_classes(self):
            return self._labels.predictions(self._scores(X))
        values = self.subject.network.target_scaling.invert(self._outputs(X))
        return values[:, 0] if values.shape[1] == 1 else values

    @available_if(_has_classes)
    def predict_proba(self, X: Any) -> Array:
        return self._labels.probabilities(self._scores(X) / self.subject.network.temperature)

    @available_if(_has_classes)
    def decision_function(self, X: Any) -> Array:
        scores = self._scores(X)
        is_binary = scores.shape[1] == 2 and not self._labels.is_multilabel
        return np.diff(scores)[:, 0] * self.subject.margin_scale if is_binary else scores

    def score(self, X: Any, y: Any) -> float:
        return (accuracy_score if _has_classes(self) else r2_score)(y, self.predict(X))

    def set_mode(self, training: bool) -> None:
        self.subject.flat.set_mode(training, holds_statistics=self.holds_statistics)

    @contextmanager
    def in_mode(self, training: bool) -> Iterator[None]:
        was_training = self.module_.training
        self.set_mode(training)
        yield
        self.set_mode(was_training)

    def _outputs(self, X: Any) -> Array:
        return np.vstack([to_numpy(block) for block in self.forward_iter(X)], dtype=np.float64)

    def _scores(self, X: Any) -> Array:
        network = self.subject.network
        outputs = network.by_class(self._outputs(X))
        if self._labels.is_multilabel:
            outputs += network.offsets
        return self._labels.by_class(outputs, network.temperature)

    def _with_real_targets(self, callback: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        """A score is of the call's own rows, with y as the user gave it."""
        call, kwargs = self.subject.call, dict(kwargs)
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
