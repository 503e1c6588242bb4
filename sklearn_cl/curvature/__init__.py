"""Ways to store H, the curvature that stands in for the rows of old tasks (private)."""

from ._base import Curvature, Kronecker, Parts, StoredCurvature, Sum, column_squares
from ._diagonal import Diagonal, Identity, Layerwise
from ._exact import Exact, LowRank, RowAccumulator, eigh
from ._sketch import Sketch, count_buckets, random_signs, sketch_matrix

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
    "Sum",
    "column_squares",
    "count_buckets",
    "eigh",
    "random_signs",
    "sketch_matrix",
]
