"""What is fitted on the stand-ins: the default learner, or the user's estimator."""

from ._blend import Blend, Choice
from ._boosting import Boosted, Trees, default_lightgbm, fit_trees, one_blas_thread, usual_threads
from ._candidates import fit_linear
from ._contract import presentation_for, seeded_copy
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
from ._model import LastChoice, Model, Trainer
from ._presentation import Presentation, titles_of_means
from ._training_set import Settings, TrainingSet

__all__ = [
    "DATE_PARTS",
    "DAY",
    "VALUES",
    "Blend",
    "Boosted",
    "Choice",
    "Inputs",
    "LastChoice",
    "Model",
    "Presentation",
    "Scaling",
    "Settings",
    "Targets",
    "Trainer",
    "TrainingSet",
    "Trees",
    "default_lightgbm",
    "fit_linear",
    "fit_trees",
    "importance_factors",
    "one_blas_thread",
    "ordinary_days",
    "presentation_for",
    "seeded_copy",
    "titles_of_means",
    "usual_threads",
]
