"""Ways to store H, the curvature that stands in for the rows of old tasks (private)."""

from ._base import Curvature, Parts, StoredCurvature, column_squares
from ._diagonal import Diagonal, Identity, Layerwise
from ._eigh import eigh
from ._exact import Exact, RowAccumulator
from ._kronecker import Kronecker
from ._lowrank import LowRank
from ._sketch import Sketch, count_buckets, random_signs, sketch_matrix
from ._streamed import Streamed
from ._sum import Sum

__all__ = [
    "Curvature",
    "Diagonal",
    "Exact",
    "Identity",
    "Kronecker",
    "Layerwise",
    "LowRank",
    "Parts",
    "RowAccumulator",
    "Sketch",
    "StoredCurvature",
    "Streamed",
    "Sum",
    "column_squares",
    "count_buckets",
    "eigh",
    "random_signs",
    "sketch_matrix",
]
