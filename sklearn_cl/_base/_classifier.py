"""What all classifiers share."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from .._labels import Labels, read_labels
from .._stages import score_of_unmet_class
from .._typing import Array, Table
from ._learner import BaseContinualLearner


class BaseContinualClassifier(ClassifierMixin, BaseContinualLearner):
    """Classes that may arrive at any time."""

    _labels: Labels
    _class_totals: Array

    def partial_fit(
        self,
        X: Table,
        y: Any,
        task_id: Any = None,
        *,
        classes: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn these rows, protect all earlier calls, and keep none of the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. Rows given twice count twice.
        y : array-like of shape (n_samples,)
            The labels. They may be new, and may all be the same.
        task_id : scalar or array-like of shape (n_samples,), default=None
            The task of all rows or of each. A new id starts a task, and a known one adds
            rows to it. Calls without an id share one task, which decays at every call.
        classes : array-like of shape (n_classes,), default=None
            Never required. Once it is given, a label outside it is an error.
        sample_weight : array-like of shape (n_samples,), default=None
            A row of weight 2 counts as that row twice.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        return self._learn_tasks(X, y, task_id, sample_weight, classes=classes)

    def decision_function(self, X: Table) -> Array:
        """Score each class, whichever task the rows come from.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes) or (n_samples,)
            Columns follow ``classes_``. With two classes there is one score per row,
            positive for ``classes_[1]``.
        """
        X = self._read_query(X)
        return self._decide(self._model, X)

    def predict(self, X: Table) -> Array:
        """Predict among all classes met so far, whichever task the rows come from.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The labels.
        """
        X = self._read_query(X)
        return self._predict(self._model, X)

    def staged_decision_function(self, X: Table) -> Iterator[Array]:
        """Yield what ``decision_function`` gave after each task. See ``keep_snapshots``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        stages : iterator of ndarray
            One array per entry of ``tasks_``. Columns follow the final ``classes_``, and
            a class that had not yet arrived scores below all that had.
        """
        X = self._read_query(X)
        return (self._decide(model, X) for model in self._stages())

    def staged_predict(self, X: Table) -> Iterator[Array]:
        """Yield what ``predict`` gave after each task. See ``keep_snapshots``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        stages : iterator of ndarray
            One array of labels per entry of ``tasks_``.
        """
        X = self._read_query(X)
        return (self._predict(model, X) for model in self._stages())

    def _by_class(self, outputs: Array, filler: Array | float) -> Array:
        """Sort columns as ``classes_``, filling in those of classes that came later."""
        columns = np.empty((len(outputs), len(self.classes_)))
        columns[:] = filler
        columns[:, : outputs.shape[1]] = outputs
        return columns[:, self._labels.sorted_outputs]

    def _scores(self, model: Any, X: Table) -> Array:
        outputs = self._outputs(model, X)
        return self._by_class(outputs, filler=score_of_unmet_class(outputs))

    def _decide(self, model: Any, X: Table) -> Array:
        scores = self._scores(model, X)
        return self._margin(scores[:, 1] - scores[:, 0]) if scores.shape[1] == 2 else scores

    def _margin(self, difference: Array) -> Array:
        """Turn the difference of two outputs, coded ±1, into one output coded ±1."""
        return difference / 2

    def _predict(self, model: Any, X: Table) -> Array:
        return self.classes_[self._scores(model, X).argmax(axis=1)]

    def _reset(self) -> None:
        super()._reset()
        self._labels = Labels()
        self._class_totals = np.zeros(0)

    def _count_classes(self, targets: Array, weight: Array, decay: float) -> float:
        new = np.bincount(targets, weight, len(self.classes_))
        old = decay * np.pad(self._class_totals, (0, len(new) - len(self._class_totals)))
        self._class_totals = old + new
        return float(np.abs(old / old.sum() - new / new.sum()).sum() / 2) if old.any() else 0.0

    def _declare_classes(self, classes: Any) -> None:
        if classes is not None:
            self._labels = self._labels.declare(classes)

    def _read_targets(self, y: Any) -> Array:
        return read_labels(y)

    def _encode(self, y: Array, weight: Array) -> tuple[Array, Array, int]:
        self._labels = self._labels.admit(y)
        self.classes_: Array = np.sort(self._labels.by_output)
        outputs = self._labels.encode(y)
        if self.class_weight and len(y):
            weight = weight * self._labels.weights(self.class_weight)[outputs]
        return outputs, weight, len(self.classes_)

    def _encode_known(self, y: Any) -> Array | None:
        y = read_labels(y)
        return self._labels.encode(y) if np.isin(y, self.classes_).all() else None
