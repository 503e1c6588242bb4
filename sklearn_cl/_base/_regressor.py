"""What all regressors share."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array

from .._typing import Array, Table
from ._learner import BaseContinualLearner


class BaseContinualRegressor(RegressorMixin, BaseContinualLearner):
    """One or several numeric targets."""

    def partial_fit(
        self, X: Table, y: Any, task_id: Any = None, *, sample_weight: Any = None
    ) -> Self:
        """Learn these rows, protect all earlier calls, and keep none of the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. Rows given twice count twice.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        task_id : scalar or array-like of shape (n_samples,), default=None
            The task of all rows or of each. A new id starts a task, and a known one adds
            rows to it. Calls without an id share one task, which decays at every call.
        sample_weight : array-like of shape (n_samples,), default=None
            A row of weight 2 counts as that row twice.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        return self._learn_tasks(X, y, task_id, sample_weight)

    def predict(self, X: Table) -> Array:
        """Predict the targets, whichever task the rows come from.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions.
        """
        X = self._read_query(X)
        return self._predict(self._model, X)

    def staged_predict(self, X: Table) -> Iterator[Array]:
        """Yield what ``predict`` gave after each task. See ``keep_snapshots``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        stages : iterator of ndarray
            One prediction per entry of ``tasks_``.
        """
        X = self._read_query(X)
        return (self._predict(model, X) for model in self._stages())

    def _predict(self, model: Any, X: Table) -> Array:
        outputs = self._outputs(model, X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _read_targets(self, y: Any) -> Array:
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y", estimator=self)
        y = y.reshape(len(y), -1)
        if self._model is None:
            self.n_outputs_: int = y.shape[1]
        elif y.shape[1] != self.n_outputs_:
            raise ValueError(
                f"y has {y.shape[1]} targets, but earlier calls had {self.n_outputs_}. "
                "Pass the same targets every time, or start anew with fit."
            )
        return y

    def _encode(self, y: Array, weight: Array) -> tuple[Array, Array, int]:
        return y, weight, y.shape[1]

    def _encode_known(self, y: Any) -> Array:
        return self._read_targets(y)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
