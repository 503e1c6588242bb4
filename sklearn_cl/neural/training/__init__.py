"""Minimising a call's objective. Start at ``train_module``. No penalty is known here by name."""

from ._callbacks import LossRecorder, without_tensors
from ._noise import Ridge, Unseen, set_rows_aside
from ._train import Plan, train_module

__all__ = [
    "LossRecorder",
    "Plan",
    "Ridge",
    "Unseen",
    "set_rows_aside",
    "train_module",
    "without_tensors",
]
