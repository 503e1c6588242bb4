"""A classifier as it would be if it were told the task of each row."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.utils.metaestimators import available_if

from .._typing import Array, Table


def check_ranks_classes(model: Any) -> None:
    has_scores = hasattr(model, "decision_function") or hasattr(model, "predict_proba")
    if not (is_classifier(model) and has_scores):
        raise ValueError(
            "task_aware=True chooses among a task's classes, so it needs a classifier with "
            "decision_function or predict_proba. Leave task_aware out."
        )


def among_classes(model: Any, trained: Array, y: Any) -> Any:
    """Restrict a model to the classes that a task had in training or has in ``y``."""
    if np.ndim(y) > 1 and np.shape(y)[1] > 1:
        raise ValueError("task_aware=True needs one class a row, but y has several columns.")
    is_own = np.isin(model.classes_, np.union1d(trained, np.unique(y)))
    return AmongClasses(model, is_own) if is_own.any() else model


class AmongClasses(ClassifierMixin, BaseEstimator):
    def __init__(self, model: Any, is_own: Array) -> None:
        self.model, self.is_own = model, is_own
        self.classes_ = np.asarray(model.classes_)[is_own]

    def predict(self, X: Table) -> Array:
        return self.classes_[self._scores(X).argmax(axis=1)]

    def decision_function(self, X: Table) -> Array:
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Table) -> Array:
        chances = self.model.predict_proba(X)[:, self.is_own] + np.finfo(float).tiny
        return chances / chances.sum(axis=1, keepdims=True)

    def _scores(self, X: Table) -> Array:
        if not hasattr(self.model, "decision_function"):
            return self.predict_proba(X)
        scores = self.model.decision_function(X)
        return (np.outer(scores, [-0.5, 0.5]) if scores.ndim == 1 else scores)[:, self.is_own]
