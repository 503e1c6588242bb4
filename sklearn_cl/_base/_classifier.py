"""What all classifiers share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from .._utils.labels import read_labels
from .._utils.typing import Array, Table
from ._call import Call
from ._fitted import fitted
from ._labels import Labels
from ._learner import BaseContinualLearner
from ._state import LearnerState


def score_of_unmet_class(scores: Array) -> Array:
    """Return a score that loses to every class met, and is finite, as metrics require."""
    return scores.min(axis=1, keepdims=True) - 1


class BaseContinualClassifier(ClassifierMixin, BaseContinualLearner):
    """Classes that may arrive at any time."""

    _parameter_constraints = BaseContinualLearner._parameter_constraints | {
        "class_weight": [dict, None]
    }

    classes_ = fitted(lambda state: state.labels.classes)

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
        now, X = self._read_query(X)
        return now._decide(now._state.model, X)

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
        now, X = self._read_query(X)
        return now._predict(now._state.model, X)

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
        now, X = self._read_query(X)
        return (now._decide(model, X) for model in now._state.stages)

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
        now, X = self._read_query(X)
        return (now._predict(model, X) for model in now._state.stages)

    def _by_class(self, outputs: Array, filler: Array | float) -> Array:
        """Sort columns as ``classes_``, filling in those of classes that came later."""
        order = self._state.labels.sorted_outputs
        columns = np.empty((len(outputs), len(order)))
        columns[:] = filler
        columns[:, : outputs.shape[1]] = outputs
        return columns[:, order]

    def _score_blocks(self, model: Any, X: Table) -> Iterator[Array]:
        for outputs in self._backend().output_blocks(self._state, model, X):
            yield self._by_class(outputs, filler=score_of_unmet_class(outputs))

    def _decide(self, model: Any, X: Table) -> Array:
        scores = np.vstack(list(self._score_blocks(model, X)))
        if scores.shape[1] != 2:
            return scores
        return (scores[:, 1] - scores[:, 0]) * self._backend().margin_scale

    def _predict(self, model: Any, X: Table) -> Array:
        best = [scores.argmax(axis=1) for scores in self._score_blocks(model, X)]
        return self.classes_[np.concatenate(best)]

    def _read_targets(self, state: LearnerState, y: Any) -> Array:
        return read_labels(y)

    def _prepare(
        self, state: LearnerState, X: Table, y: Array, classes: Any, is_stream: bool
    ) -> Any:
        labels = state.labels or Labels()
        if classes is not None:
            labels = labels.declare(classes)
        if is_stream and self._backend().has_fixed_outputs(state, X):
            labels = labels.admit(y)  # fit takes no classes, so it tells them all itself
        return replace(state, labels=labels)

    def _count_classes(self, state: LearnerState, y: Array, weight: Array) -> int:
        assert state.labels is not None
        return len(state.labels.admit(y[weight > 0]).by_output)

    def _encode(self, state: LearnerState, call: Call) -> tuple[LearnerState, Call]:
        assert state.labels is not None
        labels = state.labels.admit(call.targets)
        outputs, weight = labels.encode(call.targets), call.weight
        if self.class_weight:
            weight = weight * labels.weights(self.class_weight)[outputs]
        new = np.bincount(outputs, weight, len(labels.by_output))
        old = np.zeros(0) if state.class_totals is None else state.class_totals
        old = call.decay * np.pad(old, (0, len(new) - len(old)))
        is_mixed = old.any() and new.any()
        return replace(state, labels=labels, class_totals=old + new), replace(
            call,
            targets=outputs,
            weight=weight,
            n_outputs=len(new),
            classes=labels.by_output,
            label_shift=float(np.abs(old / old.sum() - new / new.sum()).sum() / 2)
            if is_mixed
            else 0.0,
        )

    def _encode_known(self, state: LearnerState, y: Any) -> Array | None:
        assert state.labels is not None
        y = read_labels(y)
        return state.labels.encode(y) if state.labels.holds(y) else None
