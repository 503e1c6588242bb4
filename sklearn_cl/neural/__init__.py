"""The neural learners, and the only package that imports torch. Import them from ``sklearn_cl``."""

from ._estimator import is_net
from ._mlp import ContinualMLPClassifier, ContinualMLPRegressor, SketchedJacobianRegressor
from ._module import ContinualNetClassifier, ContinualNetRegressor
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
