"""Stored models: one versioned plain state, behind ``save``, ``load`` and pickle.

A class registers itself here, so this package imports no learner.
"""

from typing import Any

from ._files import load, save
from ._json import storable_id
from ._records import (
    TooNewError,
    estimator_class,
    from_plain,
    record,
    register_on_demand,
    stored_by,
    stored_estimator,
)
from ._values import booster_of, packed_booster

__all__ = [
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
]


def new_estimator(name: str) -> Any:
    """Pickles name this function, and no class. It must keep its name and its place."""
    try:
        return object.__new__(estimator_class(name))
    except TooNewError as error:
        return _UnknownEstimator(error)


class _UnknownEstimator:
    """Puts its error off until the pickle's state has come, which says what version wrote it."""

    def __init__(self, error: TooNewError) -> None:
        self._error = error

    def __setstate__(self, stored: dict[str, Any]) -> None:
        with stored_by(stored.get("written_by")):
            raise self._error
