"""From a raw table to a typed one, by a schema of how each column is read."""

import difflib
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._core import tables
from .._core.checks import describe
from .._core.spelling import tidied
from .._core.tables import as_frame, as_series, column_names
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
    Learning,
    Notation,
    Reading,
    Words,
    read_column,
)
from ._ngrams import masked, ngram_hashes
from ._typed import Bag, TypedTable, in_name_order

# Finding a table's columns by name or position, and the kinds that the user has chosen.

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


class KnownColumn(Protocol):
    @property
    def name(self) -> str | int: ...

    @property
    def is_required(self) -> bool: ...


def holds_texts(X: Table) -> bool:
    """Whether X is one string for each row, and no table."""
    kinds = tables.column_kinds(X) if len(X.shape) == 1 else ()
    return kinds in {(tables.TEXT,), (tables.MIXED,)}


def columns_by_name(
    X: Table, known: Sequence[KnownColumn], has_names: bool
) -> dict[str, tuple[str | int, Any]]:
    """Return each column's name and values, under its name as text."""
    frame, names = as_frame(X), [column.name for column in known]
    values = _array_columns(X) if frame is None else list(frame.iter_columns())
    if frame is not None and has_names:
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
    for column in known:
        if column.is_required and str(column.name) not in found:
            raise ValueError(_absent(column.name, found.keys() - {str(c.name) for c in known}))
    return found


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X has {n_columns:,} columns, and a raw table may have at most {MAX_COLUMNS:,}. Drop "
            "some, pass text and categories as they are instead of encoded, or fit a linear model "
            "with ContinualRidge or ContinualRidgeClassifier, which take any width."
        )


def warn_of_unknown(
    names: Iterable[Any],
    known: Sequence[KnownColumn],
    ignored: Iterable[Any],
    advice: str | None = None,
) -> None:
    expected = {str(name) for name in (*ignored, *(column.name for column in known))}
    if unknown := [name for name in names if str(name) not in expected]:
        warnings.warn(
            f"The columns {unknown} of X have not been learned, and are ignored. "
            f"{advice or 'To learn them, pass them to partial_fit.'} Otherwise drop them.",
            UserWarning,
            stacklevel=5,
        )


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
    choices: Choices, columns: Sequence[KnownColumn], n_first: int, is_first: bool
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


def _array_columns(X: Table) -> list[Any]:
    if not sparse.issparse(X):
        return list(X.T)
    X = sparse.csc_array(X)
    return [X[:, [position]] for position in range(X.shape[1])]


def _absent(name: str | int, unknown: set[str]) -> str:
    nearest = difflib.get_close_matches(str(name), sorted(unknown), n=1, cutoff=0.4)
    hint = (
        f" The nearest name is {nearest[0]!r}: if that is the same, rename it." if nearest else ""
    )
    return (
        f"X lacks the column {name!r}, which the first call had.{hint} If it is "
        f"discontinued, pass it as missing values: X[{name!r}] = None."
    )


# How each column is read, and the reading of raw rows into a typed table.

FRAME, ARRAY, TEXTS, SPARSE = "a frame", "an array", "texts", "a wide sparse matrix"
# A rule of thumb. A sparse matrix of no more columns is read as the array that it stands for.
_MAX_NARROW_COLUMNS = 256
SHARED = 3
"""So many rows give a category a net's input, and a spelling of its own beside a like one."""


@record("schema_column")
@dataclass(frozen=True)
class Column:
    name: str | int
    kind: str = EMPTY
    is_required: bool = False
    """Whether the first call had it."""
    notation: Notation = field(default_factory=Notation)

    def read(self, values: Any, learning: Learning | None = None) -> Reading:
        return read_column(values, self.name, self.kind, self.notation, learning)

    def as_id(self) -> Self:
        """The spellings that a notation keeps apart are names too."""
        notation = Notation(is_verbatim=self.notation.is_verbatim)
        return replace(self, kind=ID, notation=notation)


@record("schema")
@dataclass(frozen=True, eq=False)
class Schema:
    container: str
    """What the first call's X was."""
    columns: tuple[Column, ...] = ()
    """In the order of arrival. A sparse matrix has none."""
    n_first: int = 0
    """How many columns the first call had."""
    masks_texts: bool = True
    """Whether a text's long numbers and addresses are read as placeholders, unlike in format 3."""

    @classmethod
    def of(cls, X: Table) -> Self:
        if holds_texts(X):
            return cls(TEXTS, (Column(0, TEXT),), 1)
        if sparse.issparse(X) and X.shape[1] > _MAX_NARROW_COLUMNS:
            return cls(SPARSE, (), X.shape[1])
        return cls(ARRAY if as_frame(X) is None else FRAME)

    def learning(self, X: Table, choices: Choices) -> tuple[Self, TypedTable]:
        """Note the columns and kinds that these rows are the first to show, and read the rows."""
        if self.container in {TEXTS, SPARSE}:
            if any(entries for kind, entries in choices.items() if kind != TEXT):
                raise ValueError(
                    f"X is {self.container}, so it has no columns to list in categorical_columns, "
                    "id_columns or ignore_columns. Leave them out, or pass a frame."
                )
            return self, self.read(X)
        found, is_first = self._found(X), not self.columns
        known = {str(column.name) for column in self.columns}
        new = [Column(found[key][0], is_required=is_first) for key in found if key not in known]
        columns, readings, weight = [*self.columns, *new], {}, np.ones(X.shape[0])
        n_first = self.n_first or len(columns)
        chosen = chosen_kinds(choices, columns, n_first, is_first)
        check_width(sum(chosen.get(str(column.name)) != IGNORED for column in columns))
        for place, column in enumerate(columns):
            kind = chosen.get(key := str(column.name))
            if IGNORED in {kind, column.kind}:
                columns[place] = replace(column, kind=IGNORED, is_required=False)
            elif key in found:
                column = column.as_id() if kind == ID and column.kind != EMPTY else column
                learning = Learning(weight, kind, SHARED, finds_ids=True)
                readings[key] = new_one = column.read(found[key][1], learning)
                column = replace(column, kind=new_one.kind, notation=new_one.notation)
                columns[place] = column
        return replace(self, columns=tuple(columns), n_first=n_first), self._typed(
            readings, X.shape[0]
        )

    learn = learning

    def names_of(self, kind: str) -> set[str]:
        return {str(column.name) for column in self.columns if column.kind == kind}

    def with_ids(self, names: Collection[str]) -> Self:
        columns = (c.as_id() if c.kind == ID or str(c.name) in names else c for c in self.columns)
        return replace(self, columns=tuple(columns))

    def with_choices(self, choices: Choices) -> Self:
        """Take up the columns that have been listed as ids or as ignored since they came."""
        if self.container in {TEXTS, SPARSE} or not self.columns:
            return self
        # A column that the next call brings is checked then.
        known = {str(column.name) for column in self.columns}
        ids = [each for each in choices[ID] if not isinstance(each, str) or each in known]
        chosen = chosen_kinds({**choices, ID: ids}, self.columns, self.n_first, is_first=False)
        columns = list(self.columns)
        for place, column in enumerate(columns):
            if (kind := chosen.get(str(column.name))) == IGNORED:
                columns[place] = Column(column.name, IGNORED)
            elif column.kind == IGNORED:
                raise ValueError(
                    f"ignore_columns listed {column.name!r}, so nothing of it has been kept. That "
                    "list may grow, but not shrink. List it again, or start anew with fit."
                )
            elif kind == ID and column.kind != EMPTY:
                columns[place] = column.as_id()
        return self if tuple(columns) == self.columns else replace(self, columns=tuple(columns))

    def check_choices(self, choices: Choices) -> None:
        if self.container not in {TEXTS, SPARSE}:
            chosen_kinds(choices, self.columns, self.n_first, is_first=False)

    def read(self, X: Table) -> TypedTable:
        """Read the columns that have been learned. A late one may be absent."""
        if self.container == SPARSE:
            return _entries(X)
        found = self._found(X)
        wanted = (
            c for c in self.columns if c.kind not in {EMPTY, IGNORED} and str(c.name) in found
        )
        return self._typed({str(c.name): c.read(found[str(c.name)][1]) for c in wanted}, X.shape[0])

    def warn_of_unknown(self, X: Table, choices: Choices) -> None:
        if self.container == FRAME:
            warn_of_unknown(column_names(X), self.columns, choices[IGNORED])

    def given_columns(self, X: Table) -> tuple[str, ...]:
        """Return the names under which X has columns, empty ones too."""
        return in_name_order(() if self.container == SPARSE else self._found(X))

    def restricted(self, given: Collection[str], filled: Collection[str], kept: TypedTable) -> Self:
        """Keep the columns that are ``given``, and the kinds of those that are ``filled``."""
        if self.container in {TEXTS, SPARSE}:
            return self
        spellings = dict(zip(kept.names, kept.spellings, strict=True))

        def with_kept_spellings(column: Column) -> Column:
            met = set(map(tidied, spellings.get(str(column.name)) or ()))
            apart = tuple(text for text in column.notation.apart if text in met)
            return replace(column, notation=replace(column.notation, apart=apart))

        columns = tuple(
            with_kept_spellings(c)
            if c.kind == IGNORED or str(c.name) in filled
            else Column(c.name, EMPTY, c.is_required)
            for c in self.columns
            if str(c.name) in given
        )
        return replace(self, columns=columns, n_first=min(self.n_first, len(columns)))

    def joined(self, other: Self) -> Self:
        """Return the schema of two models' rows together."""
        if self.container != other.container:
            raise ValueError(
                f"One model has learned from {self.container}, and another from "
                f"{other.container}. Give them the same kind of X."
            )
        columns = {str(column.name): column for column in self.columns}
        required = {str(column.name) for column in other.columns if column.is_required}
        for theirs in other.columns:
            ours = columns.setdefault(str(theirs.name), replace(theirs, is_required=False))
            if ours.kind == EMPTY:
                columns[str(ours.name)] = replace(theirs, is_required=ours.is_required)
            elif theirs.kind != EMPTY and _meaning(ours) != _meaning(theirs):
                raise ValueError(
                    f"One model reads the column {ours.name!r} as {_meaning(ours)}, and another as "
                    f"{_meaning(theirs)}. Give it one type at every site, or list it in "
                    "categorical_columns, id_columns or text_columns."
                )
            else:
                notation = ours.notation.joined(theirs.notation)
                kind = ID if theirs.kind == ID else ours.kind
                columns[str(ours.name)] = replace(ours, kind=kind, notation=notation)
        joint = (
            replace(c, is_required=c.is_required and k in required) for k, c in columns.items()
        )
        return replace(self, columns=tuple(joint))

    def _found(self, X: Table) -> dict[str, tuple[str | int, Any]]:
        if self.container != TEXTS:
            return columns_by_name(X, self.columns, self.container == FRAME)
        if X.shape[1:] not in {(), (1,)}:
            raise ValueError(
                f"X has shape {X.shape}, but earlier calls had one text for each row. Pass a list "
                "of strings or one column, or start anew with fit."
            )
        frame = as_frame(X)
        series = as_series(X) if frame is None else next(frame.iter_columns())
        return {"0": (0, np.ravel(X) if series is None else series)}

    def _typed(self, readings: dict[str, Reading], n_rows: int) -> TypedTable:
        """A column that holds nothing but gaps is left out. A stray word among numbers is a gap."""
        filled = in_name_order(key for key in readings if readings[key].is_present.any())
        names = tuple(key for key in filled if readings[key].kind != TEXT)
        values, levels, spellings = np.empty((n_rows, len(names)), order="F"), [], []
        for place, key in enumerate(names):
            words = readings[key].words if readings[key].kind in {CATEGORY, ID} else None
            own: Any = (
                np.where(words.codes >= 0, words.codes, np.nan) if words else readings[key].values
            )
            values[:, place] = own + 0.0  # which turns -0.0 into 0.0
            levels.append(tuple(words.keys) if words else None)
            spellings.append(tuple(words.spellings) if words else None)
        texts = ((key, readings[key].words) for key in filled if readings[key].kind == TEXT)
        bags = tuple(_ngrams(key, words, self.masks_texts) for key, words in texts if words)
        dates = tuple(key for key in names if readings[key].kind == DATE)
        return TypedTable(names, values, tuple(levels), tuple(spellings), dates, bags)


def _meaning(column: Column) -> str:
    kind, notation = {BOOLEAN: NUMBER, ID: CATEGORY}.get(column.kind, column.kind), column.notation
    unit = f" in {notation.unit}" if notation.unit else ""
    return kind + " with a time zone" * bool(notation.is_zoned) + unit


def _ngrams(name: str, words: Words, is_masked: bool) -> Bag:
    """Note which n-grams each text has, and not how often."""
    codes, texts, _ = words
    texts = list(map(masked, texts)) if is_masked else texts
    rows, hashes = map(np.concatenate, zip(*ngram_hashes(texts), strict=True))
    # The last row is empty, for the gaps.
    bag = Bag.of(name, rows, hashes, np.ones(len(rows)), len(texts) + 1)
    bag.matrix.data[:] = 1
    return bag._replace(matrix=bag.matrix[codes])


def _entries(X: Table) -> TypedTable:
    matrix = sparse.coo_array(check_array(X, "csr", dtype=np.float64, input_name="X"))
    is_set = matrix.data != 0
    bag = Bag.of("", matrix.row[is_set], matrix.col[is_set], matrix.data[is_set], X.shape[0])
    return TypedTable((), np.empty((X.shape[0], 0)), (), (), bags=(bag,))
