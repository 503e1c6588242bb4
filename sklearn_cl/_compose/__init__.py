"""``TaskSequence``, which gives any incremental learner, or Pipeline, a sense of tasks."""

from ._chain import Chain, all_classes
from ._for_evaluation import fitted_jointly, freeze_transformers, transformed
from ._merge import merge
from ._task_sequence import TaskSequence

__all__ = [
    "Chain",
    "TaskSequence",
    "all_classes",
    "fitted_jointly",
    "freeze_transformers",
    "merge",
    "transformed",
]
