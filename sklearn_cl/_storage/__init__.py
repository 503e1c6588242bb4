"""Stored models: one versioned plain state, behind ``save``, ``load`` and pickle.

A class registers itself here, so this package imports no learner.
"""

from typing import Any

from ._api import load, save
from ._formats import FORMAT, ridge_in_place_of, upgraded
from ._json import storable_id
from ._records import (
    STATE,
    estimator_class,
    estimator_name,
    from_plain,
    record,
    register_on_demand,
    stored_estimator,
    to_plain,
)
from ._values import booster_of, packed_booster

__all__ = [
    "FORMAT",
    "STATE",
    "booster_of",
    "estimator_class",
    "estimator_name",
    "from_plain",
    "load",
    "new_estimator",
    "packed_booster",
    "record",
    "register_on_demand",
    "ridge_in_place_of",
    "save",
    "storable_id",
    "stored_estimator",
    "to_plain",
    "upgraded",
]


def new_estimator(name: str) -> Any:
    """Pickles name this function, and no class. It must keep its name and its place."""
    cls = estimator_class(name)
    return cls.__new__(cls)
