"""The neural learners, and the only package that imports torch. Import them from ``sklearn_cl``."""

from ._mlp import ContinualMLPClassifier, SketchedJacobianRegressor

__all__ = ["ContinualMLPClassifier", "SketchedJacobianRegressor"]
