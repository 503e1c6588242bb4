"""The number of the stored format, and the steps that lead to it from older ones.

A change to a record's name or fields needs a new ``FORMAT``, an entry in ``MIGRATIONS``, and
new test fixtures beside the old ones.
"""

from collections.abc import Callable
from typing import Any

from ._format_1 import to_format_2
from ._format_2 import to_format_3

FORMAT = 3
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: to_format_2, 2: to_format_3}
"""For each old format, the function that turns an estimator's plain state into the next."""


def check_format(version: int) -> None:
    if version > FORMAT:
        raise ValueError(
            f"This model is stored in format {version}, and this release reads formats up to "
            f"{FORMAT}. Upgrade sklearn_cl."
        )


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    check_format(stored["format"])
    for version in range(stored["format"], FORMAT):
        stored = MIGRATIONS[version](stored)
    return stored | {"format": FORMAT}
