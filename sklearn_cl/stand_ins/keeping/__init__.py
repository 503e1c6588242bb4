"""What is kept of each call: stand-ins and ids' sums, their order in time, and their limits."""

from ._means import ColumnMeans, Summing, all_means, looked_up
from ._order import are_dated, arrival_key, check_one_kind, moment_of, period_order
from ._store import Recipe, Store, batch_for
from ._sums import IdSums

__all__ = [
    "ColumnMeans",
    "IdSums",
    "Recipe",
    "Store",
    "Summing",
    "all_means",
    "are_dated",
    "arrival_key",
    "batch_for",
    "check_one_kind",
    "looked_up",
    "moment_of",
    "period_order",
]
