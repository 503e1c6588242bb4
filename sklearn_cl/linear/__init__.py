"""The closed-form learners. Import them from ``sklearn_cl``."""

from ..features import RandomReLUFeatures
from ._estimator import merged_learners
from ._ridge import ContinualRidge, ContinualRidgeClassifier

__all__ = [
    "ContinualRidge",
    "ContinualRidgeClassifier",
    "RandomReLUFeatures",
    "merged_learners",
]
