"""How each column is read, and the reading of raw rows into a typed table."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._storage import record
from .._utils.frames import as_frame, as_series, column_names
from .._utils.typing import Array, Table
from ._cells import Cells, read_cells
from ._columns import (
    Choices,
    check_width,
    chosen_kinds,
    columns_by_name,
    holds_texts,
    warn_of_unknown,
)
from ._kinds import BOOLEAN, CATEGORY, DATE, EMPTY, IGNORED, NUMBER, TEXT, kind_of, values_of
from ._ngrams import ngram_hashes
from ._typed import Bag, TypedTable, in_name_order

FRAME, ARRAY, TEXTS, SPARSE = "a frame", "an array", "texts", "a wide sparse matrix"
# A rule of thumb. A sparse matrix of no more columns is read as the array that it stands for.
_MAX_NARROW_COLUMNS = 256


@record("schema_column")
@dataclass(frozen=True)
class Column:
    name: str | int
    kind: str = EMPTY
    is_required: bool = False
    """Whether the first call had it."""
    is_zoned: bool = False
    answers: tuple[str, str] | None = None
    """How a boolean column spells no and yes, if it does so in words."""


@record("schema")
@dataclass(frozen=True, eq=False)
class Schema:
    container: str
    """What the first call's X was."""
    columns: tuple[Column, ...] = ()
    """In the order of arrival. A sparse matrix has none."""
    n_first: int = 0
    """How many columns the first call had."""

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
                    f"X is {self.container}, so it has no columns to list in categorical_columns "
                    "or ignore_columns. Leave them out, or pass a frame."
                )
            return self, self.read(X)
        found, is_first = self._found(X), not self.columns
        known = {str(column.name) for column in self.columns}
        new = [Column(found[key][0], is_required=is_first) for key in found if key not in known]
        columns, cells = [*self.columns, *new], {}
        n_first = self.n_first or len(columns)
        chosen = chosen_kinds(choices, columns, n_first, is_first)
        check_width(sum(chosen.get(str(column.name)) != IGNORED for column in columns))
        for place, column in enumerate(columns):
            kind = chosen.get(key := str(column.name))
            if IGNORED in {kind, column.kind}:
                columns[place] = replace(column, kind=IGNORED, is_required=False)
            elif key in found:
                cells[key] = read_cells(found[key][1], column.name)
                if column.kind == EMPTY and cells[key].is_present.any():
                    columns[place] = _settled(column, cells[key], kind)
        schema = replace(self, columns=tuple(columns), n_first=n_first)
        return schema, schema._typed(cells, X.shape[0])

    def read(self, X: Table) -> TypedTable:
        """Read the columns that have been learned. A late one may be absent."""
        if self.container == SPARSE:
            return _entries(X)
        found = self._found(X)
        wanted = (
            c for c in self.columns if c.kind not in {EMPTY, IGNORED} and str(c.name) in found
        )
        cells = {str(c.name): read_cells(found[str(c.name)][1], c.name) for c in wanted}
        return self._typed(cells, X.shape[0])

    def warn_of_unknown(self, X: Table, choices: Choices) -> None:
        if self.container == FRAME:
            warn_of_unknown(column_names(X), self.columns, choices[IGNORED])

    def given_columns(self, X: Table) -> tuple[str, ...]:
        """Return the names under which X has columns, empty ones too."""
        return in_name_order(() if self.container == SPARSE else self._found(X))

    def restricted(self, given: Collection[str], filled: Collection[str]) -> Self:
        """Keep the columns that are ``given``, and the kinds of those that are ``filled``."""
        if self.container in {TEXTS, SPARSE}:
            return self
        columns = tuple(
            c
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
                    "categorical_columns or text_columns."
                )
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

    def _typed(self, cells: dict[str, Cells], n_rows: int) -> TypedTable:
        """A column that holds nothing but gaps is left out."""
        columns = {str(column.name): column for column in self.columns}
        filled = in_name_order(key for key in cells if cells[key].is_present.any())
        names = tuple(key for key in filled if columns[key].kind != TEXT)
        values, levels = np.empty((n_rows, len(names)), order="F"), []
        for place, key in enumerate(names):
            values[:, place], own = _column_values(columns[key], cells[key])
            levels.append(own)
        bags = tuple(_ngrams(key, cells[key]) for key in filled if columns[key].kind == TEXT)
        dates = tuple(key for key in names if columns[key].kind == DATE)
        return TypedTable(names, values, tuple(levels), dates, bags)


def _settled(column: Column, cells: Cells, chosen: str | None) -> Column:
    kind, answers = chosen or kind_of(cells, np.ones(len(cells.numbers)), column.name), None
    if kind == BOOLEAN and not cells.is_number.any():
        spelled = {each.lower(): each for each in sorted(cells.spelled()[1])}
        answers = spelled.get("no", "no"), spelled.get("yes", "yes")
    return replace(column, kind=kind, is_zoned=kind == DATE and any(cells.zones), answers=answers)


def _meaning(column: Column) -> str:
    kind = NUMBER if column.kind == BOOLEAN else column.kind
    return kind + " with a time zone" * column.is_zoned


def _column_values(column: Column, cells: Cells) -> tuple[Array, tuple[str, ...] | None]:
    if column.kind == CATEGORY:
        codes, spellings = cells.spelled()
        order = sorted(range(len(spellings)), key=spellings.__getitem__)
        return np.r_[np.argsort(order), np.nan][codes], tuple(spellings[i] for i in order)
    values = values_of(cells, column.name, column.kind, column.is_zoned)
    is_word = cells.is_present & np.isnan(values)
    if 2 * is_word.sum() > cells.is_present.sum():
        codes, spellings = cells.spelled()
        raise ValueError(
            f"Column {column.name!r} of X is read as {column.kind}, but now most of its cells are "
            f"words, such as {spellings[codes[is_word][0]]!r}. Convert them, or fit anew with the "
            "column listed in categorical_columns."
        )
    return values + 0.0, None  # which turns -0.0 into 0.0


def _ngrams(name: str, cells: Cells) -> Bag:
    """Note which n-grams each text has, and not how often."""
    codes, spellings = cells.spelled()
    rows, hashes = map(np.concatenate, zip(*ngram_hashes(spellings), strict=True))
    # The last row is empty, for the gaps.
    bag = Bag.of(name, rows, hashes, np.ones(len(rows)), len(spellings) + 1)
    bag.matrix.data[:] = 1
    return bag._replace(matrix=bag.matrix[codes])


def _entries(X: Table) -> TypedTable:
    matrix = sparse.coo_array(check_array(X, "csr", dtype=np.float64, input_name="X"))
    is_set = matrix.data != 0
    bag = Bag.of("", matrix.row[is_set], matrix.col[is_set], matrix.data[is_set], X.shape[0])
    return TypedTable((), np.empty((X.shape[0], 0)), (), bags=(bag,))
