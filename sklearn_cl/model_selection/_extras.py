"""What ``evaluate_stream`` measures on request: a model of all rows, and loss curves."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from .._chain import Chain
from .._sequence import TaskSequence
from .._typing import Table
from ..datasets import TaskStream


def fitted_jointly(model: TaskSequence, X: Table, y: Any) -> TaskSequence:
    """Return a clone whose estimator has had an ordinary ``fit`` on all these rows."""
    joint = clone(model)
    joint._check_columns(X, reset=True)
    # Most classifiers refuse a single class, for which there is only one answer.
    is_trivial = Chain(model.estimator).must_be_told_classes and len(np.unique(y)) == 1
    estimator = DummyClassifier() if is_trivial else clone(model.estimator)
    joint._adopt(estimator.fit(model._without_task_column(X), y))
    return joint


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
