"""The public nets: their parameters and their documentation."""

from ._common import is_net
from ._mlp import ContinualMLPClassifier, SketchedJacobianRegressor
from ._module import ContinualNetClassifier, ContinualNetRegressor

__all__ = [
    "ContinualMLPClassifier",
    "ContinualNetClassifier",
    "ContinualNetRegressor",
    "SketchedJacobianRegressor",
    "is_net",
]
