"""Each task's loss, measured while a net trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._chain import Chain
from .._sequence import TaskSequence
from ..datasets import TaskStream


@contextmanager
def recording_losses(
    model: TaskSequence, train: TaskStream, measured: TaskStream, every: int | None
) -> Iterator[Any]:
    """Have the net in a new ``model`` measure its loss on each task while it learns ``train``."""
    template = Chain(model.estimator).learner
    if not hasattr(template, "_loss_recorder"):
        raise ValueError(f"curves needs one of this library's nets, not {type(template).__name__}.")
    model._freeze_on(*train[0][:2])
    net = Chain(model.estimator_).learner
    recorder = net._loss_recorder([(model._prepare(X), y) for X, y, _ in measured], every)
    own_callbacks, net.callbacks = net.callbacks, [*(net.callbacks or ()), recorder]
    yield recorder
    Chain(model.estimator_).learner.callbacks = own_callbacks
