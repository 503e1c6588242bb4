"""The base classes of both families of learners."""

from ._call import Call
from ._classifier import BaseContinualClassifier
from ._learner import DEFAULT_MAX_MEMORY_BYTES, BaseContinualLearner
from ._regressor import BaseContinualRegressor

__all__ = [
    "DEFAULT_MAX_MEMORY_BYTES",
    "BaseContinualClassifier",
    "BaseContinualLearner",
    "BaseContinualRegressor",
    "Call",
]
