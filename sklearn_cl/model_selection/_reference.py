"""The model of all rows so far, against which a stream's scores are set."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from .._chain import Chain
from .._sequence import TaskSequence
from .._typing import Table


def fitted_jointly(model: TaskSequence, X: Table, y: Any) -> TaskSequence:
    """Return a clone whose estimator has had an ordinary ``fit`` on all these rows."""
    joint = clone(model)
    joint._check_columns(X, reset=True)
    # Most classifiers refuse a single class, for which there is only one answer.
    is_trivial = Chain(model.estimator).must_be_told_classes and len(np.unique(y)) == 1
    estimator = DummyClassifier() if is_trivial else clone(model.estimator)
    joint._adopt(estimator.fit(model._without_task_column(X), y))
    return joint
