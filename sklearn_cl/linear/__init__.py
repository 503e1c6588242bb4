"""The closed-form learners. Import them from ``sklearn_cl``."""

from ..features import RandomReLUFeatures
from ._estimator import merged_learners
from ._presets import ContinualClassifier, ContinualRegressor
from ._ridge import ContinualRidge, ContinualRidgeClassifier
from .uncertainty import DriftReport

__all__ = [
    "ContinualClassifier",
    "ContinualRegressor",
    "ContinualRidge",
    "ContinualRidgeClassifier",
    "DriftReport",
    "RandomReLUFeatures",
    "merged_learners",
]
