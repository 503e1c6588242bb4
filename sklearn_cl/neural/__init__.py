"""The neural learners, and the only package that imports torch. Import them from ``sklearn_cl``."""

from .estimators import (
    ContinualMLPClassifier,
    ContinualMLPRegressor,
    ContinualNetClassifier,
    ContinualNetRegressor,
    SketchedJacobianRegressor,
    is_net,
)
from .training import LossRecorder

__all__ = [
    "ContinualMLPClassifier",
    "ContinualMLPRegressor",
    "ContinualNetClassifier",
    "ContinualNetRegressor",
    "LossRecorder",
    "SketchedJacobianRegressor",
    "is_net",
]
