"""Minimising a call's objective with skorch. Nothing here knows a penalty by name."""

from ._callbacks import LossRecorder, without_tensors
from ._for_callbacks import Subject
from ._optimizers import OPTIMIZERS
from ._penalty_gradient import Penalty
from ._run import Objective, train

__all__ = [
    "OPTIMIZERS",
    "LossRecorder",
    "Objective",
    "Penalty",
    "Subject",
    "train",
    "without_tensors",
]
