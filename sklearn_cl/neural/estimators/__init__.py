"""The public nets: their parameters and their documentation."""

from ._common import is_net
from ._mlp_classifier import ContinualMLPClassifier
from ._mlp_regressors import ContinualMLPRegressor, SketchedJacobianRegressor
from ._module import ContinualNetClassifier, ContinualNetRegressor

__all__ = [
    "ContinualMLPClassifier",
    "ContinualMLPRegressor",
    "ContinualNetClassifier",
    "ContinualNetRegressor",
    "SketchedJacobianRegressor",
    "is_net",
]
