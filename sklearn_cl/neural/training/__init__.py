"""Minimising a call's objective with skorch. Nothing here knows a penalty by name."""

from ._callbacks import LossRecorder, without_tensors
from ._for_callbacks import Subject
from ._held_out import Ridge, Unseen
from ._optimizers import OPTIMIZERS, OptimizerChoice
from ._penalty_gradient import Penalty
from ._run import Objective, Outcome, Plan, train

__all__ = [
    "OPTIMIZERS",
    "LossRecorder",
    "Objective",
    "OptimizerChoice",
    "Outcome",
    "Penalty",
    "Plan",
    "Ridge",
    "Subject",
    "Unseen",
    "train",
    "without_tensors",
]
