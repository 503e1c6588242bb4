"""Stored models: one versioned plain state, behind ``save``, ``load`` and pickle.

A class registers itself here, so this package imports no learner.
"""

from ._api import load, save
from ._registry import estimator_class, record, register_on_demand, stored_estimator
from ._state import Storable, from_plain, to_plain
from ._task_ids import storable_id
from ._values import booster_of, packed_booster

__all__ = [
    "Storable",
    "booster_of",
    "from_plain",
    "load",
    "new_estimator",
    "packed_booster",
    "record",
    "register_on_demand",
    "save",
    "storable_id",
    "stored_estimator",
    "to_plain",
]


def new_estimator(name: str) -> Storable:
    """Pickles name this function, and no class. It must keep its name and its place."""
    cls = estimator_class(name)
    return cls.__new__(cls)
