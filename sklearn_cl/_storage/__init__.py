"""Stored models: one versioned plain state, behind ``save``, ``load`` and pickle."""

from ._api import load, save
from ._schema import estimator_class
from ._state import Storable

__all__ = ["Storable", "load", "new_estimator", "save"]


def new_estimator(name: str) -> Storable:
    """Pickles name this function, and no class. It must keep its name and its place."""
    cls = estimator_class(name)
    return cls.__new__(cls)
