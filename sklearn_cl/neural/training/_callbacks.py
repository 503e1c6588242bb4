"""skorch callbacks: this library's own, and what it needs to know of the user's."""

import io
import pickle
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from inspect import isroutine, signature
from typing import Any

from skorch.callbacks import Callback
from skorch.callbacks.scoring import ScoringBase
from torch import Tensor
from tqdm.auto import tqdm

from ..._utils.typing import Pair
from ..tensors import to_numpy


class EpochBar(Callback):
    """One progress bar over a call's epochs."""

    def __init__(self, label: str) -> None:
        self.label = label

    def on_train_begin(self, net: Any, **_: Any) -> None:
        self._bar = tqdm(desc=self.label, total=net.max_epochs, unit="epoch")

    def on_train_end(self, net: Any, **_: Any) -> None:
        self._bar.close()

    def on_epoch_end(self, net: Any, **_: Any) -> None:
        self._bar.set_postfix(loss=net.history[-1, "train_loss"], refresh=False)
        self._bar.update()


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


def monitored(callbacks: Sequence[Any] | None) -> set[str]:
    """Return the entries of the history that some callback watches, and none makes."""
    objects = [_unnamed(each) for each in callbacks or ()]
    names = [getattr(each, "monitor", None) for each in objects]
    watched = {name.removesuffix("_best") for name in names if isinstance(name, str)}
    return watched - {each.name for each in objects if isinstance(each, ScoringBase)}


def needs_validation_rows(callbacks: Sequence[Any] | None) -> bool:
    scorers = [each for each in map(_unnamed, callbacks or ()) if isinstance(each, ScoringBase)]
    is_watched = not monitored(callbacks).isdisjoint({"valid_loss", "valid_acc"})
    return is_watched or not all(scorer.on_train for scorer in scorers)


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


def _unnamed(entry: Any) -> Any:
    return entry[1] if isinstance(entry, tuple | list) else entry


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Tensor):
        return to_numpy(value)
    if not _holds_tensor(value):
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


def _holds_tensor(value: Any) -> bool:
    finder = _TensorFinder(io.BytesIO())
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        finder.dump(value)
    return finder.found
