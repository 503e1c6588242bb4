"""The closed-form learners. Import them from ``sklearn_cl``."""

from ._ridge import ContinualRidge, ContinualRidgeClassifier, merged_learners

__all__ = ["ContinualRidge", "ContinualRidgeClassifier", "merged_learners"]
