"""The store of all stand-ins: what becomes of each call, how they are thinned, and how dropped."""

from ._store import Recipe, Store, batch_for

__all__ = ["Recipe", "Store", "batch_for"]
