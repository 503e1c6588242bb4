"""Each task's loss, measured while a net trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._compose import Chain, TaskSequence, freeze_transformers, transformed
from ..datasets import TaskStream


@contextmanager
def recording_losses(
    model: TaskSequence, train: TaskStream, measured: TaskStream, every: int | None
) -> Iterator[Any]:
    """Have the net in a new ``model`` measure its loss on each task while it learns ``train``."""
    from ..neural import LossRecorder, is_net  # only now, as it imports torch

    template = Chain(model.estimator).learner
    if not is_net(template):
        raise ValueError(f"curves needs one of this library's nets, not {type(template).__name__}.")
    freeze_transformers(model, *train[0][:2])
    net = Chain(model.estimator_).learner
    recorder = LossRecorder([(transformed(model, X), y) for X, y, _ in measured], every)
    own_callbacks, net.callbacks = net.callbacks, [*(net.callbacks or ()), recorder]
    yield recorder
    Chain(model.estimator_).learner.callbacks = own_callbacks
