"""The meta-estimator that gives any incremental learner, or Pipeline, a sense of tasks."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.utils import Tags, get_tags

from .._core.backend import TaskRows
from .._core.checks import describe, has_learned
from .._core.classifier import BaseContinualClassifier
from .._core.items import with_targets
from .._core.state import fitted
from .._core.stateful import state_of, takes_new_columns
from .._core.tables import (
    as_lazy_table,
    column_names,
    drop_column,
    get_column,
    read_pair,
    take_pair,
)
from .._core.task_ids import split_by_task
from .._sklearn_compat import HasMethods
from .._storage import stored_estimator
from .._typing import Table
from ..features import reads_tables, warn_of_unknown_columns
from ..stand_ins import ContinualClassifier
from ._chain import (
    Chain,
    SequenceState,
    all_classes,
    check_incremental,
    classes_of,
    described,
    follow_parameters,
    teach,
)
from ._responses import RespondingSequence


@stored_estimator
class TaskSequence(MetaEstimatorMixin, RespondingSequence):
    """Learn task after task with any ``partial_fit`` estimator, or a Pipeline ending in one.

    Transformers are fitted on the first task's rows and then frozen, so they neither see
    later tasks early nor shift what the learner already knows. Only :class:`TableFeatures` goes
    on growing, as that leaves old rows as they were. The learner gets one
    ``partial_fit`` per task. A call that fails leaves everything as it was.

    Parameters
    ----------
    estimator : estimator
        It is cloned. The last step's parameters may be changed between calls.
    task_column : str or int, default=None
        The column of X that holds each row's task id. The estimator does not see it, and
        continual scorers do, so that a search needs no metadata routing. Predictions
        ignore it, and a frame may then leave it out. Every distinct value is a task, so give
        it months and not days.
    keep_snapshots : bool or "auto", default="auto"
        Whether to keep the learner as it was after each task, for the ``staged_`` methods
        and the scorers. "auto" keeps them in ``fit``, and drops them when ``partial_fit``
        starts a task. A learner on stand-ins needs none, as it refits its stages.

    Attributes
    ----------
    estimator_ : estimator
        The fitted clone.
    tasks_ : list
        The task ids, in the order learned.
    classes_ : ndarray of shape (n_classes,)
        The learner's classes, if it is a classifier.
    history_ : list of dict
        The learner's, if it has that attribute.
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

    _parameter_constraints = RespondingSequence._parameter_constraints | {
        "estimator": [HasMethods(["fit"])],
        "task_column": [str, Integral, None],
    }

    estimator_ = fitted(lambda state: state.model)
    classes_ = fitted(lambda state: classes_of(Chain(state.model).learner))
    history_ = fitted(lambda state: Chain(state.model).learner.history_)
    memory_bytes_ = fitted(lambda state: Chain(state.model).learner.memory_bytes_)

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

    def fit(
        self, X: Table, y: Any = None, *, task_id: Any = None, sample_weight: Any = None
    ) -> Self:
        """Forget everything, then learn the tasks one after another.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            Whatever the first step takes.
        y : array-like, default=None
            The targets. scikit-learn's classifiers are told all its classes in advance. None
            takes them from a torch Dataset whose items are pairs (x, y).
        task_id : scalar or array-like of shape (n_samples,), default=None
            The task of all rows or of each, unless ``task_column`` gives it.
        sample_weight : array-like of shape (n_samples,), default=None
            Goes to the learner, and to those transformers whose ``fit`` takes it.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        chain, (X, y) = Chain(self.estimator), with_targets(X, y)
        is_told = y is not None and chain.must_be_told_classes
        classes = all_classes(chain.learner, y) if is_told else None
        return self._learn_call(X, y, task_id, sample_weight, classes=classes, is_fit=True)

    def partial_fit(
        self,
        X: Table,
        y: Any = None,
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
        y : array-like, default=None
            The targets. None takes them from a torch Dataset whose items are pairs (x, y).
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
        if self._state is None and has_learned(learner := Chain(self.estimator).learner):
            warnings.warn(
                f"The {type(learner).__name__} in this TaskSequence is fitted, but the sequence "
                "starts from a clone, which knows nothing. To go on with what it has learned, call "
                "its own partial_fit. Otherwise pass sklearn.base.clone(estimator).",
                UserWarning,
                stacklevel=2,
            )
        return self._learn_call(X, y, task_id, sample_weight, classes=classes)

    def _structure(self) -> dict[str, str]:
        chain = Chain(self.estimator)
        return {
            "task_column": describe(self.task_column),
            "The list of transformers": describe(chain.transformers),
            "The learner": type(chain.learner).__name__,
        }

    def _descriptions(self) -> dict[str, dict[str, str]]:
        return super()._descriptions() | {
            "learner_params": described(Chain(self.estimator).learner)
        }

    def _for_serving(self) -> Self:
        now = self._as_of_now()
        if not (chain := Chain(now._state.model)).keeps_stand_ins:
            return super()._for_serving()
        model = chain.with_learner(chain.learner._for_serving()).estimator
        return now._with_state(replace(now._state, model=model))

    def _first_state(self, X: Table) -> SequenceState:
        learner = Chain(self.estimator).learner
        check_incremental(learner)
        return SequenceState(model=clone(self.estimator), learner_params=described(learner))

    def _read(self, state: SequenceState, X: Table, y: Any) -> tuple[SequenceState, Table, Any]:
        X, y = read_pair(X, y)
        state, X = self._read_rows(state, X)
        return state, X, y

    def _read_rows(self, state: SequenceState, X: Table) -> tuple[SequenceState, Table]:
        if not X.shape[0]:  # the first step has its own error for that
            return state, X
        chain, columns = Chain(state.model), state.columns
        if columns is None or not chain.may_be_misled_by_types:
            return self._read_columns(state, X, lambda X: X)
        conform = partial(columns.conformed, transform=lambda X: chain.transform(self._inputs(X)))
        return self._read_columns(state, X, conform)

    def _takes_new_columns(self) -> bool:
        first = Chain(self.estimator).first_step
        return reads_tables(first) or takes_new_columns(first)

    def _matches_labels_by_name(self) -> bool:
        learner = Chain(self.estimator).learner
        return isinstance(learner, BaseContinualClassifier | ContinualClassifier)

    def _task_ids(self, X: Table, task_id: Any) -> Any:
        if self.task_column is None:
            return task_id
        ids = get_column(X, self.task_column)
        if task_id is not None and _grouped(task_id, X) != _grouped(ids, X):
            raise ValueError(
                f"task_id disagrees with task_column={self.task_column!r}. Give only one."
            )
        return ids

    def _learn_tasks(self, state: SequenceState, tasks: list[TaskRows], is_fit: bool) -> Any:
        keeps_snapshots = is_fit if self.keep_snapshots == "auto" else self.keep_snapshots
        keeps_snapshots = bool(keeps_snapshots) and not Chain(self.estimator).keeps_stand_ins
        learned = None
        for task in tasks:
            started, task = self._start_task(learned or state, task, keeps_snapshots)
            learned = self._teach(started, task) or learned
        return learned

    def _teach(self, state: SequenceState, task: TaskRows) -> Any:
        chain, template = Chain(state.model).detached(), Chain(self.estimator).learner
        follow_parameters(chain.learner, template, state.learner_params)
        # Rows of no weight are left out, or a transformer might learn from them.
        is_all = len(task.rows) == len(task.weight)
        X, y = (task.X, task.y) if is_all else take_pair(task.X, task.y, task.rows)
        X, weight = self._inputs(X), task.weight[task.rows] if task.is_weighted else None
        chain, X = chain.grown(X, weight) if state.is_frozen else chain.fitted(X, y, weight)
        before = state_of(chain.learner)
        teach(chain.learner, X, y, task.id, task.classes, weight)
        if state_of(chain.learner) is before:  # class_weight has left the rows no weight
            return None
        params = described(template)
        tasks = tuple(chain.learner.tasks_) if chain.keeps_stand_ins else state.tasks
        return replace(
            state, model=chain.estimator, tasks=tasks, is_frozen=True, learner_params=params
        )

    def _inputs(self, X: Table) -> Table:
        return X if self.task_column is None else drop_column(X, self.task_column)

    def _transformed(self, state: SequenceState, X: Table) -> Table:
        X = as_lazy_table(self._as_frame_if_records(state, X))
        chain, column = Chain(state.model), self.task_column
        names, columns = column_names(X), state.columns
        assert columns is not None
        if not (names and isinstance(column, str)) or column in names:
            X = self._inputs(self._read_rows(state, X)[1])
        elif chain.may_be_misled_by_types and (others := columns.without(column, names)):
            X = others.conformed(X, chain.transform)
        if columns.extended(X) is not columns:  # a stage is expected to meet later columns
            warn_of_unknown_columns(chain.first_step, X)
        return chain.transform(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        chain = Chain(self.estimator)
        steps = [get_tags(step) for step in (*chain.transformers, chain.learner)]
        first, last = steps[0], steps[-1]
        tags.estimator_type, tags.target_tags = last.estimator_type, last.target_tags
        tags.classifier_tags, tags.regressor_tags = last.classifier_tags, last.regressor_tags
        tags.input_tags = first.input_tags
        tags.input_tags.sparse = all(step.input_tags.sparse for step in steps)
        tags.input_tags.allow_nan = self._takes_new_columns() or all(
            step.input_tags.allow_nan for step in steps
        )
        return tags


def freeze_transformers(model: TaskSequence, X: Table, y: Any) -> None:
    """Fit the transformers of a new model as its first call would, and learn nothing yet."""
    state, X, y = model._read_pair(None, X, y)
    chain, _ = Chain(state.model).fitted(model._inputs(X), y, None)
    model._state = replace(state, model=chain.estimator, is_frozen=True)


def transformed(model: TaskSequence, X: Table) -> Table:
    """Return rows as the model's learner takes them."""
    return model._transformed(model._state, X)


def fitted_jointly(model: TaskSequence, X: Table, y: Any) -> TaskSequence:
    """Return a clone whose estimator has had an ordinary ``fit`` on all these rows."""
    joint = clone(model)
    state, X, y = joint._read_pair(None, X, y)
    # Most classifiers refuse a single class, for which there is only one answer.
    is_trivial = Chain(model.estimator).must_be_told_classes and len(np.unique(y)) == 1
    estimator = DummyClassifier() if is_trivial else state.model
    return joint._with_state(replace(state, model=estimator.fit(joint._inputs(X), y)))


def merged_sequences(
    models: list[TaskSequence], merge_learners: Callable[..., Any]
) -> TaskSequence:
    first, *others = models = [model._as_of_now() for model in models]
    chain, columns = Chain(first._state.model), first._state.columns
    for other in others:
        if other.task_column != first.task_column:
            raise ValueError("The models differ in task_column. Give them the same.")
        if not first._takes_new_columns():
            columns.check_same(other._state.columns)
        columns = columns.joined(other._state.columns) if columns.is_frame else columns
        chain = chain.merged_with(Chain(other._state.model))
    learner = merge_learners([Chain(model._state.model).learner for model in models])
    model, tasks = chain.with_learner(learner).estimator, tuple(learner.tasks_)
    state = replace(first._state, model=model, columns=columns, tasks=tasks, snapshots=())
    return clone(first)._with_state(state)


def _grouped(task_id: Any, X: Table) -> list[tuple[Any, list[int]]]:
    return [(task, rows.tolist()) for task, rows in split_by_task(task_id, X.shape[0])]
