"""The methods that pass transformed rows on to a ``TaskSequence``'s learner."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._base import TaskEstimator, is_multilabel_learner, score_of_unmet_class
from .._utils.typing import Array, Table
from ..features import is_growing
from ._chain import Chain
from ._learners import classes_of
from ._state import SequenceState

_OF_SOME_LEARNERS = {
    "predict_proba",
    "predict_interval",
    "novelty_score",
    "drift_report",
    "unlearn",
}


def learner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(Chain(getattr(self, "estimator_", self.estimator)).learner, method)


class RespondingSequence(TaskEstimator):
    @abstractmethod
    def _transformed(self, state: SequenceState, X: Table) -> Table:
        """Return rows as the learner takes them."""

    @available_if(learner_has("predict"))
    def predict(self, X: Table, return_std: bool = False) -> Any:
        """Transform the rows, and return the learner's ``predict``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        return_std : bool, default=False
            Whether to ask the learner for standard deviations too.

        Returns
        -------
        predictions : ndarray
            One entry per row. Under ``return_std``, a pair of such arrays.
        """
        if return_std:
            return self._ask("predict", X, return_std=True)
        return self._respond("predict", X)

    @available_if(learner_has("predict"))
    def staged_predict(self, X: Table) -> Iterator[Array]:
        """Yield what ``predict`` gave after each task.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.

        Returns
        -------
        stages : iterator of ndarray
            One array per entry of ``tasks_``.
        """
        return self._respond_in_stages("predict", X)

    @available_if(learner_has("predict_proba"))
    def predict_proba(self, X: Table) -> Array:
        """Transform the rows, and return the learner's ``predict_proba``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.

        Returns
        -------
        probabilities : ndarray
            One entry per row.
        """
        return self._respond("predict_proba", X)

    @available_if(learner_has("predict_proba"))
    def staged_predict_proba(self, X: Table) -> Iterator[Array]:
        """Yield what ``predict_proba`` gave after each task.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.

        Returns
        -------
        stages : iterator of ndarray
            One array per entry of ``tasks_``. Columns follow the final ``classes_``.
        """
        return self._respond_in_stages("predict_proba", X)

    @available_if(learner_has("decision_function"))
    def decision_function(self, X: Table) -> Array:
        """Transform the rows, and return the learner's ``decision_function``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.

        Returns
        -------
        scores : ndarray
            One entry per row.
        """
        return self._respond("decision_function", X)

    @available_if(learner_has("decision_function"))
    def staged_decision_function(self, X: Table) -> Iterator[Array]:
        """Yield what ``decision_function`` gave after each task.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.

        Returns
        -------
        stages : iterator of ndarray
            One array per entry of ``tasks_``. Columns follow the final ``classes_``.
        """
        return self._respond_in_stages("decision_function", X)

    def score(self, X: Table, y: Any, sample_weight: Any = None) -> float:
        """Return the learner's own score, over all rows together.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        y : array-like
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        score : float
            Accuracy for most classifiers, and R² for most regressors.
        """
        state = self._as_of_now()._state
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        return Chain(state.model).learner.score(self._transformed(state, X), y, **options)

    def _ask(self, method: str, X: Table, *args: Any, **options: Any) -> Any:
        state = self._as_of_now()._state
        ask = getattr(Chain(state.model).learner, method)
        return ask(self._transformed(state, X), *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in _OF_SOME_LEARNERS and "estimator" in vars(self):
            getattr(Chain(getattr(self, "estimator_", self.estimator)).learner, name)  # says why
        return object.__getattribute__(self, name)

    def _respond(self, method: str, X: Table) -> Array:
        state = self._as_of_now()._state
        return _response(
            method, classes_of(Chain(state.model).learner), state.model, self._transformed(state, X)
        )

    def _respond_in_stages(self, method: str, X: Table) -> Iterator[Array]:
        state = self._as_of_now()._state
        stages, classes = state.stages, classes_of(Chain(state.model).learner)
        if any(map(is_growing, Chain(state.model).transformers)):
            rows = (self._transformed(replace(state, model=stage), X) for stage in stages)
            return map(partial(_response, method, classes), stages, rows)
        X = self._transformed(state, X)
        return (_response(method, classes, stage, X) for stage in stages)


def _response(method: str, classes: Any, stage: Any, X: Table) -> Array:
    """Call the method of the learner in ``stage``, with a column for each of ``classes``."""
    learner = Chain(stage).learner
    values = getattr(learner, method)(X)
    met = classes_of(learner)
    is_decision = method == "decision_function"
    if is_multilabel_learner(learner):  # late labels come last
        missing = [(0, 0), (0, len(classes) - len(met))]
        return np.pad(values, missing, constant_values=-1 if is_decision else 0)
    if method == "predict" or classes is None or len(met) == len(classes):
        return values
    values = np.column_stack([-values, values]) if values.ndim == 1 else values
    columns = np.zeros((len(values), len(classes)))
    columns[:] = score_of_unmet_class(values) if is_decision else 0
    columns[:, np.searchsorted(classes, met.astype(classes.dtype))] = values
    return np.diff(columns)[:, 0] / 2 if is_decision and columns.shape[1] == 2 else columns
