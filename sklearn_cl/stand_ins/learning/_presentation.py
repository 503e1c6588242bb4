"""Typed rows as the frame, array or sparse matrix that an estimator gets, and back."""

import re
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ..._core.rows import with_small_indices
from ..._storage import record
from ..._typing import Array
from ...reading import (
    ARRAY,
    BOOLEAN,
    FRAME,
    IGNORED,
    RARE,
    SPARSE,
    TEXT,
    TEXTS,
    Bag,
    Column,
    Schema,
    TypedTable,
)
from .. import _tuned
from .._rows import MIXED_OUTPUT, MeanColumn
from ._inputs import DAY, date_parts, most_common

NATURAL, CATEGORIES, NUMBERS, COMPLETE_NUMBERS = "natural", "categories", "numbers", "complete"
"""What an estimator can read: any column; all but dates; numbers and gaps; numbers alone."""

# LightGBM and XGBoost refuse these in a column's name.
_RESERVED = re.compile(r'[][{}":,<]')


class Shown(NamedTuple):
    """One column as an estimator gets it."""

    place: int | None
    """That of the typed table's column which it comes from. None if no row has that column."""
    values: Any
    is_direct: bool = True
    """False for what is derived, such as an indicator or a date's weekday."""


@record("presentation")
@dataclass(frozen=True, eq=False)
class Presentation:
    """Calling it turns a typed table into an estimator's X, and ``read_back`` undoes that."""

    schema: Schema
    header: TypedTable
    """The columns, categories and n-grams that are shown, with no rows."""
    form: str
    indicated: tuple[Array | None, ...] = ()
    """Under the forms of numbers, the codes of each column that get an indicator."""
    fills: Array | None = None
    """Under ``COMPLETE_NUMBERS``, what stands in each column's gaps."""
    has_gaps: Array | None = None
    is_for_catboost: bool = False
    """It needs a gap among categories to be one more category, and takes any name."""
    takes_sparse: bool = True
    needs_plain_names: bool = False
    """LightGBM and XGBoost refuse some signs, and the first takes a space for an underscore."""
    own_names: tuple[str | int, ...] = ()
    """Those of all the user's columns, shown or not."""
    first_day: float = 0.0
    """From which dates are counted. Far from 0, they would stall a linear model's solver."""

    @classmethod
    def of(cls, schema: Schema, table: TypedTable, form: str, **options: Any) -> Self:
        """``table`` has the stand-ins, and ``options`` are other fields."""
        if form == CATEGORIES and schema.container != FRAME:
            form = NUMBERS
        if form == NUMBERS and table.bags:  # sparse rows have no gaps
            form = COMPLETE_NUMBERS
        header = header_of(table)
        options["own_names"] = tuple(column.name for column in schema.columns)
        if schema.container in {FRAME, ARRAY}:
            bags = []
            for bag in table.bags:  # each n-gram is a column there, so only the commonest are shown
                keys = bag.keys[most_common(bag.counts, _tuned.FRAME_NGRAMS)]
                bags.append(bag._replace(keys=keys, matrix=None))
            header = replace(header, bags=tuple(bags))
        if form != NATURAL:  # some estimators fail on a column that is all gaps
            is_empty = np.asarray(np.isnan(table.values).all(axis=0))
            empty = set(compress(table.names, is_empty & ~is_empty.all()))
            shown = tuple(column for column in schema.columns if column.key not in empty)
            schema = replace(schema, columns=shown)
        if form in {NATURAL, CATEGORIES}:
            return cls(schema, header, form, **options)
        options["has_gaps"] = np.isnan(table.values).any(axis=0)
        options["indicated"] = tuple(
            None if levels is None else _commonest_codes(column)
            for levels, column in zip(table.levels, table.values.T, strict=True)
        )
        if form == COMPLETE_NUMBERS:
            options["fills"] = np.array([*map(_median, table.values.T)])
            options["first_day"] = _median(table.values[:, table.is_date].ravel()) // DAY
        return cls(schema, header, form, **options)

    def __call__(self, table: TypedTable) -> Any:
        """Return the table as the frame, array or sparse matrix that the estimator reads."""
        table, container = table.aligned(self.header), self.schema.container
        if container in {TEXTS, SPARSE}:
            matrix = table.bags[0].matrix if table.bags else sparse.csr_array((len(table), 0))
            if container == SPARSE:  # each column goes back to its own place
                places = table.bags[0].keys.astype(np.int64)[matrix.indices]
                shape = len(table), self.schema.n_first
                matrix = sparse.csr_array((matrix.data, places, matrix.indptr), shape=shape)
            return with_small_indices(matrix) if self.takes_sparse else matrix.toarray()
        columns, bags = self.columns(table), table.bags
        is_numeric = self.form in {NUMBERS, COMPLETE_NUMBERS}
        if bags and is_numeric and self.takes_sparse:
            blocks = [sparse.csr_array(each.values[:, None]) for each in columns.values()]
            return with_small_indices(sparse.hstack([*blocks, *(b.matrix for b in table.bags)]))
        by_name = {name: each.values for name, each in columns.items()}
        frame = pd.DataFrame(by_name, range(len(table)))
        for bag in bags:
            names = self.ngram_names(bag)
            grams = pd.DataFrame.sparse.from_spmatrix(bag.matrix.astype(np.int8), columns=names)
            grams = grams if self.takes_sparse else grams.sparse.to_dense()
            frame = pd.concat([frame, grams], axis=1)
        if container == FRAME:
            return frame
        is_plain = all(dtype.kind in "biuf" for dtype in frame.dtypes)
        return frame.to_numpy(float if is_plain else object)

    def columns(self, table: TypedTable) -> dict[Any, Shown]:
        """Return by name all that is shown of an aligned table, but for its n-grams."""
        places = {name: place for place, name in enumerate(table.names)}
        columns, taken = dict[Any, Shown](), set[str]()

        def add(name: Any, column: Shown) -> None:
            while (key := str(name).replace(" ", "_") if self.needs_plain_names else name) in taken:
                name += "_"
            taken.add(key)
            columns[name] = column

        for column in self.schema.columns:
            if (place := places.get(column.key)) is None:
                if self.form == NATURAL and column.kind not in {IGNORED, TEXT}:
                    add(column.name, Shown(None, np.full(len(table), np.nan)))
            elif self.form == NATURAL:
                add(column.name, Shown(place, self._as_natural(column, place, table)))
            else:
                for suffix, values in self._as_numbers(column, place, table):
                    add(self._safe_name(f"{column.name}{suffix}"), Shown(place, values, not suffix))
        is_numbered = all(isinstance(name, int) for name in columns)
        for mean, title in titles_of_means(self.schema, self.header).items():
            name = max(columns, default=-1) + 1 if is_numbered else self._safe_name(title)
            add(name, Shown(places[mean.name], table.values[:, places[mean.name]]))
        return columns

    def ngram_names(self, bag: Bag) -> list[str]:
        return [f"{self._safe_name(bag.name)}_{key:016x}" for key in bag.keys.tolist()]

    def read_back(self, X: Any) -> TypedTable | None:
        """Return the table that X shows, or None if X does not have the shown columns."""
        header = self.header
        empty = tuple(
            bag._replace(matrix=sparse.csr_array((0, len(bag.keys)))) for bag in header.bags
        )
        columns = self.columns(replace(header, bags=empty))
        names = [*columns, *(name for bag in header.bags for name in self.ngram_names(bag))]
        is_frame = isinstance(X, pd.DataFrame)
        if np.shape(X)[1:] != (len(names),) or (is_frame and list(X.columns) != names):
            return None
        X = X.tocsc() if sparse.issparse(X) else X if is_frame else pd.DataFrame(X).infer_objects()

        def shown_at(turn: int) -> pd.Series:
            if sparse.issparse(X):
                return pd.Series(X[:, [turn]].toarray()[:, 0])
            return X.iloc[:, turn]

        values = np.full((X.shape[0], len(header.names)), np.nan)
        for place in range(len(header.names)):
            turns = [turn for turn, each in enumerate(columns.values()) if each.place == place]
            if turns:
                example = list(columns.values())[turns[0]]
                values[:, place] = self._read_cells(place, example, list(map(shown_at, turns)))
        bags, start = [], len(columns)
        for bag in header.bags:
            own, start = slice(start, start + len(bag.keys)), start + len(bag.keys)
            matrix = X[:, own] if sparse.issparse(X) else X.iloc[:, own].to_numpy(np.float32)
            bags.append(bag._replace(matrix=sparse.csr_array(matrix, dtype=float)))
        return replace(header, values=values, bags=tuple(bags))

    def _read_cells(self, place: int, example: Shown, shown: list[pd.Series]) -> Array:
        """Turn all that is shown of one column back into its typed cells."""
        if not example.is_direct:  # indicators
            codes, marks = self.indicated[place], np.column_stack(shown)
            assert codes is not None
            return np.where(marks.any(axis=1), codes[marks.argmax(axis=1)], np.nan)
        if isinstance(example.values, pd.Categorical):
            found = example.values.categories.get_indexer(shown[0].astype(object))
            rare = len(example.values.categories) - 1 - self.is_for_catboost
            return np.select([found == rare, (found < 0) | (found > rare)], [RARE, np.nan], found)
        if isinstance(example.values, pd.DatetimeIndex):
            since = pd.to_datetime(shown[0], utc=True) - pd.Timestamp(0, tz="UTC")
            return since.dt.total_seconds().to_numpy()
        cells = shown[0].to_numpy(float)
        cells = ((cells + self.first_day) * DAY).round(6) if self.header.is_date[place] else cells
        is_marked = self.fills is not None and self.has_gaps is not None and self.has_gaps[place]
        return np.where(shown[-1] == 1, np.nan, cells) if is_marked and len(shown) > 1 else cells

    def _safe_name(self, name: str) -> str:
        is_strict = self.needs_plain_names or (self.form == CATEGORIES and not self.is_for_catboost)
        return _RESERVED.sub("_", name) if is_strict else name

    def _as_natural(self, column: Column, place: int, table: TypedTable) -> Any:
        """Return a column as dates, categories, booleans or numbers, whichever it holds."""
        values, levels = table.values[:, place], table.spellings[place]
        if table.is_date[place]:
            dates = pd.DatetimeIndex(np.round(values * 1e6).astype("M8[us]"))
            return dates.tz_localize("UTC") if column.notation.is_zoned else dates
        if column.notation.answers:
            levels = column.notation.answers
            values = np.where(np.isin(values, (0, 1)), values, RARE + 0 * values)
        if levels is None:
            is_flag = column.kind == BOOLEAN and np.isin(values, (0, 1)).all()
            return values.astype(bool) if is_flag else values
        names, gap = [*levels, _unused_name("rare", levels)], -1
        if self.is_for_catboost:
            names, gap = [*names, _unused_name("missing", levels)], len(names)
        codes = np.where(values == RARE, len(levels), values)
        return pd.Categorical.from_codes(np.nan_to_num(codes, nan=gap).astype(int), names)

    def _as_numbers(self, column: Column, place: int, table: TypedTable) -> list[tuple[str, Any]]:
        """Return the columns that stand for one, each with what to append to its name."""
        values, levels, marks = table.values[:, place], table.spellings[place], []
        if (levels is not None or column.notation.answers) and self.form == CATEGORIES:
            return [("", self._as_natural(column, place, table))]
        if levels is not None:
            names, codes = (*levels, _unused_name("rare", levels)), self.indicated[place]
            assert codes is not None
            return [(f"={names[code]}", 1.0 * (values == code)) for code in codes.tolist()]
        if self.fills is not None and self.has_gaps is not None:
            marks = [(" is missing", 1.0 * np.isnan(values))] * bool(self.has_gaps[place])
            values = np.where(np.isnan(values), self.fills[place], values)
        if not table.is_date[place]:
            return [("", values), *marks]
        weekday, hour, *_ = date_parts(values / DAY)
        return [("", values / DAY - self.first_day), (" weekday", weekday), (" hour", hour), *marks]


def titles_of_means(schema: Schema, header: TypedTable) -> dict[MeanColumn, str]:
    """They come in the order of their columns, and name their output if there are several."""
    turns = {column.key: turn for turn, column in enumerate(schema.columns)}
    means = sorted(MeanColumn.among(header), key=lambda mean: (turns[mean.column], *mean[1:]))
    is_single, titles = len({mean.output for mean in means}) == 1, {}
    for mean in means:
        output = "" if is_single else f" of {mean.output.replace(MIXED_OUTPUT, 'mixture ')}"
        titles[mean] = f"{mean.column}{' recent' * mean.is_recent} mean{output}"
        while titles[mean] in turns:
            titles[mean] += "_"
    return titles


def header_of(table: TypedTable) -> TypedTable:
    bags = tuple(bag._replace(matrix=None) for bag in table.bags)
    return replace(table, values=np.empty((0, len(table.names))), bags=bags)


def _median(column: Array) -> float:
    values = column[~np.isnan(column)]
    return float(np.median(values)) if len(values) else 0.0


def _commonest_codes(codes: Array) -> Array:
    met, counts = np.unique(codes[~np.isnan(codes)].astype(int), return_counts=True)
    return met[most_common(counts, _tuned.COLUMN_INDICATORS)]


def _unused_name(name: str, levels: Any) -> str:
    return _unused_name(name + "_", levels) if name in levels else name
