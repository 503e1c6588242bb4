"""Posing a call's least-squares problem, choosing α, and solving."""

from ._alpha import choose_alpha
from ._discriminant import discriminant, independent_outputs
from ._equations import NormalEquations
from ._problem import Problem
from ._relevance import alpha_of_alike_features, relevance_alphas
from ._solve import solve
from ._stale import holding_stale_columns

__all__ = [
    "NormalEquations",
    "Problem",
    "alpha_of_alike_features",
    "choose_alpha",
    "discriminant",
    "holding_stale_columns",
    "independent_outputs",
    "relevance_alphas",
    "solve",
]
