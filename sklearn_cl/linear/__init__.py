"""The closed-form learners. Import them from ``sklearn_cl``."""

from ..features import RandomReLUFeatures
from ._ridge import ContinualRidge, ContinualRidgeClassifier

__all__ = ["ContinualRidge", "ContinualRidgeClassifier", "RandomReLUFeatures"]
