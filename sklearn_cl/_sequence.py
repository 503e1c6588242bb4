"""The meta-estimator that gives any incremental learner, or Pipeline, a sense of tasks."""

from collections.abc import Callable, Hashable, Iterator
from copy import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from ._chain import Chain
from ._guards import (
    all_or_nothing,
    check_structure_kept,
    check_task_weight,
    check_y_given,
    describe,
)
from ._sklearn_compat import HasMethods, StrOptions, check_sample_weight
from ._stages import all_stages, keeps_snapshots, score_of_unmet_class
from ._storage import Storable
from ._tables import as_table, drop_column, get_column, read_pair, take_pair
from ._task_ids import find_task, split_by_task
from ._typing import Array, Table


def _learner_has(method: str) -> Callable[["TaskSequence"], bool]:
    return lambda self: hasattr(Chain(getattr(self, "estimator_", self.estimator)).learner, method)


class TaskSequence(MetaEstimatorMixin, Storable, BaseEstimator):
    """Learn task after task with any ``partial_fit`` estimator, or a Pipeline ending in one.

    Transformers are fitted on the first task's rows and then frozen, so they neither see
    later tasks early nor shift what the learner already knows. The learner gets one
    ``partial_fit`` per task. A call that fails leaves everything as it was.

    Parameters
    ----------
    estimator : estimator
        It is cloned. The last step's parameters may be changed between calls.
    task_column : str or int, default=None
        The column of X that holds each row's task id. The estimator does not see it, and
        continual scorers do, so that a search needs no metadata routing. Predictions
        ignore it, and a frame may then leave it out.
    keep_snapshots : bool or "auto", default="auto"
        Whether to keep the learner as it was after each task, for the ``staged_`` methods
        and the scorers. "auto" keeps them in ``fit``, and drops them when ``partial_fit``
        starts a task.

    Attributes
    ----------
    estimator_ : estimator
        The fitted clone.
    tasks_ : list
        The task ids, in the order learned.
    classes_ : ndarray of shape (n_classes,)
        The learner's classes, if it is a classifier.
    memory_bytes_ : int
        The learner's, if it has that attribute.
    n_features_in_ : int
        The number of columns of X, with the task column.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_cl import ContinualRidge, TaskSequence
    >>> model = TaskSequence(make_pipeline(StandardScaler(), ContinualRidge()))
    >>> model = model.fit([[0], [2], [100], [102]], [0, 1, 2, 3], task_id=[0, 0, 1, 1])
    >>> model.estimator_[0].transform([[2]])
    array([[1.]])
    """

    __metadata_request__fit = {"task_id": True}
    __metadata_request__partial_fit = {"task_id": True}

    _parameter_constraints = {
        "estimator": [HasMethods(["fit"])],
        "task_column": [str, Integral, None],
        "keep_snapshots": ["boolean", StrOptions({"auto"})],
    }

    tasks_: list[Hashable]
    _snapshots: tuple[Any, ...]
    _is_frozen: bool

    def __init__(
        self,
        estimator: Any,
        *,
        task_column: str | int | None = None,
        keep_snapshots: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.task_column = task_column
        self.keep_snapshots = keep_snapshots

    def fit(self, X: Table, y: Any, *, task_id: Any = None, sample_weight: Any = None) -> Self:
        """Forget everything, then learn the tasks one after another.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            Whatever the first step takes.
        y : array-like
            The targets. scikit-learn's classifiers are told all its classes in advance.
        task_id : scalar or array-like of shape (n_samples,), default=None
            The task of all rows or of each, unless ``task_column`` gives it.
        sample_weight : array-like of shape (n_samples,), default=None
            Goes to the learner, and to those transformers whose ``fit`` takes it.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        return self._learn_tasks(X, y, task_id, None, sample_weight, is_fit=True)

    def partial_fit(
        self,
        X: Table,
        y: Any,
        task_id: Any = None,
        *,
        classes: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn more rows. Only the first call fits the transformers.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            Whatever the first step takes.
        y : array-like
            The targets.
        task_id : scalar or array-like of shape (n_samples,), default=None
            The task of all rows or of each, unless ``task_column`` gives it.
        classes : array-like of shape (n_classes,), default=None
            All classes, which scikit-learn's classifiers need at the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            Goes to the learner, and to those transformers whose ``fit`` takes it.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        return self._learn_tasks(X, y, task_id, classes, sample_weight, is_fit=False)

    @available_if(_learner_has("predict"))
    def predict(self, X: Table) -> Array:
        """Transform the rows, and return the learner's ``predict``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.

        Returns
        -------
        predictions : ndarray
            One entry per row.
        """
        X = self._prepare(X)
        return self._respond("predict", self.estimator_, X)

    @available_if(_learner_has("predict"))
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

    @available_if(_learner_has("predict_proba"))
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
        X = self._prepare(X)
        return self._respond("predict_proba", self.estimator_, X)

    @available_if(_learner_has("predict_proba"))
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

    @available_if(_learner_has("decision_function"))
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
        X = self._prepare(X)
        return self._respond("decision_function", self.estimator_, X)

    @available_if(_learner_has("decision_function"))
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
        X = self._prepare(X)
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        return Chain(self.estimator_).learner.score(X, y, **options)

    @property
    def memory_bytes_(self) -> int:
        return Chain(self.estimator_).learner.memory_bytes_

    def _learn_tasks(
        self, X: Table, y: Any, task_id: Any, classes: Any, sample_weight: Any, *, is_fit: bool
    ) -> Self:
        with all_or_nothing(self):
            self._validate_params()
            check_y_given(self, y)
            X, y = read_pair(X, y)
            reset = is_fit or not hasattr(self, "estimator_")
            if reset:
                self._reset()
            chain = self._continued_chain()
            self._check_columns(X, reset=reset)
            tasks = self._split(X, task_id)
            X = self._without_task_column(X)
            if sample_weight is not None:
                sample_weight = check_sample_weight(sample_weight, y, ensure_non_negative=True)
            if is_fit and Chain(self.estimator).must_be_told_classes:
                classes = np.unique(y)
            keep_snapshots = keeps_snapshots(self.keep_snapshots, is_fit)
            for task, rows in tasks:
                self._note_task(task, chain, keep_snapshots)
                weight = None
                if sample_weight is not None:
                    rows = rows[sample_weight[rows] > 0]  # or a transformer might learn from them
                    weight = check_task_weight(task, sample_weight[rows])
                pair = (X, y) if len(rows) == len(y) else take_pair(X, y, rows)
                self._learn(chain, *pair, task, classes, weight)
            self._adopt(chain.estimator)
        return self

    def _note_task(self, task: Hashable, chain: Chain, keep_snapshots: bool) -> None:
        if find_task(self.tasks_, task) < len(self.tasks_):
            return
        if self.tasks_ and keep_snapshots:
            self._snapshots = (*self._snapshots, chain.snapshot().estimator)
        else:
            self._snapshots = ()
        self.tasks_ = [*self.tasks_, task]

    def _learn(
        self, chain: Chain, X: Table, y: Any, task: Hashable, classes: Any, weight: Array | None
    ) -> None:
        X = chain.transform(X) if self._is_frozen else chain.fit_transformers(X, y, weight)
        self._is_frozen = True
        options = {"classes": classes, "sample_weight": weight}
        options |= {"task_id": task} if chain.accepts("task_id") else {}
        chain.learner.partial_fit(X, y, **{k: v for k, v in options.items() if v is not None})

    def _reset(self) -> None:
        learner = Chain(self.estimator).learner
        if not hasattr(learner, "partial_fit"):
            raise TypeError(
                f"{type(learner).__name__} has no partial_fit, so it cannot learn task after "
                "task. Use an incremental estimator, such as ContinualRidgeClassifier."
            )
        self.estimator_ = clone(self.estimator)
        self.tasks_, self._snapshots, self._is_frozen = [], (), False
        self._first_structure, self._learner_params = self._structure(), _described(learner)

    def _continued_chain(self) -> Chain:
        """Return a working copy that has the parameters set since the last call."""
        check_structure_kept(self._first_structure, self._structure())
        chain, template = Chain(self.estimator_).detached(), Chain(self.estimator).learner
        now = _described(template)
        changed = [name for name, value in now.items() if value != self._learner_params.get(name)]
        values = template.get_params(deep=False)
        chain.learner.set_params(**{name: clone(values[name], safe=False) for name in changed})
        self._learner_params = now
        return chain

    def _structure(self) -> dict[str, str]:
        chain = Chain(self.estimator)
        return {
            "task_column": describe(self.task_column),
            "The list of transformers": describe(chain.transformers),
            "The learner": type(chain.learner).__name__,
        }

    def _descriptions(self) -> dict[str, dict[str, str]]:
        if not hasattr(self, "estimator_"):
            return {}
        learner = Chain(self.estimator).learner
        return {"_first_structure": self._structure(), "_learner_params": _described(learner)}

    def _adopt(self, fitted: Any) -> None:
        self.estimator_ = fitted
        if is_classifier(self):
            self.classes_: Array = Chain(fitted).learner.classes_

    def _split(self, X: Table, task_id: Any) -> list[tuple[Hashable, Array]]:
        if self.task_column is None:
            return split_by_task(task_id, X.shape[0])
        tasks = split_by_task(get_column(X, self.task_column), X.shape[0])
        if task_id is not None:
            given = split_by_task(task_id, X.shape[0])
            if [(t, rows.tolist()) for t, rows in given] != [(t, r.tolist()) for t, r in tasks]:
                raise ValueError(
                    f"task_id disagrees with task_column={self.task_column!r}. Give only one."
                )
        return tasks

    def _without_task_column(self, X: Table) -> Table:
        return X if self.task_column is None else drop_column(X, self.task_column)

    def _check_columns(self, X: Table, *, reset: bool) -> None:
        if len(X.shape) > 1 and X.shape[0]:  # the first step judges other shapes
            validate_data(self, X, skip_check_array=True, reset=reset)

    def _prepare(self, X: Table) -> Table:
        """Return rows as the learner takes them."""
        check_is_fitted(self)
        X = as_table(X)
        column = self.task_column
        if not (isinstance(column, str) and column not in getattr(X, "columns", [column])):
            self._check_columns(X, reset=False)
            X = self._without_task_column(X)
        return Chain(self.estimator_).transform(X)

    def _respond(self, method: str, fitted: Any, X: Table) -> Array:
        """Call the learner's method on prepared rows, with columns for all of ``classes_``."""
        learner = Chain(fitted).learner
        values = getattr(learner, method)(X)
        if method == "predict" or len(getattr(learner, "classes_", ())) == len(
            getattr(self, "classes_", ())
        ):
            return values
        is_decision = method == "decision_function"
        values = np.column_stack([-values, values]) if values.ndim == 1 else values
        columns = np.zeros((len(values), len(self.classes_)))
        columns[:] = score_of_unmet_class(values) if is_decision else 0
        columns[:, np.searchsorted(self.classes_, learner.classes_)] = values
        return np.diff(columns)[:, 0] / 2 if is_decision and columns.shape[1] == 2 else columns

    def _respond_in_stages(self, method: str, X: Table) -> Iterator[Array]:
        X = self._prepare(X)
        stages = all_stages(self._snapshots, self.estimator_, self.tasks_)
        return (self._respond(method, fitted, X) for fitted in stages)

    def _stage_estimators(self) -> list[Self]:
        stages = []
        for fitted in all_stages(self._snapshots, self.estimator_, self.tasks_):
            stages.append(copy(self))
            stages[-1].estimator_ = fitted
        return stages

    def _freeze_on(self, X: Table, y: Any) -> None:
        """Fit the transformers as the first call would, and learn nothing yet."""
        self._reset()
        self._check_columns(X, reset=True)
        Chain(self.estimator_).fit_transformers(self._without_task_column(X), y, None)
        self._is_frozen = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        chain = Chain(self.estimator)
        steps = [get_tags(step) for step in (*chain.transformers, chain.learner)]
        first, last = steps[0], steps[-1]
        tags.estimator_type, tags.target_tags = last.estimator_type, last.target_tags
        tags.classifier_tags, tags.regressor_tags = last.classifier_tags, last.regressor_tags
        tags.input_tags = first.input_tags
        tags.input_tags.sparse = all(step.input_tags.sparse for step in steps)
        tags.input_tags.allow_nan = all(step.input_tags.allow_nan for step in steps)
        return tags


def _described(estimator: Any) -> dict[str, str]:
    return {name: describe(value) for name, value in estimator.get_params(deep=False).items()}
