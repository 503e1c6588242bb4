"""Continual learning for scikit-learn: learn task after task without the old rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._sequence import TaskSequence
from ._storage import load, save
from .linear import ContinualRidge, ContinualRidgeClassifier, RandomReLUFeatures

if TYPE_CHECKING:
    from .neural import (
        ContinualMLPClassifier,
        ContinualNetClassifier,
        ContinualNetRegressor,
        SketchedJacobianRegressor,
    )

__version__ = "0.1.0"

__all__ = [
    "ContinualMLPClassifier",
    "ContinualNetClassifier",
    "ContinualNetRegressor",
    "ContinualRidge",
    "ContinualRidgeClassifier",
    "RandomReLUFeatures",
    "SketchedJacobianRegressor",
    "TaskSequence",
    "load",
    "save",
]


def __getattr__(name: str) -> Any:
    # The nets load on first use, so that users of the closed form never wait for torch.
    if name in __all__:
        return getattr(import_module(".neural", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
