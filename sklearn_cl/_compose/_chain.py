"""Any incremental learner or Pipeline, as a ``TaskSequence`` holds and teaches it."""

from collections.abc import Hashable, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from .._core.checks import describe
from .._core.classifier import score_of_unmet_class
from .._core.labels import in_one_type, read_labels
from .._core.learner import BaseContinualLearner, for_predicting
from .._core.state import TaskState
from .._core.stateful import state_of
from .._core.tables import check_rows_kept
from .._core.task_estimator import stages_of
from .._sklearn_compat import num_samples
from .._storage import record
from .._typing import Array, Table
from ..features import (
    TableFeatures,
    TextFeatures,
    grow_features,
    reads_tables,
    unfrozen,
    without_owner,
)
from ..stand_ins import StandInEstimator

# Teaching any incremental learner: this library's, a foreign one, or a wrapper around either.

_WRAPPERS = (MultiOutputClassifier, MultiOutputRegressor, OneVsOneClassifier, OneVsRestClassifier)


def check_incremental(learner: Any) -> None:
    if isinstance(learner, TransformedTargetRegressor):
        raise TypeError(
            "TransformedTargetRegressor has no partial_fit. Give TaskSequence its regressor, "
            "and transform y yourself, the same way for every task: "
            "model.partial_fit(X, np.log1p(y), task_id), then np.expm1(model.predict(X))."
        )
    if not hasattr(learner, "partial_fit"):
        raise TypeError(
            f"{type(learner).__name__} has no partial_fit, so it cannot learn task after "
            "task. Use an incremental estimator, such as ContinualRidgeClassifier."
        )


def must_be_told_classes(learner: Any) -> bool:
    """A learner that takes task ids is trusted to take new classes as they come."""
    if not hasattr(learner, "partial_fit") or not is_classifier(learner):
        return False
    if isinstance(learner, MultiOutputClassifier):
        return must_be_told_classes(learner.estimator)
    return _accepts(learner, "classes") and not _accepts(learner, "task_id")


def all_classes(learner: Any, y: Any) -> Any:
    """Return the ``classes`` that the learner wants for these labels."""
    if isinstance(learner, MultiOutputClassifier):
        return [np.unique(column) for column in np.asarray(y).T]
    return np.unique(np.asarray(y))


def classes_of(learner: Any) -> Any:
    if isinstance(learner, MultiOutputClassifier):  # its partial_fit sets no classes_
        return [each.classes_ for each in learner.estimators_]
    return getattr(learner, "classes_", None)


def teach(
    learner: Any, X: Table, y: Any, task: Hashable, classes: Any, weight: Array | None
) -> None:
    """Call ``partial_fit`` with whatever the learner takes."""
    # Some of scikit-learn's classifiers silently take an unknown label for "none of them".
    told = getattr(learner, "classes_", classes) if must_be_told_classes(learner) else None
    if told is not None and np.ndim(y) == 1:
        known, labels = in_one_type(read_labels(told, "classes"), read_labels(y))
        if len(unknown := np.setdiff1d(labels, known)):
            raise ValueError(
                f"y holds {unknown.tolist()}, outside classes={known.tolist()}. This learner takes "
                "no late classes: list them all at the first call, or use one of this library's."
            )

    given = {"classes": classes, "sample_weight": weight}
    options = {name: value for name, value in given.items() if value is not None}
    inner = learner
    while isinstance(inner, _WRAPPERS):
        inner = inner.estimator
    if task is None or not _accepts(inner, "task_id"):
        learner.partial_fit(X, y, **options)
    elif inner is learner:
        learner.partial_fit(X, y, task_id=task, **options)
    else:
        # A wrapper passes on nothing but what is routed, and takes a string for a list of rows.
        ids = np.full(num_samples(y), task) if isinstance(task, str | bytes) else task
        with config_context(enable_metadata_routing=True):
            if weight is not None:
                inner.set_partial_fit_request(sample_weight=True)
            learner.partial_fit(X, y, task_id=ids, **options)


def describe_parameters(learner: Any) -> dict[str, str]:
    return {name: describe(value) for name, value in learner.get_params(deep=False).items()}


def follow_parameters(learner: Any, template: Any, before: dict[str, str]) -> None:
    """Give a fitted learner the parameters of its template that differ from ``before``."""
    values = template.get_params(deep=False)
    changed = [
        name for name, now in describe_parameters(template).items() if now != before.get(name)
    ]
    if "estimator" in changed and isinstance(learner, _WRAPPERS):
        for inner in getattr(learner, "estimators_", ()):
            follow_parameters(inner, template.estimator, describe_parameters(learner.estimator))
    learner.set_params(**{name: clone(values[name], safe=False) for name in changed})


def ask_stage(learner: Any, method: str, X: Table, classes: Any) -> Array:
    """Call a method of an earlier stage, and give its answer a column for each final class."""
    values, met = getattr(learner, method)(X), classes_of(learner)
    is_decision = method == "decision_function"
    labels = getattr(state_of(learner), "labels", None)
    if labels is not None and labels.is_multilabel:  # late labels come last
        missing = [(0, 0), (0, len(classes) - len(met))]
        return np.pad(values, missing, constant_values=-1 if is_decision else 0)
    if method == "predict" or classes is None or len(met) == len(classes):
        return values
    values = np.column_stack([-values, values]) if values.ndim == 1 else values
    columns = np.zeros((len(values), len(classes)))
    columns[:] = score_of_unmet_class(values) if is_decision else 0
    columns[:, np.searchsorted(classes, met.astype(classes.dtype))] = values
    return np.diff(columns)[:, 0] / 2 if is_decision and columns.shape[1] == 2 else columns


def _accepts(learner: Any, name: str) -> bool:
    return name in signature(learner.partial_fit).parameters


# Any estimator with ``partial_fit``, seen as frozen transformers in front of a learner.


@dataclass(frozen=True, eq=False)
class Chain:
    """A bare estimator, or a Pipeline, whose last step may itself be a Pipeline."""

    estimator: Any

    @property
    def learner(self) -> Any:
        is_pipeline = isinstance(self.estimator, Pipeline)
        return Chain(self.estimator[-1]).learner if is_pipeline else self.estimator

    @property
    def transformers(self) -> list[Any]:
        if not isinstance(self.estimator, Pipeline):
            return []
        *head, last = (step for _, step in self.estimator.steps)
        return [*filter(_is_active, head), *Chain(last).transformers]

    @property
    def first_step(self) -> Any:
        return (*self.transformers, self.learner)[0]

    @property
    def may_be_misled_by_types(self) -> bool:
        """Whether a transformer might take 10 and "10" for two values."""
        reads_types = isinstance(unfrozen(self.first_step), TableFeatures | TextFeatures)
        return bool(self.transformers) and not reads_types

    @property
    def must_be_told_classes(self) -> bool:
        return must_be_told_classes(self.learner)

    @property
    def keeps_stand_ins(self) -> bool:
        """Such a learner refits its own stages, and may drop tasks. A snapshot would keep them."""
        return isinstance(self.learner, StandInEstimator)

    def with_steps(self, transformers: Sequence[Any], learner: Any) -> "Chain":
        """Return a chain of the same shape and names, which holds these steps."""
        if not isinstance(self.estimator, Pipeline):
            return Chain(learner)
        *head, (last_name, last) = self.estimator.steps
        new, pipeline = iter(transformers), copy(self.estimator)
        pipeline.steps = [(name, next(new) if _is_active(old) else old) for name, old in head]
        pipeline.steps.append((last_name, Chain(last).with_steps(list(new), learner).estimator))
        return Chain(pipeline)

    def with_learner(self, learner: Any) -> "Chain":
        """Return a chain that shares this one's transformers."""
        return self.with_steps(self.transformers, learner)

    def copy_learner(self) -> Any:
        """Return a learner that can go on learning without changing this chain's."""
        # This library's learners never change their state in place.
        is_ours = isinstance(self.learner, BaseContinualLearner | StandInEstimator)
        return copy(self.learner) if is_ours else deepcopy(self.learner)

    def fit_transformers(
        self, X: Table, y: Any, weight: Array | None, *, is_frozen: bool
    ) -> tuple["Chain", Table]:
        """Return a chain whose transformers have met these rows, and the transformed rows.

        ``TableFeatures`` grow at every call. The others are fitted, unless ``is_frozen``.
        """
        steps = []
        for step in self.transformers:
            is_weighted = weight is not None and has_fit_parameter(step, "sample_weight")
            options = {"sample_weight": weight} if is_weighted else {}
            if isinstance(step, TableFeatures):
                step = grow_features(step, X, weight)
                values = step.transform(X)
            elif is_frozen:
                values = _transform(step, X)
            elif reads_tables(step):  # in a FrozenEstimator, and perhaps from another model
                step = without_owner(step)
                values = step.transform(X)
            elif hasattr(step, "fit_transform"):
                values = step.fit_transform(X, y, **options)
            else:
                values = step.fit(X, y, **options).transform(X)
            X = check_rows_kept(step, X, values)
            steps.append(step)
        return self.with_steps(steps, self.learner), X

    def transform(self, X: Table) -> Table:
        for step in self.transformers:
            X = _transform(step, X)
        return X


def _is_active(step: Any) -> bool:
    return step is not None and step != "passthrough"


def _transform(step: Any, X: Table) -> Table:
    try:
        return check_rows_kept(step, X, step.transform(X))
    except ValueError as error:
        if not isinstance(step, TableFeatures):
            error.add_note(f"{type(step).__name__} was fitted on the first task, and is frozen.")
        raise


# What a ``TaskSequence`` has learned.


@record("sequence_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class SequenceState(TaskState):
    """``model`` is a fitted clone of the estimator. A call goes on with a copy of its learner."""

    copied_from: ClassVar = {"model": "estimator", "snapshots": "estimator"}
    """The parameter from which ``load`` takes the user's own objects in these fields."""

    is_frozen: bool = False
    """Whether the transformers have been fitted."""
    learner_params: dict[str, str]
    """Descriptions of the learner's parameters at the last call."""

    @property
    def chain(self) -> Chain:
        return Chain(self.model)

    @property
    def stages(self) -> tuple[Any, ...]:
        chain = self.chain
        if not chain.keeps_stand_ins:
            return super().stages
        return tuple(chain.with_learner(stage).estimator for stage in stages_of(chain.learner))

    def with_learner(self, learner: Any, **fields: Any) -> Self:
        """Return the state with this learner behind the same transformers, and these fields."""
        return replace(self, model=self.chain.with_learner(learner).estimator, **fields)

    def snapshot(self) -> Any:
        """Return the model without what its learner needs only to go on learning."""
        if not isinstance(self.chain.learner, BaseContinualLearner):
            return self.model
        return self.chain.with_learner(for_predicting(self.chain.learner)).estimator
