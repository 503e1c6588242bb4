"""The neural learners, and the only package that imports torch. Import them from ``sklearn_cl``."""

from ._mlp import ContinualMLPClassifier, SketchedJacobianRegressor
from ._net import ContinualNetClassifier, ContinualNetRegressor

__all__ = [
    "ContinualMLPClassifier",
    "ContinualNetClassifier",
    "ContinualNetRegressor",
    "SketchedJacobianRegressor",
]
