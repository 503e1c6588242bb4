"""The neural learners, and the only package that imports torch. Import them from ``sklearn_cl``.

``NetBackend.learn``, in _backend.py, tells what a ``partial_fit`` does with each task's rows.
"""

from ._mlp import (
    ContinualMLPClassifier,
    ContinualMLPRegressor,
    PerceptronMixin,
    SketchedJacobianRegressor,
)
from ._module import ContinualNetClassifier, ContinualNetRegressor, ModuleMixin
from .training import LossRecorder

__all__ = [
    "ContinualMLPClassifier",
    "ContinualMLPRegressor",
    "ContinualNetClassifier",
    "ContinualNetRegressor",
    "LossRecorder",
    "SketchedJacobianRegressor",
    "is_net",
]


def is_net(estimator: object) -> bool:
    return isinstance(estimator, PerceptronMixin | ModuleMixin)
