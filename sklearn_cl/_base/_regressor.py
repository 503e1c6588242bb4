"""What all regressors share."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array

from .._utils.kinds import DATE, DURATION, ZONED_DATE, column_kinds
from .._utils.tables import as_table
from .._utils.typing import Array, Table
from ._call import Call
from ._fitted import fitted
from ._learner import BaseContinualLearner
from ._state import LearnerState

_TIMES = {DATE, ZONED_DATE, DURATION, "m", "M"}


class BaseContinualRegressor(RegressorMixin, BaseContinualLearner):
    """One or several numeric targets."""

    n_outputs_ = fitted(lambda state: state.n_targets)

    def partial_fit(
        self, X: Table, y: Any, task_id: Any = None, *, sample_weight: Any = None
    ) -> Self:
        """Learn these rows, and protect all earlier calls without needing their rows again.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. A call that repeats an earlier one under the same id is skipped.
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
        now, X = self._read_query(X, only_predicts=True)
        return now._predict(now._state.model, X)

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
        now, X = self._read_query(X, only_predicts=True)
        return (now._predict(model, X) for model in now._state.stages)

    def _predict(self, model: Any, X: Table) -> Array:
        return of_targets(np.vstack(list(self._backend().output_blocks(self._state, model, X))))

    def _read_targets(self, state: LearnerState, y: Any) -> Array:
        return read_targets(y, state.n_targets, self)

    def _encode(self, state: LearnerState, call: Call) -> tuple[LearnerState, Call]:
        n_targets = call.targets.shape[1]
        return replace(state, n_targets=n_targets), replace(call, n_outputs=n_targets)

    def _encode_known(self, state: LearnerState, y: Any) -> Array:
        return self._read_targets(state, y)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def read_targets(y: Any, n_targets: int | None, estimator: Any) -> Array:
    """Return y with a column for each target."""
    y = as_table(y)
    if {*column_kinds(y), getattr(getattr(y, "dtype", None), "kind", "")} & _TIMES:
        raise ValueError(
            "y holds dates or durations, whose unit would change with their type. Pass numbers, "
            "such as y.dt.total_seconds()."
        )
    y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y", estimator=estimator)
    y = y.reshape(len(y), -1)
    if n_targets not in {None, y.shape[1]}:
        raise ValueError(
            f"y has {y.shape[1]} targets, but earlier calls had {n_targets}. "
            "Pass the same targets every time, or start anew with fit."
        )
    return y


def check_coverage(coverage: Any) -> None:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9. Got {coverage!r}.")


def of_targets(values: Array) -> Array:
    """Drop the axis of targets if there is only one."""
    return values[:, 0] if values.shape[1] == 1 else values
