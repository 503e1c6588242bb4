"""Posing a call's least-squares problem, choosing α, and solving."""

from ._alpha import choose_alpha
from ._equations import NormalEquations
from ._inverse import Inverse
from ._noise_ratio import solve_at_ratio
from ._problem import Problem
from ._relevance import relevance_alphas
from ._solve import solve
from ._stale import holding_stale_columns

__all__ = [
    "Inverse",
    "NormalEquations",
    "Problem",
    "choose_alpha",
    "holding_stale_columns",
    "relevance_alphas",
    "solve",
    "solve_at_ratio",
]
