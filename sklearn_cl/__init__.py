"""Continual learning for scikit-learn: learn task after task without the old rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._compose import TaskSequence, merge
from ._core.forking import allow_forking
from ._storage import load, register_on_demand, save
from ._version import __version__ as __version__
from .features import RandomReLUFeatures, TableFeatures, TextFeatures
from .linear import ContinualRidge, ContinualRidgeClassifier
from .stand_ins import ContinualClassifier, ContinualRegressor

allow_forking()

if TYPE_CHECKING:
    from .neural import (
        ContinualMLPClassifier,
        ContinualMLPRegressor,
        ContinualNetClassifier,
        ContinualNetRegressor,
        SketchedJacobianRegressor,
    )

__all__ = [
    "ContinualClassifier",
    "ContinualMLPClassifier",
    "ContinualMLPRegressor",
    "ContinualNetClassifier",
    "ContinualNetRegressor",
    "ContinualRegressor",
    "ContinualRidge",
    "ContinualRidgeClassifier",
    "RandomReLUFeatures",
    "SketchedJacobianRegressor",
    "TableFeatures",
    "TaskSequence",
    "TextFeatures",
    "load",
    "merge",
    "save",
]


@register_on_demand
def _nets() -> Any:
    """The nets load on first use, so that users of the closed form never wait for torch."""
    return import_module(".neural", __name__)


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(_nets(), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
