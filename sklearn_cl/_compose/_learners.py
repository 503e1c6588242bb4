"""Teaching any incremental learner: this library's, a foreign one, or a wrapper around either."""

from collections.abc import Hashable
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

from .._utils.describe import describe
from .._utils.labels import in_one_type, read_labels
from .._utils.sklearn_compat import num_samples
from .._utils.typing import Array, Table

_WRAPPERS = (MultiOutputClassifier, MultiOutputRegressor, OneVsOneClassifier, OneVsRestClassifier)


def check_incremental(learner: Any) -> None:
    if isinstance(learner, TransformedTargetRegressor):
        raise TypeError(
            "TransformedTargetRegressor has no partial_fit. Give TaskSequence its regressor, and "
            "transform y yourself, the same way for every task: "
            "model.partial_fit(X, np.log1p(y), task_id), then np.expm1(model.predict(X))."
        )
    if not hasattr(learner, "partial_fit"):
        raise TypeError(
            f"{type(learner).__name__} has no partial_fit, so it cannot learn task after "
            "task. Use an incremental estimator, such as ContinualRidgeClassifier."
        )


def must_be_told_classes(learner: Any) -> bool:
    """A learner that takes task ids is trusted to take new classes as they come."""
    if not hasattr(learner, "partial_fit") or not is_classifier(learner):
        return False
    if isinstance(learner, MultiOutputClassifier):
        return must_be_told_classes(learner.estimator)
    return _accepts(learner, "classes") and not _accepts(learner, "task_id")


def all_classes(learner: Any, y: Any) -> Any:
    """Return the ``classes`` that the learner wants for these labels."""
    if isinstance(learner, MultiOutputClassifier):
        return [np.unique(column) for column in np.asarray(y).T]
    return np.unique(np.asarray(y))


def classes_of(learner: Any) -> Any:
    if isinstance(learner, MultiOutputClassifier):  # its partial_fit sets no classes_
        return [each.classes_ for each in learner.estimators_]
    return getattr(learner, "classes_", None)


def teach(
    learner: Any, X: Table, y: Any, task: Hashable, classes: Any, weight: Array | None
) -> None:
    """Call ``partial_fit`` with whatever the learner takes."""
    if must_be_told_classes(learner):
        _check_labels_known(y, getattr(learner, "classes_", classes))
    given = {"classes": classes, "sample_weight": weight}
    options = {name: value for name, value in given.items() if value is not None}
    inner = learner
    while isinstance(inner, _WRAPPERS):
        inner = inner.estimator
    if task is None or not _accepts(inner, "task_id"):
        learner.partial_fit(X, y, **options)
    elif inner is learner:
        learner.partial_fit(X, y, task_id=task, **options)
    else:
        # A wrapper passes on nothing but what is routed, and takes a string for a list of rows.
        ids = np.full(num_samples(y), task) if isinstance(task, str | bytes) else task
        with config_context(enable_metadata_routing=True):
            if weight is not None:
                inner.set_partial_fit_request(sample_weight=True)
            learner.partial_fit(X, y, task_id=ids, **options)


def described(learner: Any) -> dict[str, str]:
    return {name: describe(value) for name, value in learner.get_params(deep=False).items()}


def follow_parameters(learner: Any, template: Any, before: dict[str, str]) -> None:
    """Give a fitted learner the parameters of its template that differ from ``before``."""
    values = template.get_params(deep=False)
    changed = [name for name, now in described(template).items() if now != before.get(name)]
    if "estimator" in changed and isinstance(learner, _WRAPPERS):
        for inner in getattr(learner, "estimators_", ()):
            follow_parameters(inner, template.estimator, described(learner.estimator))
    learner.set_params(**{name: clone(values[name], safe=False) for name in changed})


def _accepts(learner: Any, name: str) -> bool:
    return name in signature(learner.partial_fit).parameters


def _check_labels_known(y: Any, classes: Any) -> None:
    """Some of scikit-learn's classifiers silently take an unknown label for "none of them"."""
    if classes is None or np.ndim(y) != 1:
        return
    known, labels = in_one_type(read_labels(classes, "classes"), read_labels(y))
    if len(unknown := np.setdiff1d(labels, known)):
        raise ValueError(
            f"y holds {unknown.tolist()}, outside classes={known.tolist()}. This learner takes no "
            "late classes: list them all at the first call, or use one of this library's."
        )
