"""What is kept of each call: stand-ins and ids' sums, and their limits."""

from ._means import ColumnMeans, SumContext, look_up_means, sum_ids, total_by_column
from ._store import Store
from ._sums import IdSums

__all__ = [
    "ColumnMeans",
    "IdSums",
    "Store",
    "SumContext",
    "look_up_means",
    "sum_ids",
    "total_by_column",
]
