"""The columns of X as the first call had them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._storage import record
from .._utils.frames import column_names
from .._utils.kinds import column_kinds
from .._utils.retyping import Clock, clocks_of, on_clocks, with_kinds
from .._utils.sklearn_compat import feature_names
from .._utils.typing import Array, Table


@record("columns")
@dataclass(frozen=True, eq=False)
class Columns:
    count: int | None = None
    names: Array | None = None
    """As scikit-learn knows them: only if all are strings."""
    labels: tuple[str, ...] | None = None
    """Any names, as text."""
    kinds: tuple[str, ...] | None = None
    """What each column held, if a transformer reads them."""
    clocks: tuple[Clock | None, ...] = ()
    is_frame: bool = False

    @classmethod
    def of(cls, X: Table, values: Table) -> Self:
        """Describe X, of which ``values`` is the validated form."""
        count = values.shape[1] if len(values.shape) > 1 else None
        kinds = column_kinds(values)
        return cls(
            count, feature_names(X), labels_of(X), kinds, clocks_of(values), bool(column_names(X))
        )

    def extended(self, X: Table) -> Self:
        """Add the columns of a frame that are new."""
        return self._with_names(column_names(X))

    def joined(self, other: Self) -> Self:
        return self._with_names(list((other.labels or ()) if other.names is None else other.names))

    def restricted(self, kept: Collection[str]) -> Self:
        labels = tuple(label for label in self.labels or () if label in kept)
        names = None if self.names is None else np.array(labels, object)
        return replace(self, count=len(labels), names=names, labels=labels, kinds=None, clocks=())

    def _with_names(self, given: list[Any]) -> Self:
        known = self.labels or ()
        known_set = set(known)
        new = [name for name in given if str(name) not in known_set]
        if not new:
            return self
        labels = (*known, *map(str, new))
        is_named = self.names is not None and all(isinstance(name, str) for name in new)
        names = np.array(labels, object) if is_named else None
        return replace(self, count=len(labels), names=names, labels=labels, kinds=None)

    def check_order(self, X: Table) -> None:
        """scikit-learn checks names only if they are strings, both then and now."""
        now, n_named = labels_of(X), (self.names is not None) + (feature_names(X) is not None)
        if self.labels and now and (not n_named or (n_named == 1 and set(now) == set(self.labels))):
            check_same_order("X", self.labels, now)

    def check_same(self, other: Self) -> None:
        """Refuse the columns of another model, unless they are these."""
        are_named = self.labels and other.labels
        ours, theirs = ((each.labels if are_named else each.count) for each in (self, other))
        if ours != theirs:
            raise ValueError(
                f"The models differ in their columns: {ours} and {theirs}. They must have the same "
                "ones, in the same order."
            )

    def without(self, label: str, others: list[Any]) -> Self | None:
        """Return the kinds of all columns but one, if they are ``others`` in this order."""
        labels = list(self.labels or ())
        if not self.kinds or [each for each in labels if each != label] != list(map(str, others)):
            return None
        kept = [position for position, each in enumerate(labels) if each != label]
        clocks = self.clocks and tuple(self.clocks[position] for position in kept)
        return type(self)(kinds=tuple(self.kinds[position] for position in kept), clocks=clocks)

    def conformed(self, X: Table, transform: Callable[[Table], Any]) -> Table:
        """Return X with its columns typed as ``transform`` knows them, or say which is not."""
        if self.kinds is None:
            return X
        return with_kinds(on_clocks(X, self.clocks), self.kinds, transform)


def labels_of(table: Any) -> tuple[str, ...] | None:
    names = column_names(table)
    return tuple(map(str, names)) or None


def check_same_order(role: str, before: tuple[str, ...], now: tuple[str, ...]) -> None:
    if before != now and len(before) == len(now) > 1:
        raise ValueError(
            f"The columns of {role} are {list(now)}, but earlier they were {list(before)}. "
            "Pass the same columns, in the same order."
        )
