"""Typed rows as the frame, array or sparse matrix that an estimator gets."""

import re
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from .._storage import record
from .._utils.typing import Array
from ..reading import (
    ARRAY,
    BOOLEAN,
    FRAME,
    IGNORED,
    RARE,
    SPARSE,
    TEXT,
    TEXTS,
    Column,
    Schema,
    TypedTable,
)
from . import _tuned
from ._inputs import DAY, date_parts

NATURAL, CATEGORIES, NUMBERS, COMPLETE_NUMBERS = "natural", "categories", "numbers", "complete"
"""What an estimator can read: any column; all but dates; numbers and gaps; numbers alone."""

# LightGBM and XGBoost refuse these in a column's name.
_RESERVED = re.compile(r'[][{}":,<]')


@record("presentation")
@dataclass(frozen=True, eq=False)
class Presentation:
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

    @classmethod
    def of(cls, schema: Schema, table: TypedTable, form: str, **options: Any) -> Self:
        if form == CATEGORIES and schema.container != FRAME:
            form = NUMBERS
        if form == NUMBERS and table.bags:  # sparse rows have no gaps
            form = COMPLETE_NUMBERS
        header = header_of(table)
        if schema.container in {FRAME, ARRAY}:
            header = replace(header, bags=tuple(map(_commonest_ngrams, table.bags)))
        if form != NATURAL:  # some estimators fail on a column that is all gaps
            is_empty = np.asarray(np.isnan(table.values).all(axis=0))
            empty = set(compress(table.names, is_empty & ~is_empty.all()))
            shown = tuple(column for column in schema.columns if str(column.name) not in empty)
            schema = replace(schema, columns=shown)
        if form in {NATURAL, CATEGORIES}:
            return cls(schema, header, form, **options)
        is_gap, values = np.isnan(table.values), np.ma.masked_invalid(table.values)
        return cls(
            schema,
            header,
            form,
            tuple(
                None if levels is None else _commonest(column)
                for levels, column in zip(table.levels, table.values.T, strict=True)
            ),
            np.ma.filled(np.ma.median(values, axis=0), 0) if form == COMPLETE_NUMBERS else None,
            np.asarray(is_gap.any(axis=0)),
            **options,
        )

    def __call__(self, table: TypedTable) -> Any:
        table, container = table.aligned(self.header), self.schema.container
        if container in {TEXTS, SPARSE}:
            return self._matrix(table)
        columns, bags = self.columns(table), {bag.name: bag for bag in table.bags}
        is_numeric = self.form in {NUMBERS, COMPLETE_NUMBERS}
        if bags and is_numeric and self.takes_sparse:
            blocks = [sparse.csr_array(each[:, None]) for _, each in columns.values()]
            return _with_small_indices(sparse.hstack([*blocks, *(b.matrix for b in table.bags)]))
        frame = pd.DataFrame({name: each for name, (_, each) in columns.items()}, range(len(table)))
        for name, bag in bags.items():
            names = [f"{self._safe(name)}_{key:016x}" for key in bag.keys.tolist()]
            grams = pd.DataFrame.sparse.from_spmatrix(bag.matrix.astype(np.int8), columns=names)
            frame = pd.concat(
                [frame, grams if self.takes_sparse else grams.sparse.to_dense()], axis=1
            )
        if container == FRAME:
            return frame
        is_plain = all(dtype.kind in "biuf" for dtype in frame.dtypes)
        return frame.to_numpy(float if is_plain else object)

    def columns(self, table: TypedTable) -> dict[Any, tuple[int | None, Any]]:
        """Return under each name the place in the table that it shows as it is, and its values."""
        places, columns = {name: place for place, name in enumerate(table.names)}, dict[Any, Any]()
        for column in self.schema.columns:
            if (place := places.get(str(column.name))) is None:
                if self.form == NATURAL and column.kind not in {IGNORED, TEXT}:
                    columns[column.name] = None, np.full(len(table), np.nan)
                continue
            if self.form == NATURAL:
                columns[column.name] = place, self._natural(column, place, table)
                continue
            for turn, (suffix, values) in enumerate(self._numeric(column, place, table)):
                name = self._safe(f"{column.name}{suffix}")
                while name in columns:
                    name += "_"
                columns[name] = None if turn else place, values
        return columns

    def _safe(self, name: str) -> str:
        return name if self.form != CATEGORIES or self.is_for_catboost else _RESERVED.sub("_", name)

    def _natural(self, column: Column, place: int, table: TypedTable) -> Any:
        values, levels = table.values[:, place], table.spellings[place]
        if table.is_date[place]:
            dates = pd.DatetimeIndex(np.round(values * 1e6).astype("M8[us]"))
            return dates.tz_localize("UTC") if column.notation.is_zoned else dates
        if column.notation.answers:
            levels, values = (
                column.notation.answers,
                np.where(np.isin(values, (0, 1)), values, RARE + 0 * values),
            )
        if levels is None:
            is_flag = column.kind == BOOLEAN and np.isin(values, (0, 1)).all()
            return values.astype(bool) if is_flag else values
        names = [
            *levels,
            _unused("rare", levels),
            *[_unused("missing", levels)] * self.is_for_catboost,
        ]
        codes = np.where(values == RARE, len(levels), values)
        gap = len(levels) + 1 if self.is_for_catboost else -1
        return pd.Categorical.from_codes(np.nan_to_num(codes, nan=gap).astype(int), names)

    def _numeric(self, column: Column, place: int, table: TypedTable) -> list[tuple[str, Any]]:
        """Return the columns that stand for one, each with what to append to its name."""
        values, levels, marks = table.values[:, place], table.spellings[place], []
        if (levels is not None or column.notation.answers) and self.form == CATEGORIES:
            return [("", self._natural(column, place, table))]
        if levels is not None:
            names, codes = (*levels, _unused("rare", levels)), self.indicated[place]
            assert codes is not None
            return [(f"={names[code]}", 1.0 * (values == code)) for code in codes.tolist()]
        if self.fills is not None and self.has_gaps is not None:
            marks = [(" is missing", 1.0 * np.isnan(values))] * bool(self.has_gaps[place])
            values = np.where(np.isnan(values), self.fills[place], values)
        if not table.is_date[place]:
            return [("", values), *marks]
        weekday, hour, *_ = date_parts(values / DAY)
        return [("", values / DAY), (" weekday", weekday), (" hour", hour), *marks]

    def _matrix(self, table: TypedTable) -> Any:
        matrix = table.bags[0].matrix if table.bags else sparse.csr_array((len(table), 0))
        if self.schema.container == SPARSE:  # each column goes back to its own place
            places = table.bags[0].keys.astype(np.int64)[matrix.indices]
            shape = len(table), self.schema.n_first
            matrix = sparse.csr_array((matrix.data, places, matrix.indptr), shape=shape)
        return _with_small_indices(matrix) if self.takes_sparse else matrix.toarray()


def header_of(table: TypedTable) -> TypedTable:
    bags = tuple(bag._replace(matrix=None) for bag in table.bags)
    return replace(table, values=np.empty((0, len(table.names))), bags=bags)


def _commonest(codes: Array) -> Array:
    met, counts = np.unique(codes[~np.isnan(codes)].astype(int), return_counts=True)
    return np.sort(met[np.argsort(-counts, kind="stable")[: _tuned.COLUMN_INDICATORS]])


def _commonest_ngrams(bag: Any) -> Any:
    counts = np.bincount(bag.matrix.indices, minlength=len(bag.keys))
    kept = np.sort(np.argsort(-counts, kind="stable")[: _tuned.FRAME_NGRAMS])
    return bag._replace(keys=bag.keys[kept], matrix=None)


def _unused(name: str, levels: Any) -> str:
    return _unused(name + "_", levels) if name in levels else name


def _with_small_indices(matrix: Any) -> Any:
    """Several of scikit-learn's estimators take only 32-bit indices."""
    matrix = sparse.csr_array(matrix)
    parts = matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sparse.csr_matrix(parts, shape=matrix.shape)
