"""A ridge or a net: it hands each task's rows, validated and encoded, to its backend."""

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_array

from .._sklearn_compat import Interval
from .._typing import Array, Table
from .backend import Backend, Call, CallSize, TaskRows
from .checks import draw_seed
from .docstrings import documented
from .hashing import digest_of
from .items import ItemRows, wrap_dataset
from .rows import gather_arguments
from .state import LearnerState, fitted
from .tables import DATE, DURATION, ZONED_DATE, as_table, column_kinds
from .task_estimator import TaskEstimator, unless_repeated
from .task_ids import find_task

_NOT_IN_NETS = {"predict_interval", "novelty_score", "drift_report", "unlearn"}

ROWS_TO_LEARN = """
X : {array-like, sparse matrix} of shape (n_samples, n_features)
    The rows. A call that repeats an earlier one under the same id is skipped.
    A net also takes a torch ``Dataset``, which it reads at each epoch, and whose repeats it does
    not notice.
"""


class BaseContinualLearner(TaskEstimator):
    """A subclass supplies its parameters and a ``Backend``."""

    _parameter_constraints = TaskEstimator._parameter_constraints | {
        "decay": [Interval(Real, 0, 1, closed="both")],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    memory_bytes_ = fitted(lambda state: state.settled().memory_bytes)
    estimated_forgetting_ = fitted(lambda state: state.settled().estimated_forgetting)

    @abstractmethod
    def _backend(self) -> Backend:
        """Return what does the learning, set up by the parameters as they are now."""

    @abstractmethod
    def _encode(self, state: LearnerState, call: Call) -> tuple[LearnerState, Call]:
        """Put a call's targets into the form that a backend takes, and note new classes."""

    @abstractmethod
    def _encode_known(self, state: LearnerState, y: Any) -> Array | None:
        """Return targets as in a ``Call`` and learn nothing of them, or None for new labels."""

    @documented("self", arguments=ROWS_TO_LEARN)
    def fit(
        self, X: Table, y: Any = None, *, task_id: Any = None, sample_weight: Any = None
    ) -> Self:
        """Forget everything, then learn the tasks in ``task_id`` one after another."""
        return self._learn_call(X, y, task_id, sample_weight, is_fit=True)

    def _learn_tasks(
        self, state: LearnerState, tasks: list[TaskRows], is_fit: bool
    ) -> LearnerState | None:
        """Take the tasks of a call, which ``_learn_call`` has validated, to ``Backend.learn``."""
        backend = self._backend()
        keeps_snapshots = is_fit if self.keep_snapshots == "auto" else self.keep_snapshots
        X, y, weight = tasks[0].X, tasks[0].y, tasks[0].weight

        # Work out where the whole call will end, so that one that is too large is refused at once.
        n_classes = 0
        if state.labels is not None and state.labels.is_multilabel:
            n_classes = y.shape[1]
        elif state.labels is not None:
            labels = state.labels
            if is_fit and len(tasks) > 1 and backend.has_fixed_outputs(state, X):
                labels = labels.admit(y)  # fit takes no classes, so it tells them all itself
                state = replace(state, labels=labels)
            n_classes = len(labels.admit(y[weight > 0]).by_output)
        n_new = sum(find_task(state.tasks, task.id) == len(state.tasks) for task in tasks)
        size = CallSize(len(state.tasks) + n_new, int(np.count_nonzero(weight)), n_classes)

        learned = None  # the state after the last task that was not skipped
        for task in tasks:
            started, task = self._start_task(learned or state, task, keeps_snapshots)

            # Skip a repeat. A Dataset may give other values at each reading, so it has no digest.
            digest = None if isinstance(X, ItemRows) else digest_of(X, task.rows, y, weight)
            started = unless_repeated(started, task.position, digest, len(task.rows))
            if started is None:
                continue

            # Hand the rows to the ridge or the net, unless class_weight has left them no weight.
            started, call = self._make_call(started, task, size)
            if len(call.rows):
                learned = backend.learn(started, call)
            size = size._replace(n_rows=size.n_rows - len(task.rows))
        return learned

    def _make_call(
        self, state: LearnerState, task: TaskRows, size: CallSize
    ) -> tuple[LearnerState, Call]:
        """Weigh and encode one task's rows for the backend, and count them in the state."""
        weight, starts_task = task.weight[task.rows], task.is_new or task.id is None
        if not starts_task:  # late rows of a task have decayed as much as its others
            weight = weight * self._backend().age_factor(state, task.position, self.decay)
        state = replace(state, n_calls=state.n_calls + 1)
        call = Call(
            X=task.X,
            rows=task.rows,
            targets=task.y[task.rows],
            weight=weight,
            task=task.id,
            position=task.position,
            is_first=state.model is None,
            decay=float(self.decay) if starts_task else 1.0,
            call_size=size,
            seed=(state.seed, state.n_calls),
            starts_named_task=task.is_new and task.id is not None,
        )
        state, call = self._encode(state, call)
        is_counted = call.weight > 0
        return state, replace(
            call.select(is_counted, call.weight[is_counted]),
            read_rows=lambda X: self._read_rows(state, X)[1],
            read_targets=partial(self._encode_known, state),
        )

    def _structure(self) -> dict[str, str]:
        return self._backend().structure()

    def _takes_new_columns(self) -> bool:
        return self._backend().takes_new_columns()

    def _first_state(self, X: Table) -> LearnerState:
        return replace(self._backend().first_state(X), seed=draw_seed(self.random_state))

    def _read_rows(self, state: LearnerState, X: Table) -> tuple[LearnerState, Table]:
        """Have the backend check X's values, and check or note its columns."""
        return self._read_columns(state, X, partial(self._backend().read_rows, self, state))

    def _read_query(self, X: Table, *, only_predicts: bool = False) -> tuple[Self, Table]:
        """Return the estimator as it is at this moment, and X validated."""
        now = self._as_of_now(only_predicts=only_predicts)
        return now, now._read_rows(now._state, wrap_dataset(X))[1]

    def __getattr__(self, name: str) -> Any:
        if reason := self._why_not(name):
            raise AttributeError(f"This {type(self).__name__} has no {name}. {reason}")
        return object.__getattribute__(self, name)

    def _why_not(self, method: str) -> str | None:
        """Explain why there is no such method, if other learners have one."""
        if method not in _NOT_IN_NETS:
            return None
        if method == "unlearn":
            return "That needs the exact sums of ContinualRidge or ContinualRidgeClassifier."
        wanted = "" if method == "predict_interval" else "ContinualClassifier, "
        return f"That needs stand-ins or exact sums. Use {wanted}ContinualRegressor or a ridge."

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._takes_new_columns()
        return tags


def jacobian_of(learner: BaseContinualLearner, X: Table) -> Any:
    """Return a learner's Jacobian on these rows, as an object with ``dot`` and ``sketch``."""
    now, X = learner._read_query(X)
    return now._backend().jacobian(now._state, X)


def for_predicting(learner: BaseContinualLearner) -> BaseContinualLearner:
    """Return a light copy that predicts as the learner does now, and is not meant to learn."""
    return learner._with_state(learner._state.ready_to_predict().for_predicting())


# The method ``score`` of every regressor.
@documented()
def r2_on(self: Any, X: Table, y: Any = None, sample_weight: Any = None) -> float:
    """Return R², the share of the targets' variance that the predictions explain.

    Returns
    -------
    score : float
        The mean over the targets.
    """
    X, y, sample_weight = gather_arguments(X, y, sample_weight)
    now = copy(self)
    predictions, state = now.predict(X), now._state
    now._with_target_names(state, y)
    return r2_score(read_targets(y, state.n_targets, now), predictions, sample_weight=sample_weight)


class BaseContinualRegressor(RegressorMixin, BaseContinualLearner):
    """One or several numeric targets."""

    n_outputs_ = fitted(lambda state: state.n_targets)
    score = r2_on

    @documented("self", arguments=ROWS_TO_LEARN)
    def partial_fit(
        self, X: Table, y: Any = None, task_id: Any = None, *, sample_weight: Any = None
    ) -> Self:
        """Learn these rows, and protect all earlier calls without needing their rows again."""
        return self._learn_call(X, y, task_id, sample_weight)

    @documented("predictions")
    def predict(self, X: Table) -> Array:
        """Predict the targets, whichever task the rows come from."""
        now, X = self._read_query(X, only_predicts=True)
        return now._predict(now._state.model, X)

    @documented("staged_predictions")
    def staged_predict(self, X: Table) -> Iterator[Array]:
        """Yield what ``predict`` gave after each task. See ``keep_snapshots``."""
        now, X = self._read_query(X, only_predicts=True)
        return (now._predict(model, X) for model in now._state.stages)

    def _predict(self, model: Any, X: Table) -> Array:
        return of_targets(np.vstack(list(self._backend().output_blocks(self._state, model, X))))

    def _read(self, state: LearnerState, X: Table, y: Any) -> tuple[LearnerState, Table, Array]:
        state, X = self._read_rows(state, X)
        return state, X, read_targets(y, state.n_targets, self)

    def _encode(self, state: LearnerState, call: Call) -> tuple[LearnerState, Call]:
        n_targets = call.targets.shape[1]
        return replace(state, n_targets=n_targets), replace(call, n_outputs=n_targets)

    def _encode_known(self, state: LearnerState, y: Any) -> Array:
        return read_targets(y, state.n_targets, self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def read_targets(y: Any, n_targets: int | None, estimator: Any) -> Array:
    """Return y with a column for each target."""
    y = as_table(y)
    kinds = {*column_kinds(y), getattr(getattr(y, "dtype", None), "kind", "")}
    if kinds & {DATE, ZONED_DATE, DURATION, "m", "M"}:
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
