"""The contract of a call: validation, tasks, labels, snapshots, and one state that is replaced."""

from ._backend import Backend
from ._call import Call, Outlook, TaskRows
from ._classifier import (
    BaseContinualClassifier,
    class_sums,
    is_multilabel_learner,
    margins,
    padded,
    relabel_stage,
    score_of_unmet_class,
)
from ._columns import Columns
from ._drift import BatchErrors, DriftReport, ProbeMeans, Probes, compare_batch
from ._fitted import fitted
from ._indicators import is_multilabel, read_indicators
from ._labels import Labels, plain_label
from ._learner import BaseContinualLearner, for_predicting, jacobian_of
from ._regressor import BaseContinualRegressor, check_coverage, of_targets, read_targets
from ._relabelling import relabelled
from ._state import LearnerState, State, TaskState
from ._stateful import StatefulEstimator, state_of, takes_new_columns
from ._task_estimator import TaskEstimator, check_mergeable, stages_of

__all__ = [
    "Backend",
    "BaseContinualClassifier",
    "BaseContinualLearner",
    "BaseContinualRegressor",
    "BatchErrors",
    "Call",
    "Columns",
    "DriftReport",
    "Labels",
    "LearnerState",
    "Outlook",
    "ProbeMeans",
    "Probes",
    "State",
    "StatefulEstimator",
    "TaskEstimator",
    "TaskRows",
    "TaskState",
    "check_coverage",
    "check_mergeable",
    "class_sums",
    "compare_batch",
    "fitted",
    "for_predicting",
    "is_multilabel",
    "is_multilabel_learner",
    "jacobian_of",
    "margins",
    "of_targets",
    "padded",
    "plain_label",
    "read_indicators",
    "read_targets",
    "relabel_stage",
    "relabelled",
    "score_of_unmet_class",
    "stages_of",
    "state_of",
    "takes_new_columns",
]
