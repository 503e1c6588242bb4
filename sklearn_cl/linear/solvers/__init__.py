"""Posing a call's least-squares problem, choosing α, and solving."""

from ._alpha import choose_alpha
from ._discriminant import discriminant, independent_outputs
from ._equations import NormalEquations
from ._noise_ratio import solve_at_ratio
from ._problem import Problem
from ._relevance import relevance_alphas
from ._solve import solve
from ._stale import holding_stale_columns

__all__ = [
    "NormalEquations",
    "Problem",
    "choose_alpha",
    "discriminant",
    "holding_stale_columns",
    "independent_outputs",
    "relevance_alphas",
    "solve",
    "solve_at_ratio",
]
