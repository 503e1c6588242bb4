"""Minimising a call's objective with skorch. Nothing here knows a penalty by name."""

from ._callbacks import LossRecorder, Subject, without_tensors
from ._objective import Penalty
from ._run import Objective, Outcome, Plan, Ridge, Unseen, rows_to_spare, train
from ._trainer import OPTIMIZERS, OptimizerChoice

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
    "rows_to_spare",
    "train",
    "without_tensors",
]
