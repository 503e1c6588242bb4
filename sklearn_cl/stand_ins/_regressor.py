"""The regressor on stand-ins."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from .._core.learner import check_coverage, of_targets, r2_on, read_targets
from .._core.state import fitted
from .._storage import stored_estimator
from .._typing import Array, Seed, Table
from ..reading import ColumnList
from ._docs import documented, stand_in_docs
from ._estimator import StandInEstimator
from ._queries import noise_of, tables_by_stage
from ._state import StandInState


@stored_estimator
@stand_in_docs
class ContinualRegressor(RegressorMixin, StandInEstimator):
    """Predict numbers from raw tables or texts that arrive task after task, and keep stand-ins.

    Each task is replaced by made-up rows, which are drawn from a small model of it. An ordinary
    estimator is then refitted on the stand-ins of all tasks. X is a frame or an array of numbers,
    booleans, categories, dates, text and gaps, or a list of strings. New categories and columns
    may come at any time.

    Parameters
    ----------
    %(estimator)s
    %(keeping)s

    Attributes
    ----------
    n_outputs_ : int
        The number of targets.
    noise_variance_ : float or ndarray of shape (n_targets,)
        The mean squared error that is to be expected on new rows.
    %(attributes)s

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_cl import ContinualRegressor
    >>> may = pd.DataFrame({"town": ["Ayr", "Rye"] * 20, "area": range(40, 80)})
    >>> june = may.assign(town="Ely", garden=True)
    >>> model = ContinualRegressor(random_state=0).partial_fit(may, 2 * may["area"], "may")
    >>> model = model.partial_fit(june, 2 * june["area"] + 50, "june")
    >>> model.predict(pd.concat([may[10:11], june[10:11]])).round(-1)
    array([100., 150.])
    >>> model.stand_ins().X.shape
    (240, 3)
    """

    n_outputs_ = fitted(lambda state: state.n_targets)
    noise_variance_ = fitted(lambda state: of_targets(noise_of(state).variance[None])[0])
    score = r2_on

    def __init__(
        self,
        estimator: Any = None,
        *,
        categorical_columns: ColumnList = None,
        text_columns: ColumnList = None,
        id_columns: ColumnList = None,
        ignore_columns: ColumnList = None,
        monotonic_cst: Any = None,
        decay: float | str = 1.0,
        window: int | None = None,
        group_size: int | str = "auto",
        max_stand_ins: int = 1_000_000,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.categorical_columns = categorical_columns
        self.text_columns = text_columns
        self.id_columns = id_columns
        self.ignore_columns = ignore_columns
        self.monotonic_cst = monotonic_cst
        self.decay = decay
        self.window = window
        self.group_size = group_size
        self.max_stand_ins = max_stand_ins
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @documented("self")
    def partial_fit(
        self, X: Table, y: Any, task_id: Any = None, *, sample_weight: Any = None
    ) -> Self:
        """Make stand-ins for these rows, and refit on the stand-ins of all calls."""
        return self._learn_call(X, y, task_id, sample_weight)

    @documented()
    def predict(self, X: Table, return_std: bool = False) -> Any:
        """Predict the targets, whichever task the rows come from.

        Parameters
        ----------
        return_std : bool, default=False
            Whether to return the standard deviation of a new y too. It follows the noise of each
            row, as ``predict_quantiles`` does.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions. A target that was never negative is not predicted negative.
        std : ndarray of the same shape
            Only under ``return_std``.
        """
        state, table = self._read_query(X)
        values = state.model.predict_values(table)
        if not return_std:
            return of_targets(values)
        noise = noise_of(state)
        std = noise.spread * noise.factors(table.aligned(state.model.header), values)
        return of_targets(values), of_targets(std)

    @documented("values")
    def predict_quantiles(self, X: Table, quantiles: Any) -> Array:
        """Return the values that these shares of new targets stay below. They do not cross.

        They come from the errors on the validation fold, which follow ``decay``, and need not be
        Gaussian. They spread with the noise of each row, and far outside the columns' ranges. For
        rows of a later date than all learned, they spread as the latest tasks' forecasts would have
        needed. The first call after a refit costs a few more fits.
        """
        shares = np.ravel(np.asarray(quantiles, object)).tolist()
        for share in shares or [quantiles]:
            if not (isinstance(share, Real) and 0 < float(share) < 1):
                raise ValueError(f"quantiles must lie between 0 and 1, such as 0.9. Got {share!r}.")
        state, table = self._read_query(X)
        model, table = state.model, table.aligned(state.model.header)
        predictions = model.predict_values(table)
        values = noise_of(state).quantiles(table, predictions, np.array(shares, float))
        return of_targets(np.maximum(values, np.reshape(model.floors, (-1, 1))))

    @documented("intervals")
    def predict_interval(self, X: Table, coverage: float = 0.9) -> Array:
        """Return intervals that hold about this share of new targets.

        They run between two quantiles, with as many targets below as above.
        """
        check_coverage(coverage)
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2])

    @documented("staged_predictions")
    def staged_predict(self, X: Table) -> Iterator[Array]:
        """Yield for each task what ``predict`` gives after a refit on the tasks up to it."""
        state, table = self._read_query(X)
        stages = tables_by_stage(state, table)
        return (of_targets(model.predict_values(own)) for model, own in stages)

    def _read_targets(self, state: StandInState, y: Any) -> tuple[StandInState, Array]:
        y = read_targets(y, state.n_targets, self)
        return replace(state, n_targets=y.shape[1]), y

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
