"""The contract of a call: validation, tasks, labels, snapshots, and one state that is replaced."""

from ._backend import Backend
from ._calibration import Calibration, MarginCounts
from ._call import SAME_CLASSES, Call, ClassMix, Outlook, TaskRows
from ._classifier import (
    BaseContinualClassifier,
    accuracy_on,
    class_sums,
    is_multilabel_learner,
    margins,
    padded,
    relabel_stage,
    score_of_unmet_class,
)
from ._columns import Columns
from ._drift import Allowance, BatchErrors, DriftReport, ProbeMeans, Probes, compare_batch
from ._fitted import fitted
from ._indicators import is_multilabel, read_indicators
from ._labels import Labels, plain_label
from ._learner import BaseContinualLearner, for_predicting, jacobian_of
from ._regressor import BaseContinualRegressor, check_coverage, of_targets, read_targets
from ._relabelling import relabelled
from ._repeats import digest_of, joined_digests, of_tasks, tasks_with
from ._state import LearnerState, State, TaskState
from ._stateful import StatefulEstimator, state_of, takes_new_columns
from ._task_estimator import TaskEstimator, check_mergeable, stages_of

__all__ = [
    "SAME_CLASSES",
    "Allowance",
    "Backend",
    "BaseContinualClassifier",
    "BaseContinualLearner",
    "BaseContinualRegressor",
    "BatchErrors",
    "Calibration",
    "Call",
    "ClassMix",
    "Columns",
    "DriftReport",
    "Labels",
    "LearnerState",
    "MarginCounts",
    "Outlook",
    "ProbeMeans",
    "Probes",
    "State",
    "StatefulEstimator",
    "TaskEstimator",
    "TaskRows",
    "TaskState",
    "accuracy_on",
    "check_coverage",
    "check_mergeable",
    "class_sums",
    "compare_batch",
    "digest_of",
    "fitted",
    "for_predicting",
    "is_multilabel",
    "is_multilabel_learner",
    "jacobian_of",
    "joined_digests",
    "margins",
    "of_targets",
    "of_tasks",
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
    "tasks_with",
]
