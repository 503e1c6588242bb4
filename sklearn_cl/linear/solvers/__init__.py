"""Posing a call's least-squares problem, choosing α, and solving."""

from ._alpha import choose_alpha
from ._problem import Problem
from ._solve import solve

__all__ = ["Problem", "choose_alpha", "solve"]
