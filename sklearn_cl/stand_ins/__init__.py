"""Stand-ins for each task's rows, and the two estimators that are refitted on them.

``learn_tasks`` in ``_partial_fit.py`` tells the story of a call. Import the estimators from
``sklearn_cl``.
"""

from ._classifier import ContinualClassifier
from ._estimator import StandInEstimator, merged_stand_ins, typed_query, typed_stand_ins
from ._regressor import ContinualRegressor
from .learning import default_lightgbm

__all__ = [
    "ContinualClassifier",
    "ContinualRegressor",
    "StandInEstimator",
    "default_lightgbm",
    "merged_stand_ins",
    "typed_query",
    "typed_stand_ins",
]
