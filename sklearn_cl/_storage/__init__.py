"""Stored models: one versioned plain state, behind ``save``, ``load`` and pickle.

A class registers itself here, so this package imports no learner.
"""

from typing import Any

from ._api import load, save
from ._formats import FORMAT, ridge_in_place_of, upgrade
from ._json import storable_id
from ._records import (
    STATE,
    TooNewError,
    estimator_class,
    estimator_name,
    from_plain,
    record,
    register_on_demand,
    stored_by,
    stored_estimator,
    to_plain,
)
from ._values import booster_of, packed_booster

__all__ = [
    "FORMAT",
    "STATE",
    "TooNewError",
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
    "stored_by",
    "stored_estimator",
    "to_plain",
    "upgrade",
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
