"""Minimising a call's objective. Start at ``train_module``. No penalty is known here by name."""

from ._callbacks import LossRecorder, without_tensors
from ._noise import Ridge, Unseen, rows_to_spare
from ._objective import Penalty
from ._train import Plan, train_module
from ._trainer import OPTIMIZERS, OptimizerChoice

__all__ = [
    "OPTIMIZERS",
    "LossRecorder",
    "OptimizerChoice",
    "Penalty",
    "Plan",
    "Ridge",
    "Unseen",
    "rows_to_spare",
    "train_module",
    "without_tensors",
]
