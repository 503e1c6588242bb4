"""A raw table's columns: matching them to the known ones, admitting new ones, and reading each.

``KnownColumns`` does that for every learner. ``Schema`` builds on it for the stand-ins, and turns a
raw table, texts or a sparse matrix into a ``TypedTable``.
"""

import difflib
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Generic, Self, TypeVar

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._core import tables
from .._core.checks import describe
from .._core.spelling import tidied
from .._storage import record
from .._typing import Table
from ._kinds import (
    BOOLEAN,
    CATEGORY,
    DATE,
    EMPTY,
    ID,
    IGNORED,
    NUMBER,
    TEXT,
    Column,
    Learning,
    Reading,
    read_column,
)
from ._typed import Bag, TypedTable, in_name_order, masked, ngram_hashes

# A budget: at this width, the weights that table features rebuild from their seed take 200 MB.
MAX_COLUMNS = 5000

FRAME, ARRAY, TEXTS, SPARSE = "a frame", "an array", "texts", "a wide sparse matrix"
# A rule of thumb. A sparse matrix of no more columns is read as the array that it stands for.
_MAX_NARROW_COLUMNS = 256
SHARED = 3
"""So many rows give a category a net's input, and a spelling of its own beside a like one."""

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
    """The columns that a model has met, each with what it has learned of how to read it."""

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
        chosen = _chosen_kinds(choices, columns, self.n_first or len(columns))
        _warn_of_misspelt(chosen, columns, is_first)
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
        if (frame := tables.as_frame(X)) is not None:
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


def holds_texts(X: Table) -> bool:
    """Whether X is one string for each row, and no table."""
    kinds = tables.column_kinds(X) if len(X.shape) == 1 else ()
    return kinds in {(tables.TEXT,), (tables.MIXED,)}


@record("schema")
@dataclass(frozen=True, eq=False)
class Schema(KnownColumns[Column]):
    """How each column is read. A wide sparse matrix has no ``columns``, and texts have one."""

    container: str
    """What the first call's X was."""
    masks_texts: bool = True
    """Whether a text's long numbers and addresses are read as placeholders, unlike in format 3."""

    @classmethod
    def of(cls, X: Table) -> Self:
        """Return the schema for such an X before any row has been learned."""
        if holds_texts(X):
            return cls(TEXTS, columns=(Column(0, TEXT),), n_first=1)
        if sparse.issparse(X) and X.shape[1] > _MAX_NARROW_COLUMNS:
            return cls(SPARSE, n_first=X.shape[1])
        return cls(ARRAY if tables.as_frame(X) is None else FRAME)

    @property
    def has_names(self) -> bool:
        return self.container == FRAME

    def learn(self, X: Table, choices: Choices) -> tuple[Self, TypedTable]:
        """Note the columns and kinds that these rows are the first to show, and read the rows."""
        if self.container in {TEXTS, SPARSE}:
            if any(entries for kind, entries in choices.items() if kind != TEXT):
                raise ValueError(
                    f"X is {self.container}, so it has no columns to list in categorical_columns, "
                    "id_columns or ignore_columns. Leave them out, or pass a frame."
                )
            return self, self.read(X)
        learning = Learning(np.ones(X.shape[0]), SHARED, finds_ids=True)
        columns, readings = [], {}
        for column, reading in self.read_to_learn(X, Column(""), choices, learning):
            if reading is not None:
                readings[column.key] = reading
                column = replace(column, kind=reading.kind, notation=reading.notation)
            columns.append(column)
        return self.with_columns(columns), self._as_typed_table(readings, X.shape[0])

    def read(self, X: Table) -> TypedTable:
        """Read the columns that have been learned. A late one may be absent."""
        n_rows = X.shape[0]
        if self.container != SPARSE:
            readings = {column.key: reading for column, reading in self.read_known(X)}
            return self._as_typed_table(readings, n_rows)
        matrix = sparse.coo_array(check_array(X, "csr", dtype=np.float64, input_name="X"))
        is_set = matrix.data != 0
        bag = Bag.of("", matrix.row[is_set], matrix.col[is_set], matrix.data[is_set], n_rows)
        return TypedTable((), np.empty((n_rows, 0)), (), (), bags=(bag,))

    def match(self, X: Table) -> dict[str, tuple[str | int, Any]]:
        if self.container != TEXTS:
            return super().match(X)
        if X.shape[1:] not in {(), (1,)}:
            raise ValueError(
                f"X has shape {X.shape}, but earlier calls had one text for each row. Pass a list "
                "of strings or one column, or start anew with fit."
            )
        return {"0": (0, tables.only_column(X))}

    def _as_typed_table(self, readings: dict[str, Reading], n_rows: int) -> TypedTable:
        """Put the columns side by side, but for those of gaps alone. A stray word becomes a gap."""
        filled = in_name_order(key for key in readings if readings[key].is_present.any())
        names = tuple(key for key in filled if readings[key].kind != TEXT)
        values = np.empty((n_rows, len(names)), order="F")
        levels, spellings = [], []
        for place, key in enumerate(names):
            kind, _, is_present, numbers, words = readings[key]
            words = words if kind in {CATEGORY, ID} else None
            values[:, place] = np.where(is_present, words.codes, np.nan) if words else numbers
            levels.append(tuple(words.keys) if words else None)
            spellings.append(tuple(words.spellings) if words else None)
        values += 0.0  # which turns -0.0 into 0.0

        # A text becomes the n-grams that it has, however often it has them.
        bags = []
        for key in filled:
            if readings[key].kind == TEXT and (words := readings[key].words):
                texts = list(map(masked, words.keys)) if self.masks_texts else words.keys
                rows, hashes = map(np.concatenate, zip(*ngram_hashes(texts), strict=True))
                # The last row is empty, for the gaps.
                bag = Bag.of(key, rows, hashes, np.ones(len(rows)), len(texts) + 1)
                bag.matrix.data[:] = 1
                bags.append(bag.take(words.codes))
        dates = tuple(key for key in names if readings[key].kind == DATE)
        return TypedTable(names, values, tuple(levels), tuple(spellings), dates, tuple(bags))

    def names_of(self, kind: str) -> set[str]:
        return {column.key for column in self.columns if column.kind == kind}

    def given_columns(self, X: Table) -> tuple[str, ...]:
        """Return the names under which X has columns, empty ones too."""
        return in_name_order(() if self.container == SPARSE else self.match(X))

    def warn_of_unknown(self, X: Table, choices: Choices) -> None:
        self._warn_of_unknown(tables.column_names(X), choices[IGNORED])

    def with_ids(self, names: Collection[str]) -> Self:
        return self.with_columns(c.as_id() for c in self.columns if c.kind == ID or c.key in names)

    def with_choices(self, choices: Choices) -> Self:
        """Take up the columns that have been listed as ids or as ignored since they came."""
        if self.container in {TEXTS, SPARSE} or not self.columns:
            return self
        # A column that the next call brings is checked then.
        known = {column.key for column in self.columns}
        ids = [each for each in choices[ID] if not isinstance(each, str) or each in known]
        chosen = _chosen_kinds({**choices, ID: ids}, self.columns, self.n_first)
        columns = list(self.columns)
        for place, column in enumerate(columns):
            if (kind := chosen.get(column.key)) == IGNORED:
                columns[place] = Column(column.name, IGNORED)
            elif column.kind == IGNORED:
                raise ValueError(
                    f"ignore_columns listed {column.name!r}, so nothing of it has been kept. That "
                    "list may grow, but not shrink. List it again, or start anew with fit."
                )
            elif kind == ID and column.kind != EMPTY:
                columns[place] = column.as_id()
        return self if tuple(columns) == self.columns else replace(self, columns=tuple(columns))

    def listed_ids(self, choices: Choices) -> set[str]:
        """Name the columns that the user has listed in ``id_columns``."""
        return set(_chosen_kinds({ID: choices[ID]}, self.columns, self.n_first))

    def check_choices(self, choices: Choices) -> None:
        if self.container not in {TEXTS, SPARSE}:
            chosen = _chosen_kinds(choices, self.columns, self.n_first)
            _warn_of_misspelt(chosen, self.columns, is_first=False)

    def restricted(self, given: Collection[str], filled: Collection[str], kept: TypedTable) -> Self:
        """Keep the columns that are ``given``, and the kinds of those that are ``filled``.

        Of the spellings that are kept apart, only those stay that the table ``kept`` has.
        """
        if self.container in {TEXTS, SPARSE}:
            return self
        spellings, columns = dict(zip(kept.names, kept.spellings, strict=True)), []
        for column in (column for column in self.columns if column.key in given):
            if column.kind == IGNORED or column.key in filled:
                met = set(map(tidied, spellings.get(column.key) or ()))
                apart = tuple(text for text in column.notation.apart if text in met)
                columns.append(replace(column, notation=replace(column.notation, apart=apart)))
            else:
                columns.append(Column(column.name, EMPTY, column.is_required))
        return replace(self, columns=tuple(columns), n_first=min(self.n_first, len(columns)))

    def joined(self, other: Self) -> Self:
        """Return the schema of two models' rows together."""
        if self.container != other.container:
            raise ValueError(
                f"One model has learned from {self.container}, and another from "
                f"{other.container}. Give them the same kind of X."
            )
        columns = {column.key: column for column in self.columns}
        required = {column.key for column in other.columns if column.is_required}
        for theirs in other.columns:
            ours = columns.setdefault(theirs.key, replace(theirs, is_required=False))
            if ours.kind == EMPTY:
                columns[ours.key] = replace(theirs, is_required=ours.is_required)
            elif theirs.kind != EMPTY and _meaning(ours) != _meaning(theirs):
                raise ValueError(
                    f"One model reads the column {ours.name!r} as {_meaning(ours)}, and another as "
                    f"{_meaning(theirs)}. Give it one type at every site, or list it in "
                    "categorical_columns, id_columns or text_columns."
                )
            else:
                notation = ours.notation.joined(theirs.notation)
                kind = ID if theirs.kind == ID else ours.kind
                columns[ours.key] = replace(ours, kind=kind, notation=notation)
        for key in columns.keys() - required:
            columns[key] = replace(columns[key], is_required=False)
        return replace(self, columns=tuple(columns.values()))


def _meaning(column: Column) -> str:
    """Describe what two models must agree on for a column's values to be comparable."""
    kind, notation = {BOOLEAN: NUMBER, ID: CATEGORY}.get(column.kind, column.kind), column.notation
    unit = f" in {notation.unit}" if notation.unit else ""
    return kind + " with a time zone" * bool(notation.is_zoned) + unit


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


def _chosen_kinds(choices: Choices, columns: Sequence[Column], n_first: int) -> dict[str, str]:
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
    return chosen


def _warn_of_misspelt(chosen: dict[str, str], columns: Sequence[Column], is_first: bool) -> None:
    """Warn of a listed name that no column has, if an unlisted column has a name like it.

    A column that was meant to be ignored goes on being kept, so that warning comes at every call.
    """
    names = {column.key for column in columns}
    absent = [name for name in sorted(chosen.keys() - names) if is_first or chosen[name] == IGNORED]
    for name in absent:
        unlisted = {each.casefold(): each for each in sorted(names - chosen.keys())}
        for nearest in difflib.get_close_matches(name.casefold(), unlisted, 1, cutoff=0.75):
            warnings.warn(
                f"The column {name!r} is listed in {_PARAMETERS[chosen[name]]}, but X has none. "
                f"Did you mean {unlisted[nearest]!r}? If it is to come later, all is well.",
                UserWarning,
                stacklevel=2,
            )
