"""The meta-estimator that gives any incremental learner, or Pipeline, a sense of tasks."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from .._core import docstrings
from .._core.backend import TaskRows
from .._core.checks import describe, has_learned
from .._core.classifier import BaseContinualClassifier, relabel_stage
from .._core.rows import gather_arguments, together
from .._core.state import fitted
from .._core.stateful import state_of, takes_new_columns
from .._core.tables import as_lazy_table, as_table, column_names, drop_column, get_column, take_pair
from .._core.task_estimator import TaskEstimator
from .._core.task_ids import split_by_task
from .._sklearn_compat import HasMethods
from .._storage import stored_estimator
from .._typing import Array, Table
from ..features import TableFeatures, reads_tables, warn_of_unknown_columns
from ..stand_ins import ContinualClassifier
from ._chain import (
    Chain,
    SequenceState,
    all_classes,
    ask_stage,
    check_incremental,
    classes_of,
    describe_parameters,
    follow_parameters,
    teach,
)

# A learner that lacks one of these says why.
_OF_SOME_LEARNERS = {
    "predict_proba",
    "predict_interval",
    "novelty_score",
    "drift_report",
    "unlearn",
}

_ARGUMENTS = """
X : array-like, sparse matrix or data frame
    The rows, in any form that the first step takes.
task_id : scalar or array-like of shape (n_samples,)
    The task of all rows or of each, unless ``task_column`` gives it.
classes : array-like of shape (n_classes,)
    All classes, which scikit-learn's classifiers need at the first call.
sample_weight : array-like of shape (n_samples,)
    Goes to the learner, and in learning also to those transformers whose ``fit`` takes it.
return_std : bool
    Whether to ask the learner for standard deviations too.
"""
_RESULTS = """
predictions : ndarray
    One entry per row. Under ``return_std``, a pair of such arrays.
score : float
    Accuracy for most classifiers, and R² for most regressors.
contributions : data frame or ndarray
    Of the columns that the learner gets from the transformers.
report : DriftReport
    Its columns are those that the learner gets from the transformers.
stand_ins : Bunch
    ``X``, ``y``, ``expected``, ``sample_weight``, ``task_id`` and ``is_validation``.
"""
documented = partial(docstrings.documented, arguments=_ARGUMENTS, results=_RESULTS)


def _if_learner_has(method: str) -> Any:
    return available_if(lambda sequence: hasattr(sequence._learner(), method))


@stored_estimator
class TaskSequence(MetaEstimatorMixin, TaskEstimator):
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

    _parameter_constraints = TaskEstimator._parameter_constraints | {
        "estimator": [HasMethods(["fit"])],
        "task_column": [str, Integral, None],
    }

    estimator_ = fitted(lambda state: state.model)
    classes_ = fitted(lambda state: classes_of(state.chain.learner))
    history_ = fitted(lambda state: state.chain.learner.history_)
    memory_bytes_ = fitted(lambda state: state.chain.learner.memory_bytes_)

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

    @documented("self")
    def fit(
        self, X: Table, y: Any = None, *, task_id: Any = None, sample_weight: Any = None
    ) -> Self:
        """Forget everything, then learn the tasks one after another.

        scikit-learn's classifiers are told all the classes in y in advance.
        """
        return self._learn_call(X, y, task_id, sample_weight, is_fit=True)

    @documented("self")
    def partial_fit(
        self,
        X: Table,
        y: Any = None,
        task_id: Any = None,
        *,
        classes: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn more rows. Only the first call fits the transformers."""
        if self._state is None and has_learned(learner := Chain(self.estimator).learner):
            warnings.warn(
                f"The {type(learner).__name__} in this TaskSequence is fitted, but the sequence "
                "starts from a clone, which knows nothing. To go on with what it has learned, call "
                "its own partial_fit. Otherwise pass sklearn.base.clone(estimator).",
                UserWarning,
                stacklevel=2,
            )
        return self._learn_call(X, y, task_id, sample_weight, classes=classes)

    def _learn_tasks(self, state: SequenceState, tasks: list[TaskRows], is_fit: bool) -> Any:
        """Give the learner one ``partial_fit`` for each task, on the transformed rows.

        Nothing is skipped as a repeat: our learners notice one, and to others it is another pass.
        """
        template = Chain(self.estimator).learner
        keeps_snapshots = is_fit if self.keep_snapshots == "auto" else bool(self.keep_snapshots)
        keeps_snapshots &= not state.chain.keeps_stand_ins
        classes = tasks[0].classes
        if is_fit and state.chain.must_be_told_classes:
            classes = all_classes(template, tasks[0].y)

        learned = None
        for task in tasks:
            started, task = self._start_task(learned or state, task, keeps_snapshots)
            learner = started.chain.copy_learner()
            follow_parameters(learner, template, started.learner_params)

            # Rows of no weight are left out, or a transformer might learn from them.
            is_all = len(task.rows) == len(task.weight)
            X, y = (task.X, task.y) if is_all else take_pair(task.X, task.y, task.rows)
            X, weight = self._inputs(X), task.weight[task.rows] if task.is_weighted else None
            chain, X = started.chain.fit_transformers(X, y, weight, is_frozen=started.is_frozen)

            before = state_of(learner)
            teach(learner, X, y, task.id, classes, weight)
            if state_of(learner) is not before:  # or else it skipped the rows
                learned = replace(
                    started,
                    model=chain.with_learner(learner).estimator,
                    tasks=tuple(learner.tasks_) if chain.keeps_stand_ins else started.tasks,
                    is_frozen=True,
                    learner_params=describe_parameters(template),
                )
        return learned

    # Questions that go to the learner

    @_if_learner_has("predict")
    @documented("predictions")
    def predict(self, X: Table, return_std: bool = False) -> Any:
        """Transform the rows, and return the learner's ``predict``."""
        return self._ask("predict", X, return_std=True) if return_std else self._ask("predict", X)

    @_if_learner_has("predict_proba")
    @documented("probabilities")
    def predict_proba(self, X: Table) -> Array:
        """Transform the rows, and return the learner's ``predict_proba``."""
        return self._ask("predict_proba", X)

    @_if_learner_has("decision_function")
    @documented("scores")
    def decision_function(self, X: Table) -> Array:
        """Transform the rows, and return the learner's ``decision_function``."""
        return self._ask("decision_function", X)

    @_if_learner_has("predict")
    @documented("staged_predictions")
    def staged_predict(self, X: Table) -> Iterator[Array]:
        """Yield what ``predict`` gave after each task."""
        return self._ask_stages("predict", X)

    @_if_learner_has("predict_proba")
    @documented("staged_probabilities")
    def staged_predict_proba(self, X: Table) -> Iterator[Array]:
        """Yield what ``predict_proba`` gave after each task."""
        return self._ask_stages("predict_proba", X)

    @_if_learner_has("decision_function")
    @documented("staged_scores")
    def staged_decision_function(self, X: Table) -> Iterator[Array]:
        """Yield what ``decision_function`` gave after each task."""
        return self._ask_stages("decision_function", X)

    @_if_learner_has("predict_interval")
    @documented("intervals")
    def predict_interval(self, X: Table, coverage: float = 0.9) -> Array:
        """Transform the rows, and return the learner's ``predict_interval``."""
        return self._ask("predict_interval", X, coverage)

    @_if_learner_has("predict_quantiles")
    @documented("values")
    def predict_quantiles(self, X: Table, quantiles: Any) -> Array:
        """Transform the rows, and return the learner's ``predict_quantiles``."""
        return self._ask("predict_quantiles", X, quantiles)

    @_if_learner_has("explain")
    @documented("contributions")
    def explain(self, X: Table) -> Any:
        """Transform the rows, and return the learner's ``explain``."""
        return self._ask("explain", X)

    @_if_learner_has("novelty_score")
    @documented("novelty")
    def novelty_score(self, X: Table) -> Array:
        """Transform the rows, and return the learner's ``novelty_score``."""
        return self._ask("novelty_score", X)

    @_if_learner_has("drift_report")
    @documented("report")
    def drift_report(self, X: Table, y: Any = None) -> Any:
        """Transform the rows, and return the learner's ``drift_report``.

        Parameters
        ----------
        y : array-like, default=None
            Their targets, if they are known yet.
        """
        return self._ask("drift_report", *together(X, y))

    @documented("score")
    def score(self, X: Table, y: Any = None, sample_weight: Any = None) -> float:
        """Return the learner's own score, over all rows together."""
        X, y, sample_weight = gather_arguments(X, y, sample_weight)
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._ask("score", X, y, **options)

    @_if_learner_has("stand_ins")
    @documented("stand_ins")
    def stand_ins(self) -> Any:
        """Return the learner's ``stand_ins``, which are of the transformed rows."""
        return self._as_of_now()._state.chain.learner.stand_ins()

    def _ask(self, method: str, X: Table, *args: Any, **options: Any) -> Any:
        state = self._as_of_now()._state
        return getattr(state.chain.learner, method)(self._transform(state, X), *args, **options)

    def _ask_stages(self, method: str, X: Table) -> Iterator[Array]:
        state = self._as_of_now()._state
        stages, classes = state.stages, classes_of(state.chain.learner)
        inputs: Iterable[Table]
        if any(isinstance(step, TableFeatures) for step in state.chain.transformers):
            # They have grown, so each stage has its own.
            inputs = (self._transform(replace(state, model=stage), X) for stage in stages)
        else:
            inputs = [self._transform(state, X)] * len(stages)
        pairs = zip(stages, inputs, strict=True)
        return (ask_stage(Chain(stage).learner, method, rows, classes) for stage, rows in pairs)

    # Changes that go to the learner

    @_if_learner_has("unlearn")
    @documented("self")
    def unlearn(self, X: Table, y: Any, task_id: Any = None, *, sample_weight: Any = None) -> Self:
        """Transform the rows, and have the learner unlearn them. All snapshots are dropped.

        Every argument must be as it was when they were learned. What the transformers took from
        the first task stays.

        Parameters
        ----------
        y : array-like
            Their targets.
        """
        X, y, task_id, sample_weight = together(X, y, task_id, sample_weight)
        with self._writers_turn():
            now = self._as_of_now()
            state, learner = now._state, now._state.chain.copy_learner()
            rows, ids = now._transform(state, X), now._task_ids(as_table(X), task_id)
            learner.unlearn(rows, y, ids, sample_weight=sample_weight)
            self._state = state.with_learner(learner, tasks=tuple(learner.tasks_), snapshots=())
        return self

    @_if_learner_has("forget")
    @documented("self")
    def forget(self, task_id: Any) -> Self:
        """Have the learner forget a task. What the transformers took from the first task stays.

        Parameters
        ----------
        task_id : scalar or list
            One of ``tasks_``, or several.
        """
        return self._change_stand_ins("forget", task_id)

    @_if_learner_has("forget")
    @documented("self")
    def refit(self) -> Self:
        """Fit the learner again on its stand-ins, under its parameters as they are now."""
        return self._change_stand_ins("refit")

    def _change_stand_ins(self, method: str, *args: Any) -> Self:
        with self._writers_turn():
            now = self._as_of_now()
            state, template = now._state, Chain(now.estimator).learner
            now._check_parameters(state)
            learner = state.chain.copy_learner()
            follow_parameters(learner, template, state.learner_params)
            getattr(learner, method)(*args)
            self._state = state.with_learner(
                learner, tasks=tuple(learner.tasks_), learner_params=describe_parameters(template)
            )
        return self

    @_if_learner_has("relabel")
    @documented("self")
    def relabel(self, mapping: Mapping[Any, Any]) -> Self:
        """Rename, merge or retire the learner's classes, in the snapshots too."""
        with self._writers_turn():
            state = self._as_of_now()._state
            learner = copy(state.chain.learner).relabel(mapping)
            snapshots = tuple(
                stage.with_learner(relabel_stage(stage.learner, learner, mapping)).estimator
                for stage in map(Chain, state.snapshots)
            )
            self._state = state.with_learner(learner, snapshots=snapshots)
        return self

    # Reading the arguments

    def _first_state(self, X: Table) -> SequenceState:
        learner = Chain(self.estimator).learner
        check_incremental(learner)
        params = describe_parameters(learner)
        return SequenceState(model=clone(self.estimator), learner_params=params)

    def _read(self, state: SequenceState, X: Table, y: Any) -> tuple[SequenceState, Table, Any]:
        return *self._read_rows(state, as_lazy_table(X)), as_table(y)

    def _read_rows(self, state: SequenceState, X: Table) -> tuple[SequenceState, Table]:
        if not X.shape[0]:  # the first step has its own error for that
            return state, X
        chain, columns = state.chain, state.columns
        if columns is None or not chain.may_be_misled_by_types:
            return self._read_columns(state, X, lambda X: X)
        conform = partial(columns.conformed, transform=lambda X: chain.transform(self._inputs(X)))
        return self._read_columns(state, X, conform)

    def _task_ids(self, X: Table, task_id: Any) -> Any:
        if self.task_column is None:
            return task_id
        ids = get_column(X, self.task_column)
        if task_id is not None and _rows_by_task(task_id, X) != _rows_by_task(ids, X):
            raise ValueError(
                f"task_id disagrees with task_column={self.task_column!r}. Give only one."
            )
        return ids

    def _inputs(self, X: Table) -> Table:
        return X if self.task_column is None else drop_column(X, self.task_column)

    def _transform(self, state: SequenceState, X: Table) -> Table:
        """Return rows that are not being learned as the learner takes them."""
        X = as_lazy_table(self._as_frame_if_records(state, X))
        chain, column = state.chain, self.task_column
        names, columns = column_names(X), state.columns
        assert columns is not None
        lacks_task_column = names and isinstance(column, str) and column not in names
        if not lacks_task_column:
            X = self._inputs(self._read_rows(state, X)[1])
        elif chain.may_be_misled_by_types and (others := columns.without(str(column), names)):
            X = others.conformed(X, chain.transform)
        if columns.extended(X) is not columns:  # a stage is expected to meet later columns
            warn_of_unknown_columns(chain.first_step, X)
        return chain.transform(X)

    # What it takes over from its steps

    def _learner(self) -> Any:
        return Chain(getattr(self, "estimator_", self.estimator)).learner

    def __getattr__(self, name: str) -> Any:
        if name in _OF_SOME_LEARNERS and "estimator" in vars(self):
            getattr(self._learner(), name)  # raises the learner's own error
        return object.__getattribute__(self, name)

    def _structure(self) -> dict[str, str]:
        chain = Chain(self.estimator)
        return {
            "task_column": describe(self.task_column),
            "The list of transformers": describe(chain.transformers),
            "The learner": type(chain.learner).__name__,
        }

    def _descriptions(self) -> dict[str, dict[str, str]]:
        params = describe_parameters(Chain(self.estimator).learner)
        return super()._descriptions() | {"learner_params": params}

    def _for_serving(self) -> Self:
        state = self._as_of_now()._state
        if not state.chain.keeps_stand_ins:
            return super()._for_serving()
        return self._with_state(state.with_learner(state.chain.learner._for_serving()))

    def _takes_new_columns(self) -> bool:
        first = Chain(self.estimator).first_step
        return reads_tables(first) or takes_new_columns(first)

    def _matches_labels_by_name(self) -> bool:
        learner = Chain(self.estimator).learner
        return isinstance(learner, BaseContinualClassifier | ContinualClassifier)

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


def _rows_by_task(task_id: Any, X: Table) -> list[tuple[Any, list[int]]]:
    return [(task, rows.tolist()) for task, rows in split_by_task(task_id, X.shape[0])]
