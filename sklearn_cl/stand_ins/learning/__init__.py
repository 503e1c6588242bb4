"""What is fitted on the stand-ins: the default learner, or the user's estimator."""

from ._blend import Blend, Choice
from ._boosting import (
    Boosted,
    Trees,
    boosted,
    default_lightgbm,
    one_blas_thread,
    side_by_side,
    usual_threads,
)
from ._contract import prepared, presentation_for
from ._inputs import (
    DATE_PARTS,
    DAY,
    VALUES,
    Inputs,
    Scaling,
    Targets,
    importance_factors,
    ordinary_days,
)
from ._model import Model, Trainer
from ._presentation import Presentation, titles_of_means
from ._smooth import linear_layer
from ._training_set import Settings, TrainingSet

__all__ = [
    "DATE_PARTS",
    "DAY",
    "VALUES",
    "Blend",
    "Boosted",
    "Choice",
    "Inputs",
    "Model",
    "Presentation",
    "Scaling",
    "Settings",
    "Targets",
    "Trainer",
    "TrainingSet",
    "Trees",
    "boosted",
    "default_lightgbm",
    "importance_factors",
    "linear_layer",
    "one_blas_thread",
    "ordinary_days",
    "prepared",
    "presentation_for",
    "side_by_side",
    "titles_of_means",
    "usual_threads",
]
