"""Stand-ins for each task's rows, and the two estimators that are refitted on them.

``_estimator.py`` tells the story of a call. Import the estimators from ``sklearn_cl``.
"""

from ._classifier import ContinualClassifier
from ._estimator import StandInEstimator, merged_stand_ins
from ._regressor import ContinualRegressor

__all__ = ["ContinualClassifier", "ContinualRegressor", "StandInEstimator", "merged_stand_ins"]
