"""What memories need of a net's Jacobian, computed without forming more of it."""

from ._factors import FactorSum, empty_factor, max_factor_bytes
from ._hooks import output_gradients, traced_forward
from ._jacobian import Jacobian, Pass

__all__ = [
    "FactorSum",
    "Jacobian",
    "Pass",
    "empty_factor",
    "max_factor_bytes",
    "output_gradients",
    "traced_forward",
]
