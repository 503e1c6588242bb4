"""The contract of a call, which the learners and ``TaskSequence`` share."""

import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_consistent_length

from .._sklearn_compat import StrOptions, num_samples, validate_params
from .._typing import Array, Table
from .backend import TaskRows
from .checks import check_structure_kept, check_targets_present, describe, read_weights
from .columns import check_same_order, labels_of
from .hashing import noted, tasks_with
from .rows import gather_arguments, is_dask
from .state import TaskState, fitted
from .stateful import StatefulEstimator
from .tables import has_categorical_type
from .task_ids import find_task, split_by_task

_CLASSES_BY_NAME = (
    "The third argument of partial_fit is task_id. If you meant the classes, write "
    "partial_fit(X, y, classes=classes)."
)


class TaskEstimator(StatefulEstimator, metaclass=ABCMeta):
    """``_learn_call`` validates a call and cuts it by task. A family supplies ``_learn_tasks``."""

    # Task ids reach the estimator through a Pipeline or a search without set_fit_request.
    __metadata_request__fit = {"task_id": True}
    __metadata_request__partial_fit = {"task_id": True}

    _parameter_constraints: dict[str, Any] = {"keep_snapshots": ["boolean", StrOptions({"auto"})]}

    tasks_ = fitted(lambda state: list(state.tasks))

    def _learn_call(
        self,
        X: Table,
        y: Any,
        task_id: Any,
        sample_weight: Any,
        *,
        classes: Any = None,
        is_fit: bool = False,
    ) -> Self:
        """Do the work of ``fit`` and ``partial_fit``, for every family.

        X is validated here, and not encoded: a raw frame reaches the family as it came.
        """
        with self._writers_turn():
            now = copy(self)  # so that another thread's set_params cannot change this call

            # Bring all but X into memory. A Dask collection or a Dataset is read later, in blocks.
            X, y, task_id, sample_weight = gather_arguments(X, y, task_id, sample_weight)
            # A filter on a Dask frame may leave no rows, which its user cannot see beforehand.
            if is_dask(X) and y is not None and np.shape(y)[:1] == (0,) and not is_fit:
                return self

            # Check the arguments against what has been learned.
            y_is_categorical = has_categorical_type(y)  # which validation would lose
            state = None if is_fit or now._state is None else now._resume(now._state)
            state, X, y = now._validate_call(state, X, y)
            weight = read_weights(sample_weight, num_samples(y))
            may_be_classes = not is_fit and classes is None and is_classifier(now)
            rows_by_task = _split(now._task_ids(X, task_id), y, may_be_classes)

            # Give a classifier's labels the spelling that they have had so far.
            labels = getattr(state, "labels", None)  # a TaskSequence leaves them to its learner
            if labels is not None and not labels.is_multilabel:  # whose columns are its classes
                if classes is not None:
                    state = replace(state, labels=labels.declare(classes))
                y = state.labels.respelled(y, is_declared=y_is_categorical)

            # Let the family learn each task's rows of positive weight.
            tasks = [
                TaskRows(X, y, weight, sample_weight is not None, classes, counted, task)
                for task, rows in rows_by_task
                if len(counted := rows[weight[rows] > 0])
            ]
            learned = now._learn_tasks(state, tasks, is_fit) if tasks else None

            # This one assignment is all that a call changes, so one that fails changes nothing.
            if learned is not None:
                self._state = learned
            elif is_fit:
                raise ValueError(
                    "Every row has weight zero, so there is nothing to fit. Give some row a "
                    "positive sample_weight and class_weight."
                )
        return self

    # What a family supplies

    @abstractmethod
    def _structure(self) -> dict[str, str]:
        """Describe the parameters that cannot change once learning has begun."""

    @abstractmethod
    def _first_state(self, X: Table) -> Any:
        """Return the state before any learning."""

    @abstractmethod
    def _read(self, state: Any, X: Table, y: Any) -> tuple[Any, Table, Any]:
        """Validate X and y, and return the state, X and y.

        The state has noted X's columns. A family's ``_read_rows`` does the part about X, as
        predictions need that too, and hands its own check of the values to ``_read_columns``.
        """

    @abstractmethod
    def _learn_tasks(self, state: Any, tasks: list[TaskRows], is_fit: bool, /) -> Any:
        """Learn the tasks in turn. Return the next state, or None if no row was learned."""

    def _resume(self, state: Any) -> Any:
        """Return the state from which ``partial_fit`` goes on, under the present parameters."""
        return state

    def _task_ids(self, X: Table, task_id: Any) -> Any:
        """Return the ids of the rows, which a ``TaskSequence`` may take from a column of X."""
        return task_id

    def _matches_labels_by_name(self) -> bool:
        """Whether y's columns may come in any order, and grow in number."""
        return False

    def _stages(self, state: Any) -> Iterable[Any]:
        """Return the model as it was after each task."""
        return state.stages

    # Steps that the families share

    def _validate_call(self, state: Any, X: Table, y: Any) -> tuple[Any, Table, Any]:
        """Check the parameters, X and y. Return the state, a new one if it was None, X and y."""
        self._check_parameters(state)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        check_targets_present(y)
        X = self._as_frame_if_records(state, X)
        if state is None:
            state = replace(self._first_state(X), structure=self._structure())
        state = self._with_target_names(state, y)
        state, X, y = self._read(state, X, y)
        check_consistent_length(X, y)
        return state, X, y

    def _start_task(
        self, state: Any, task: TaskRows, keeps_snapshots: bool = False
    ) -> tuple[Any, TaskRows]:
        """Append a task that is new to ``state.tasks``, and note in ``task`` where it stands."""
        position = find_task(state.tasks, task.id)
        is_new = position == len(state.tasks)
        if is_new:
            is_kept = keeps_snapshots and state.tasks
            snapshots = (*state.snapshots, state.snapshot()) if is_kept else ()
            state = replace(state, tasks=(*state.tasks, task.id), snapshots=snapshots)
        return state, task._replace(position=position, is_new=is_new)

    def _check_parameters(self, state: TaskState | None) -> None:
        validate_params(self)
        if state is not None:
            check_structure_kept(state.structure, self._structure())

    def _with_target_names(self, state: Any, y: Any) -> Any:
        """Note the names of y's columns, or check them against those noted."""
        if not (names := labels_of(y)) or self._matches_labels_by_name():
            return state
        check_same_order("y", state.target_names or names, names)
        return replace(state, target_names=state.target_names or names)

    def _descriptions(self) -> dict[str, dict[str, str]]:
        return {"structure": self._structure()}


def unless_repeated(state: Any, position: int, digest: int | None, n_rows: int) -> Any:
    """Return the state with the digest of these rows noted under the task at ``position``.

    If that task has had the same rows before, warn and return None: they are to be skipped.
    """
    if digest is None:
        return state
    task = state.tasks[position]
    if task is not None and tasks_with(state.digests, digest, [task]):
        warnings.warn(
            f"These {n_rows} rows of the task {task!r} have been learned already, and are skipped. "
            "To let rows count twice, use sample_weight. For more passes of a net, raise "
            "max_epochs.",
            UserWarning,
            stacklevel=5,
        )
        return None
    return replace(state, digests=noted(state.digests, task, digest))


def stages_of(estimator: TaskEstimator) -> list[Any]:
    """Return light copies that predict as the estimator did after each task."""
    state = estimator._state.ready_to_predict()
    return [
        estimator._with_state(replace(state, model=model)) for model in estimator._stages(state)
    ]


def check_mergeable(
    learners: Sequence[TaskEstimator], free: Collection[str], *, are_ordered: bool = False
) -> None:
    """Raise unless the learners have equal parameters, but for the ``free`` ones."""
    first, *others = learners
    settings = first.get_params(deep=False)
    for other in others:
        if type(other) is not type(first):
            raise TypeError(f"A {type(first).__name__} and a {type(other).__name__} cannot merge.")
        for name, value in other.get_params(deep=False).items():
            ours, theirs = describe(settings[name]), describe(value)
            if name not in free and ours != theirs and not np.array_equal(value, settings[name]):
                raise ValueError(
                    f"The models differ in {name}: {ours} and {theirs}. Give them the same."
                )
    for learner in learners:
        learner._check_parameters(learner._state)
    if first.decay != 1 and not are_ordered:
        raise ValueError("merge needs decay=1, as one model's tasks have no order among another's.")
    if len({id(learner._state) for learner in learners}) < len(learners):
        raise ValueError(
            f"One model is in the list twice, so some rows of the tasks "
            f"{[task for each in learners for task in each.tasks_]} would count twice."
        )


def _split(task_id: Any, y: Any, may_be_classes: bool) -> list[tuple[Hashable, Array]]:
    """Cut by task, and catch the habit of scikit-learn's ``partial_fit(X, y, classes)``."""
    n_rows = num_samples(y)
    try:
        tasks = split_by_task(task_id, n_rows)
    except ValueError as error:
        if may_be_classes and np.shape(np.asarray(task_id, object))[:1] not in {(), (n_rows,)}:
            raise ValueError(f"{error} {_CLASSES_BY_NAME}") from None
        raise
    is_one_per_row = may_be_classes and len(tasks) == n_rows > 1
    if is_one_per_row and {task for task, _ in tasks} >= set(np.ravel(y).tolist()):
        warnings.warn(
            f"task_id looks like a list of classes, and makes each row a task. {_CLASSES_BY_NAME} "
            "If you did mean tasks, give each its own call.",
            UserWarning,
            stacklevel=4,
        )
    return tasks
