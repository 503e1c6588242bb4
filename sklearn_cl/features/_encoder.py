"""The column encoder: it matches a table's columns by name, and lets new ones arrive."""

import difflib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._storage import record
from .._utils.frames import as_frame
from .._utils.typing import Array, Table
from ._cells import Cells, read_cells
from ._columns import EMPTY, IGNORED, NUMBER, Column, Inputs
from ._dates import is_day_of_month
from ._tuned import MAX_COLUMNS

Choices = Mapping[str, Iterable[str | int]]
"""For a kind, the names or positions of the columns that the user wants read as that."""

_THAWING = (
    "To learn them, give the TableFeatures rows in which they vary, with its own partial_fit. If "
    "a model holds it frozen, freeze it again for a model of the new rows, and merge the two."
)


@record("column_encoder")
@dataclass(frozen=True, eq=False)
class ColumnEncoder:
    """Its one rule: whatever it learns later is zero on all earlier rows."""

    columns: tuple[Column, ...] = ()
    """In the order of arrival."""
    n_first: int = 0
    """How many of them the first call had."""
    has_names: bool = True
    """False if the first table was an array, after which columns go by their position."""

    def following(self, X: Table, weight: Array, choices: Choices) -> Self:
        """Learn the kinds and units that these rows are the first to show."""
        is_first = not self.columns
        if is_first:
            self = replace(self, has_names=as_frame(X) is not None)
        found = self._found(X)
        known = {str(column.name) for column in self.columns}
        new = [Column(found[key][0], is_required=is_first) for key in found if key not in known]
        columns = [*self.columns, *new]
        n_first = self.n_first or len(columns)
        chosen = _chosen_kinds(choices, columns, n_first, is_first)
        check_width(sum(chosen.get(str(column.name)) != IGNORED for column in columns))
        for place, column in enumerate(columns):
            kind = chosen.get(key := str(column.name))
            if kind == IGNORED:
                columns[place] = replace(column, kind=IGNORED, is_required=False)
            elif key in found:
                cells = _cells(found[key][1], column.name)
                columns[place] = column.following(cells, weight, kind, is_first=is_first)
        columns = _with_repeats_marked(columns, found) if is_first else columns
        return replace(self, columns=tuple(columns), n_first=n_first)

    def with_spreads(self, X: Table) -> Self:
        """Fix the units of the columns that these rows are the first to move, and no more."""
        found, columns = self._found(X), list(self.columns)
        for place, column in enumerate(columns):
            if column.parts and not column.spread and str(column.name) in found:
                cells = _cells(found[str(column.name)][1], column.name)
                columns[place] = column.following(cells, np.ones(X.shape[0]), None, is_first=False)
        return replace(self, columns=tuple(columns))

    def inputs(self, X: Table, *, only_clocks: bool = False) -> Iterator[tuple[Column, Inputs]]:
        """Yield what each column gives. A late one that X lacks gives nothing, as a gap would."""
        found = self._found(X)
        for column in self.columns:
            is_wanted = column.is_clock if only_clocks else column.kind not in {EMPTY, IGNORED}
            if is_wanted and str(column.name) in found:
                yield column, column.inputs(_cells(found[str(column.name)][1], column.name))

    def warn_of_unknown(
        self, names: Iterable[Any], ignored: Iterable[Any], *, may_be_frozen: bool = False
    ) -> None:
        known = {str(name) for name in (*ignored, *(column.name for column in self.columns))}
        if self.has_names and (unknown := [name for name in names if str(name) not in known]):
            advice = _THAWING if may_be_frozen else "To learn them, pass them to partial_fit."
            warnings.warn(
                f"The columns {unknown} of X have not been learned, and are ignored. {advice} "
                "Otherwise drop them.",
                UserWarning,
                stacklevel=4,
            )

    def warn_of_unmeasured(self, tables: Iterable[Table]) -> None:
        """Warn of columns that have no units yet, and that these rows would give some."""
        blank = [c for c in self.columns if c.lacks_units]
        moved: dict[str | int, None] = {}
        for found in map(self._found, tables if blank else ()):
            for column in (c for c in blank if str(c.name) in found):
                cells = _cells(found[str(column.name)][1], column.name)
                weight = np.ones(len(cells.numbers))
                after = column.following(cells, weight, None, is_first=False)
                if after.kind != column.kind or after.spread:
                    moved[column.name] = None
        if moved:
            warnings.warn(
                f"The columns {list(moved)} of X were empty or constant when the frozen features "
                f"were fitted, so their values are ignored. {_THAWING}",
                UserWarning,
                stacklevel=2,
            )

    def _found(self, X: Table) -> dict[str, tuple[str | int, Any]]:
        """Return each column's name and values, under its name as text."""
        frame, names = as_frame(X), [column.name for column in self.columns]
        values = _array_columns(X) if frame is None else list(frame.iter_columns())
        if frame is not None and self.has_names:
            labels: list[Any] = frame.columns
            names = [name if type(name) is int else str(name) for name in labels]
        elif not names:
            names = list(range(len(values)))
        elif len(names) != len(values):
            raise ValueError(
                f"X has {len(values)} columns, but earlier there were {len(names)}. Columns can "
                "be added only to frames with names, if the first call had such a frame."
            )
        found = {str(name): (name, each) for name, each in zip(names, values, strict=True)}
        if len(found) < len(names):
            raise ValueError(f"Some columns of X share a name: {names}. Rename them.")
        for column in self.columns:
            if column.is_required and str(column.name) not in found:
                raise ValueError(
                    _absent(column, found.keys() - {str(c.name) for c in self.columns})
                )
        return found


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X has {n_columns:,} columns, and a raw table may have at most {MAX_COLUMNS:,}. Drop "
            "some, pass text and categories as they are instead of encoded, or fit a linear model "
            "with ContinualRidge or ContinualRidgeClassifier, which take any width."
        )


def _with_repeats_marked(columns: list[Column], found: dict[str, Any]) -> list[Column]:
    def cells(column: Column) -> Any:
        return _cells(found[str(column.name)][1], column.name)

    clocks = [cells(column).moments for column in columns if column.is_clock]

    def repeats(column: Column) -> bool:
        is_candidate = column.kind == NUMBER and 1 < (column.centre or 0) < 31
        return is_candidate and any(is_day_of_month(cells(column).numbers, each) for each in clocks)

    return [replace(c, repeats_clock=True) if repeats(c) else c for c in columns]


def _array_columns(X: Table) -> list[Any]:
    if not sparse.issparse(X):
        return list(X.T)
    X = sparse.csc_array(X)
    return [X[:, [position]] for position in range(X.shape[1])]


def _cells(values: Any, name: str | int) -> Cells:
    return read_cells(values.toarray()[:, 0] if sparse.issparse(values) else values, name)


def _absent(column: Column, unknown: set[str]) -> str:
    nearest = difflib.get_close_matches(str(column.name), sorted(unknown), n=1, cutoff=0.4)
    hint = (
        f" The nearest name is {nearest[0]!r}: if that is the same, rename it." if nearest else ""
    )
    return (
        f"X lacks the column {column.name!r}, which the first call had.{hint} If it is "
        f"discontinued, pass it as missing values: X[{column.name!r}] = None."
    )


def _chosen_kinds(
    choices: Choices, columns: list[Column], n_first: int, is_first: bool
) -> dict[str, str]:
    """Positions count among the first call's columns."""
    names, chosen = [str(column.name) for column in columns], dict[str, str]()
    for kind, entries in choices.items():
        for entry in entries:
            name = str(entry)
            if not isinstance(entry, str) and name not in names:
                if not -n_first <= entry < n_first:
                    raise ValueError(f"X has {n_first} columns, so there is no column {entry}.")
                name = names[:n_first][entry]
            if chosen.setdefault(name, kind) != kind:
                raise ValueError(f"Column {name!r} is listed as both {chosen[name]} and {kind}.")
    for name in sorted(chosen.keys() - names) if is_first else ():
        for nearest in difflib.get_close_matches(name, set(names) - chosen.keys(), 1, cutoff=0.75):
            warnings.warn(
                f"The column {name!r} is listed in TableFeatures, but X has none. Did you mean "
                f"{nearest!r}? If it is to come later, all is well.",
                UserWarning,
                stacklevel=2,
            )
    return chosen
