"""What is kept of each call: stand-ins and ids' sums, their order in time, and their limits."""

from ._means import ColumnMeans, SumContext, look_up_means, sum_ids, total_by_column
from ._order import are_dated, arrival_key, check_one_kind, moment_of, period_order
from ._store import Recipe, Store, draw_batch
from ._sums import IdSums

__all__ = [
    "ColumnMeans",
    "IdSums",
    "Recipe",
    "Store",
    "SumContext",
    "are_dated",
    "arrival_key",
    "check_one_kind",
    "draw_batch",
    "look_up_means",
    "moment_of",
    "period_order",
    "sum_ids",
    "total_by_column",
]
