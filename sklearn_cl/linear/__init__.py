"""The closed-form learners. Import them from ``sklearn_cl``."""

from ..features import RandomReLUFeatures
from ._presets import ContinualClassifier, ContinualRegressor
from ._ridge import ContinualRidge, ContinualRidgeClassifier

__all__ = [
    "ContinualClassifier",
    "ContinualRegressor",
    "ContinualRidge",
    "ContinualRidgeClassifier",
    "RandomReLUFeatures",
]
