"""The methods that a ``TaskSequence`` hands on to its learner, with any rows transformed."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._core.classifier import is_multilabel_learner, relabel_stage, score_of_unmet_class
from .._core.items import with_targets
from .._core.rows import together
from .._core.tables import as_table
from .._core.task_estimator import TaskEstimator
from .._typing import Array, Table
from ..features import is_growing
from ._chain import Chain, SequenceState, classes_of, described, follow_parameters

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
    """All that a ``TaskSequence`` does beside learning."""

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

    def score(self, X: Table, y: Any = None, sample_weight: Any = None) -> float:
        """Return the learner's own score, over all rows together.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        y : array-like, default=None
            The true targets. None takes them from a torch Dataset whose items are pairs (x, y).
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        score : float
            Accuracy for most classifiers, and R² for most regressors.
        """
        state = self._as_of_now()._state
        X, y, sample_weight = together(*with_targets(X, y), sample_weight)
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

    @available_if(learner_has("predict_interval"))
    def predict_interval(self, X: Table, coverage: float = 0.9) -> Array:
        """Transform the rows, and return the learner's ``predict_interval``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        coverage : float, default=0.9
            The share of new targets that the intervals are to hold.

        Returns
        -------
        intervals : ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and the upper end.
        """
        return self._ask("predict_interval", X, coverage)

    @available_if(learner_has("predict_quantiles"))
    def predict_quantiles(self, X: Table, quantiles: Any) -> Array:
        """Transform the rows, and return the learner's ``predict_quantiles``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        quantiles : array-like of shape (n_quantiles,)
            Each between 0 and 1.

        Returns
        -------
        values : ndarray of shape (n_samples, n_quantiles) or (n_samples, n_targets, n_quantiles)
            In the order of ``quantiles``.
        """
        return self._ask("predict_quantiles", X, quantiles)

    @available_if(learner_has("explain"))
    def explain(self, X: Table) -> Any:
        """Transform the rows, and return the learner's ``explain``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.

        Returns
        -------
        contributions : data frame or ndarray
            Of the columns that the learner gets from the transformers.
        """
        return self._ask("explain", X)

    @available_if(learner_has("novelty_score"))
    def novelty_score(self, X: Table) -> Array:
        """Transform the rows, and return the learner's ``novelty_score``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Higher for stranger rows.
        """
        return self._ask("novelty_score", X)

    @available_if(learner_has("drift_report"))
    def drift_report(self, X: Table, y: Any = None) -> Any:
        """Transform the rows, and return the learner's ``drift_report``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The batch.
        y : array-like, default=None
            Its targets, if they are known yet.

        Returns
        -------
        report : DriftReport
            Its columns are those that the learner gets from the transformers.
        """
        return self._ask("drift_report", *together(X, y))

    @available_if(learner_has("unlearn"))
    def unlearn(self, X: Table, y: Any, task_id: Any = None, *, sample_weight: Any = None) -> Self:
        """Transform the rows, and have the learner unlearn them. All snapshots are dropped.

        What the transformers took from the first task stays.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows, as they were learned.
        y : array-like
            Their targets.
        task_id : scalar or array-like of shape (n_samples,), default=None
            The task with which they were learned, unless ``task_column`` gives it.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights with which they were learned.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        X, y, task_id, sample_weight = together(X, y, task_id, sample_weight)
        with self._writers_turn():
            now = self._as_of_now()
            state, chain = now._state, Chain(now._state.model).detached()
            rows, ids = now._transformed(state, X), now._task_ids(as_table(X), task_id)
            chain.learner.unlearn(rows, y, ids, sample_weight=sample_weight)
            tasks = tuple(chain.learner.tasks_)
            self._state = replace(state, model=chain.estimator, tasks=tasks, snapshots=())
        return self

    @available_if(learner_has("forget"))
    def forget(self, task_id: Any) -> Self:
        """Have the learner forget a task. What the transformers took from the first task stays.

        Parameters
        ----------
        task_id : scalar or list
            One of ``tasks_``, or several.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        return self._with_changed_learner(lambda learner: learner.forget(task_id))

    @available_if(learner_has("forget"))
    def refit(self) -> Self:
        """Fit the learner again on its stand-ins, under its parameters as they are now.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        return self._with_changed_learner(lambda learner: learner.refit())

    @available_if(learner_has("stand_ins"))
    def stand_ins(self) -> Any:
        """Return the learner's ``stand_ins``, which are of the transformed rows.

        Returns
        -------
        stand_ins : Bunch
            ``X``, ``y``, ``expected``, ``sample_weight``, ``task_id`` and ``is_validation``.
        """
        return Chain(self._as_of_now()._state.model).learner.stand_ins()

    def _with_changed_learner(self, change: Callable[[Any], Any]) -> Self:
        with self._writers_turn():
            now = self._as_of_now()
            now._check_parameters(state := now._state)
            chain, template = Chain(state.model).detached(), Chain(now.estimator).learner
            follow_parameters(chain.learner, template, state.learner_params)
            change(chain.learner)
            tasks, params = tuple(chain.learner.tasks_), described(template)
            self._state = replace(state, model=chain.estimator, tasks=tasks, learner_params=params)
        return self

    @available_if(learner_has("relabel"))
    def relabel(self, mapping: Mapping[Any, Any]) -> Self:
        """Rename, merge or retire the learner's classes, in the snapshots too.

        Parameters
        ----------
        mapping : dict
            From an old label to its new one, or to None to retire it.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        with self._writers_turn():
            state = self._as_of_now()._state
            chain = Chain(state.model)
            learner = copy(chain.learner).relabel(mapping)
            snapshots = tuple(
                each.with_learner(relabel_stage(each.learner, learner, mapping)).estimator
                for each in map(Chain, state.snapshots)
            )
            model = chain.with_learner(learner).estimator
            self._state = replace(state, model=model, snapshots=snapshots)
        return self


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
