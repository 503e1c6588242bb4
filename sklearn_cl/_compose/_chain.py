"""Any estimator with ``partial_fit``, seen as frozen transformers in front of a learner."""

from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from .._base import BaseContinualLearner, for_predicting
from .._utils.tables import check_rows_kept
from .._utils.typing import Array, Table
from ..features import disowned, grown, is_growing, merged_features, reads_tables, reads_text
from ..stand_ins import StandInEstimator
from ._learners import must_be_told_classes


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
        active = [step for step in head if step is not None and step != "passthrough"]
        return active + Chain(last).transformers

    @property
    def first_step(self) -> Any:
        return (*self.transformers, self.learner)[0]

    @property
    def may_be_misled_by_types(self) -> bool:
        """Whether a transformer might take 10 and "10" for two values."""
        first = self.first_step
        return bool(self.transformers) and not (reads_tables(first) or reads_text(first))

    @property
    def must_be_told_classes(self) -> bool:
        return must_be_told_classes(self.learner)

    @property
    def keeps_stand_ins(self) -> bool:
        """Such a learner refits its own stages, and may drop tasks. A snapshot would keep them."""
        return isinstance(self.learner, StandInEstimator)

    def with_learner(self, learner: Any) -> Self:
        """Return a chain that shares this one's transformers."""
        if not isinstance(self.estimator, Pipeline):
            return replace(self, estimator=learner)
        *head, (name, last) = self.estimator.steps
        pipeline = copy(self.estimator)
        pipeline.steps = [*head, (name, Chain(last).with_learner(learner).estimator)]
        return replace(self, estimator=pipeline)

    def detached(self) -> Self:
        """Return a chain that can go on learning without changing this one."""
        # This library's learners never change their state in place.
        is_ours = isinstance(self.learner, BaseContinualLearner | StandInEstimator)
        return self.with_learner(copy(self.learner) if is_ours else deepcopy(self.learner))

    def for_predicting(self) -> Self:
        """Return a chain without what the learner needs only to go on learning."""
        if isinstance(self.learner, BaseContinualLearner):
            return self.with_learner(for_predicting(self.learner))
        return self

    def fitted(self, X: Table, y: Any, weight: Array | None) -> tuple[Self, Table]:
        """Fit the transformers of a new chain. Return it, and the transformed rows."""
        chain = self
        for step in self.transformers:
            is_weighted = weight is not None and has_fit_parameter(step, "sample_weight")
            options = {"sample_weight": weight} if is_weighted else {}
            if is_growing(step):
                chain = chain._with_step(step, step := grown(step, X, weight))
                values = step.transform(X)
            elif reads_tables(step):  # frozen ones, which may come from another model
                chain = chain._with_step(step, step := disowned(step))
                values = step.transform(X)
            elif hasattr(step, "fit_transform"):
                values = step.fit_transform(X, y, **options)
            else:
                values = step.fit(X, y, **options).transform(X)
            X = check_rows_kept(step, X, values)
        return chain, X

    def grown(self, X: Table, weight: Array | None) -> tuple[Self, Table]:
        """Return a chain whose table features have met these rows, and the transformed rows."""
        chain = self
        for step in self.transformers:
            if is_growing(step):
                chain = chain._with_step(step, step := grown(step, X, weight))
            X = _transformed(step, X)
        return chain, X

    def merged_with(self, other: Self) -> Self:
        """Return a chain whose transformers serve the rows of both."""
        ours, theirs, chain = self.transformers, other.transformers, self
        if len(ours) != len(theirs):
            raise ValueError(f"The models' transformers differ: {ours} and {theirs}.")
        for step, other_step in zip(ours, theirs, strict=True):
            chain = chain._with_step(step, merged_features(step, other_step))
        return chain

    def transform(self, X: Table) -> Table:
        for step in self.transformers:
            X = _transformed(step, X)
        return X

    def _with_step(self, old: Any, new: Any) -> Self:
        if not isinstance(self.estimator, Pipeline):
            return replace(self, estimator=new) if self.estimator is old else self
        pipeline = copy(self.estimator)
        pipeline.steps = [
            (name, Chain(step)._with_step(old, new).estimator) for name, step in pipeline.steps
        ]
        return replace(self, estimator=pipeline)


def _transformed(step: Any, X: Table) -> Table:
    try:
        return check_rows_kept(step, X, step.transform(X))
    except ValueError as error:
        if not is_growing(step):
            error.add_note(f"{type(step).__name__} was fitted on the first task, and is frozen.")
        raise
