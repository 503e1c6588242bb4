"""What ``evaluate_stream`` does to a ``TaskSequence``, beyond the public methods."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from .._typing import Table
from ._chain import Chain
from ._task_sequence import TaskSequence


def freeze_transformers(model: TaskSequence, X: Table, y: Any) -> None:
    """Fit the transformers of a new model as its first call would, and learn nothing yet."""
    state, X, y = model._validate_call(None, X, y)
    chain, _ = state.chain.fit_transformers(model._inputs(X), y, None, is_frozen=False)
    model._state = replace(state, model=chain.estimator, is_frozen=True)


def transformed(model: TaskSequence, X: Table) -> Table:
    """Return rows as the model's learner takes them."""
    return model._transform(model._state, X)


def fitted_jointly(model: TaskSequence, X: Table, y: Any) -> TaskSequence:
    """Return a clone whose estimator has had an ordinary ``fit`` on all these rows."""
    joint = clone(model)
    state, X, y = joint._validate_call(None, X, y)
    # Most classifiers refuse a single class, for which there is only one answer.
    is_trivial = Chain(model.estimator).must_be_told_classes and len(np.unique(y)) == 1
    estimator = DummyClassifier() if is_trivial else state.model
    return joint._with_state(replace(state, model=estimator.fit(joint._inputs(X), y)))
