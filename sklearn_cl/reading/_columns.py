"""A raw table's columns: matching them to the known ones, admitting new ones, and reading each.

The stand-ins' ``Schema``, and the ``ColumnEncoder`` of table features and nets, both build on this.
"""

import difflib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Generic, Self, TypeVar

from scipy import sparse

from .._core.checks import describe
from .._core.tables import as_frame
from .._typing import Table
from ._kinds import CATEGORY, EMPTY, ID, IGNORED, TEXT, Column, Learning, Reading, read_column

# A budget: at this width, the weights that table features rebuild from their seed take 200 MB.
MAX_COLUMNS = 5000

ColumnList = Sequence[str | int] | str | None
Choices = Mapping[str, Iterable[str | int]]
"""For a kind, the names or positions of the columns that the user wants read as that."""

# Only stand-ins have ids. There the last two lists may grow, so they overrule the others.
_PARAMETERS = {
    CATEGORY: "categorical_columns",
    TEXT: "text_columns",
    ID: "id_columns",
    IGNORED: "ignore_columns",
}
CHOICE_CONSTRAINTS = {
    name: ["array-like", str, None] for kind, name in _PARAMETERS.items() if kind != ID
}


C = TypeVar("C", bound=Column)


@dataclass(frozen=True, eq=False, kw_only=True)
class KnownColumns(Generic[C]):
    columns: tuple[C, ...] = ()
    """In the order of arrival."""
    n_first: int = 0
    """How many of them the first call had."""

    @property
    def has_names(self) -> bool:
        """False if the first table was an array, after which columns go by their position."""
        raise NotImplementedError

    def read_to_learn(
        self, X: Table, blank: C, choices: Choices, learning: Learning
    ) -> Iterator[tuple[C, Reading | None]]:
        """Turn a raw table that is being learned into typed cells, one column at a time.

        Yield each column, known or new, with its reading, or with None if it is ignored or absent.
        The caller notes in the column what the reading shows, such as its kind.
        """
        # Match X's columns to the known ones. Any others are new, and start as copies of ``blank``.
        found, is_first = self.match(X), not self.columns
        known = {column.key for column in self.columns}
        new_names = [name for key, (name, _) in found.items() if key not in known]
        columns = [
            *self.columns,
            *(replace(blank, name=n, is_required=is_first) for n in new_names),
        ]

        # Find the kinds that the user has chosen.
        chosen = chosen_kinds(choices, columns, self.n_first or len(columns), is_first)
        check_width(sum(chosen.get(column.key) != IGNORED for column in columns))

        # Type the cells. A column that has no kind yet gets the chosen one, or that of its cells.
        for column in columns:
            kind, reading = chosen.get(column.key), None
            if IGNORED in {kind, column.kind}:
                column = replace(column, kind=IGNORED, is_required=False)
            elif column.key in found:
                column = column.as_id() if kind == ID and column.kind != EMPTY else column
                reading = read_column(column, found[column.key][1], learning._replace(chosen=kind))
            yield column, reading

    def read_known(
        self, X: Table, only: Iterable[C] | None = None, learning: Learning | None = None
    ) -> Iterator[tuple[C, Reading]]:
        """Yield the typed cells of the columns that have a kind. A late one may be absent."""
        found = self.match(X)
        if only is None:
            only = (column for column in self.columns if column.kind not in {EMPTY, IGNORED})
        for column in only:
            if column.key in found:
                yield column, read_column(column, found[column.key][1], learning)

    def match(self, X: Table) -> dict[str, tuple[str | int, Any]]:
        """Return the name and the raw values of each of X's columns, under its key."""
        if (frame := as_frame(X)) is not None:
            values: list[Any] = list(frame.iter_columns())
        elif sparse.issparse(X):
            X = sparse.csc_array(X)
            values = [X[:, [position]] for position in range(X.shape[1])]
        else:
            values = list(X.T)

        names = [column.name for column in self.columns]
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
            if column.is_required and column.key not in found:
                unknown = sorted(found.keys() - {each.key for each in self.columns})
                hint = ""
                for nearest in difflib.get_close_matches(column.key, unknown, 1, cutoff=0.4):
                    hint = f" The nearest name is {nearest!r}: if that is the same, rename it."
                raise ValueError(
                    f"X lacks the column {column.name!r}, which the first call had.{hint} If it is "
                    f"discontinued, pass it as missing values: X[{column.name!r}] = None."
                )
        return found

    def with_columns(self, changed: Iterable[C]) -> Self:
        """Put these columns in place of those of their names, and add any others at the end."""
        columns = tuple({column.key: column for column in (*self.columns, *changed)}.values())
        return replace(self, columns=columns, n_first=self.n_first or len(columns))

    def _warn_of_unknown(
        self, names: Iterable[Any], ignored: Iterable[Any], advice: str | None = None
    ) -> None:
        expected = {*map(str, ignored), *(column.key for column in self.columns)}
        if self.has_names and (unknown := [name for name in names if str(name) not in expected]):
            warnings.warn(
                f"The columns {unknown} of X have not been learned, and are ignored. "
                f"{advice or 'To learn them, pass them to partial_fit.'} Otherwise drop them.",
                UserWarning,
                stacklevel=5,
            )


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X has {n_columns:,} columns, and a raw table may have at most {MAX_COLUMNS:,}. Drop "
            "some, pass text and categories as they are instead of encoded, or fit a linear model "
            "with ContinualRidge or ContinualRidgeClassifier, which take any width."
        )


# The parameters that list columns, such as ``categorical_columns``.


def read_choices(estimator: Any) -> dict[str, list[Any]]:
    """Validate those lists of columns that the estimator has, such as ``ignore_columns``."""
    choices = {}
    for kind, name in _PARAMETERS.items():
        if not hasattr(estimator, name):
            continue
        value = getattr(estimator, name)
        choices[kind] = [] if value is None else [value] if isinstance(value, str) else list(value)
        for entry in choices[kind]:
            if isinstance(entry, bool) or not isinstance(entry, str | Integral):
                raise ValueError(f"{name} must list names or positions. Got {entry!r}.")
    return choices


def described_choices(estimator: Any) -> dict[str, str]:
    return {_PARAMETERS[kind]: describe(names) for kind, names in read_choices(estimator).items()}


def chosen_kinds(
    choices: Choices, columns: Sequence[Column], n_first: int, is_first: bool
) -> dict[str, str]:
    """Return the kind of each listed column, by its key. Positions count among the first call's."""
    names, chosen = [column.key for column in columns], dict[str, str]()
    for kind, entries in choices.items():
        for entry in entries:
            name = str(entry)
            if not isinstance(entry, str) and name not in names:
                if not -n_first <= entry < n_first:
                    raise ValueError(f"X has {n_first} columns, so there is no column {entry}.")
                name = names[:n_first][entry]
            if kind == ID and name not in names:
                close = difflib.get_close_matches(name, names, 1, cutoff=0.4)
                hint = f"Did you mean {close[0]!r}?" if close else f"It has {names}."
                raise ValueError(
                    f"id_columns lists {name!r}, but X has no such column. {hint} If it is to come "
                    "later, list it then."
                )
            if chosen.get(name, kind) != kind and (kind == TEXT or ID not in choices):
                raise ValueError(f"Column {name!r} is listed as both {chosen[name]} and {kind}.")
            chosen[name] = kind
    for name in sorted(chosen.keys() - names) if is_first else ():
        for nearest in difflib.get_close_matches(name, set(names) - chosen.keys(), 1, cutoff=0.75):
            warnings.warn(
                f"The column {name!r} is listed in {_PARAMETERS[chosen[name]]}, but X has none. "
                f"Did you mean {nearest!r}? If it is to come later, all is well.",
                UserWarning,
                stacklevel=2,
            )
    return chosen
