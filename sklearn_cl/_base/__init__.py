"""The contract of a call: validation, tasks, labels, snapshots, and one state that is replaced."""

from ._backend import Backend
from ._call import Call, Outlook, TaskRows
from ._classifier import (
    BaseContinualClassifier,
    class_sums,
    is_multilabel_learner,
    padded,
    relabel_stage,
    score_of_unmet_class,
)
from ._columns import Columns
from ._fitted import fitted
from ._labels import Labels, plain_label
from ._learner import BaseContinualLearner, for_predicting, jacobian_of
from ._regressor import BaseContinualRegressor
from ._state import LearnerState, State, TaskState
from ._stateful import StatefulEstimator, state_of, takes_new_columns
from ._task_estimator import TaskEstimator, stages_of

__all__ = [
    "Backend",
    "BaseContinualClassifier",
    "BaseContinualLearner",
    "BaseContinualRegressor",
    "Call",
    "Columns",
    "Labels",
    "LearnerState",
    "Outlook",
    "State",
    "StatefulEstimator",
    "TaskEstimator",
    "TaskRows",
    "TaskState",
    "class_sums",
    "fitted",
    "for_predicting",
    "is_multilabel_learner",
    "jacobian_of",
    "padded",
    "plain_label",
    "relabel_stage",
    "score_of_unmet_class",
    "stages_of",
    "state_of",
    "takes_new_columns",
]
