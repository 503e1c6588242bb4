"""Measures of forgetting and of exposure, and scorers for scikit-learn's searches.

R is the score matrix: R[i, j] is the score on task j after learning task i.
"""

from .._core.drift import DriftReport
from ._exposure import exposure
from ._matrix import (
    average_incremental_score,
    average_score,
    backward_transfer,
    delayed_generalization_gap,
    forgetting,
    forward_transfer,
    intransigence,
    test_time_forgetting,
    train_time_forgetting,
)
from ._scorer import make_continual_scorer

__all__ = [
    "DriftReport",
    "average_incremental_score",
    "average_score",
    "backward_transfer",
    "delayed_generalization_gap",
    "exposure",
    "forgetting",
    "forward_transfer",
    "intransigence",
    "make_continual_scorer",
    "test_time_forgetting",
    "train_time_forgetting",
]
