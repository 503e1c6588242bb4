"""The methods of a ``TaskSequence`` that look after a model in production."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from .._base import relabel_stage
from .._utils.tables import as_table
from .._utils.typing import Array, Table
from ._chain import Chain
from ._learners import described, follow_parameters
from ._responses import RespondingSequence, learner_has


class RunningSequence(RespondingSequence):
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
        return self._ask("drift_report", X, y)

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
        task_id : scalar
            One of ``tasks_``.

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
            ``X``, ``y``, ``sample_weight``, ``task_id`` and ``is_validation``.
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
