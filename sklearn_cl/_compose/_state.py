"""What a ``TaskSequence`` has learned."""

from dataclasses import dataclass
from typing import Any, ClassVar

from .._base import TaskState, stages_of
from .._storage import record
from ._chain import Chain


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
    def stages(self) -> tuple[Any, ...]:
        if not (chain := Chain(self.model)).keeps_stand_ins:
            return super().stages
        return tuple(chain.with_learner(stage).estimator for stage in stages_of(chain.learner))

    def snapshot(self) -> Any:
        return Chain(self.model).for_predicting().estimator
