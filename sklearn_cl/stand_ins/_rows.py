"""Rows with their targets, real or made up, and the compact form in which stand-ins are kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._core.hashing import mixed
from .._core.labels import in_one_type
from .._core.rows import block_slices
from .._storage import record
from .._typing import Array, Table
from ..reading import SHARED, Bag, Choices, Schema, TypedTable, in_name_order, positions_in, stacked
from ._inputs import LARGEST_NUMBER

RETIRED = -1
# A budget: trees take time for each category at each split.
MAX_CATEGORIES = 100_000


@record("labelled_rows")
@dataclass(frozen=True, eq=False)
class Rows:
    table: TypedTable
    y: Array
    """A place in ``classes`` or ``RETIRED`` for each row, or a column for each target or label."""
    classes: Array | None
    """Sorted. None for regression."""
    weight: Array
    period: Array
    """When each row came. A period starts with each task, and with each call without an id."""
    given: tuple[str, ...]
    """The columns that X had, empty ones too."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def has_one_class_per_row(self) -> bool:
        return self.y.ndim == 1

    def take(self, rows: Array) -> Self:
        return replace(
            self,
            table=self.table.take(rows),
            y=self.y[rows],
            weight=self.weight[rows],
            period=self.period[rows],
        )

    def as_outputs(self, classes: Array | None) -> Array:
        """Return y as values, or as 0 and 1 for each of the classes."""
        y = self.with_classes(classes).y
        return 1.0 * (
            y if classes is None or y.ndim == 2 else y[:, None] == np.arange(len(classes))
        )

    def with_classes(self, classes: Array | None) -> Self:
        """Code y by other sorted classes. A label that is new is false on these rows."""
        if classes is None or self.classes is None:
            return self
        own = self.classes
        places = positions_in(*in_one_type(classes, own)) if len(own) else np.empty(0, int)
        if self.has_one_class_per_row:
            return replace(self, y=np.r_[places, RETIRED][self.y], classes=classes)
        y = np.zeros((len(self), len(classes)), bool)
        y[:, places[places >= 0]] = self.y[:, places >= 0]
        return replace(self, y=y, classes=classes)


class Labelling(NamedTuple):
    """What a call says of its rows beside X. The fields are those of ``Rows``."""

    y: Array
    classes: Array | None
    weight: Array
    period: int

    def take(self, rows: Array) -> Self:
        return self._replace(y=self.y[rows], weight=self.weight[rows])


def read_rows(
    X: Table, labelling: Labelling, schema: Schema, choices: Choices
) -> tuple[Schema, Rows]:
    """Type the cells of X, and note in the schema what they are the first to show."""
    (schema, table), (y, classes, weight, period) = schema.learning(X, choices), labelling
    arrays = table.values, y, weight, *(bag.matrix.data for bag in table.bags)
    if any(np.any(each > LARGEST_NUMBER) or np.any(each < -LARGEST_NUMBER) for each in arrays):
        raise ValueError("The squares of X, y or the weights would overflow. Scale them down.")
    for place in np.flatnonzero(table.is_category):
        codes = table.values[:, place]
        if (count := np.sum(np.bincount(codes[codes >= 0].astype(int)) >= SHARED)) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {table.names[place]!r} of X has {count:,} categories that several rows "
                f"share, and may have at most {MAX_CATEGORIES:,}. Join the rare ones, or list it "
                "in ignore_columns or text_columns."
            )
    return schema, Rows(table, y, classes, weight, np.full(len(y), period), schema.given_columns(X))


def joined(parts: Sequence[Rows]) -> Rows:
    named = [part.classes for part in parts if part.classes is not None and len(part.classes)]
    classes = (
        reduce(lambda a, b: np.union1d(*in_one_type(a, b)), named) if named else parts[0].classes
    )
    return Rows(
        stacked([part.table for part in parts]),
        np.concatenate([part.with_classes(classes).y for part in parts]),
        classes,
        np.concatenate([part.weight for part in parts]),
        np.concatenate([part.period for part in parts]),
        in_name_order({name for part in parts for name in part.given}),
    )


def content_order(rows: Rows) -> tuple[Array, int]:
    """Return an order that ignores how the rows came, and a digest of their cells and targets."""
    y = rows.y.reshape(len(rows), -1)
    if rows.classes is not None and not rows.has_one_class_per_row:
        y = y[:, y.any(axis=0)]  # a label that another task brought is no part of this one
    hashes = mixed(cell_hashes(rows.table)) + _dense_hashes(y)
    return np.lexsort((rows.period, rows.weight, hashes)), int(hashes.sum())


def cell_hashes(table: TypedTable) -> Array:
    hashes = _dense_hashes(table.values)
    for bag in table.bags:
        matrix = bag.matrix
        entries = mixed(mixed(bag.keys)[matrix.indices] + matrix.data.view(np.uint64))
        totals = np.r_[np.uint64(0), np.cumsum(entries)]
        hashes = mixed(hashes) + totals[matrix.indptr[1:]] - totals[matrix.indptr[:-1]]
    return hashes


def _dense_hashes(values: Array) -> Array:
    hashes, salts = (
        np.empty(len(values), np.uint64),
        mixed(np.arange(values.shape[1], dtype="u8") + 1),
    )
    for block in block_slices(len(values), 16 * values.shape[1]):
        bits = np.nan_to_num(values[block].astype(float), nan=np.pi).view(np.uint64)
        hashes[block] = mixed(bits + salts).sum(axis=1)
    return hashes


@record("coded_values")
class Coded(NamedTuple):
    """Values as small integers into the distinct ones."""

    distinct: Array
    codes: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        distinct, codes = np.unique(values, return_inverse=True)
        return cls(distinct, _narrowed(codes.reshape(values.shape)))

    def decoded(self) -> Array:
        return self.distinct[self.codes]

    def take(self, rows: Array) -> Self:
        codes = self.codes[rows]
        is_left = np.bincount(codes.ravel(), minlength=len(self.distinct)) > 0
        return type(self)(
            self.distinct[is_left], _narrowed((np.cumsum(is_left) - 1).clip(0))[codes]
        )


@record("coded_bag")
class CodedBag(NamedTuple):
    name: str
    keys: Array
    row_starts: Array
    columns: Array
    entries: Coded | None
    """None if all are 1."""

    @classmethod
    def of(cls, bag: Bag) -> Self:
        matrix = bag.matrix.sorted_indices()
        entries = None if (matrix.data == 1).all() else Coded.of(matrix.data)
        return cls(bag.name, bag.keys, _narrowed(matrix.indptr), _narrowed(matrix.indices), entries)

    def decoded(self) -> Bag:
        data = np.ones(len(self.columns)) if self.entries is None else self.entries.decoded()
        parts = data, self.columns.astype(np.int32), self.row_starts.astype(np.int32)
        shape = len(self.row_starts) - 1, len(self.keys)
        return Bag(self.name, self.keys, sparse.csr_array(parts, shape=shape))


@record("batch")
@dataclass(frozen=True, eq=False, kw_only=True)
class Batch:
    """The stand-ins that were made together: of one call's task, or of several small calls."""

    header: TypedTable
    """The columns and categories, with no rows."""
    codes: Array
    pooled_values: Array
    """Of all columns in a row. A column's ``codes`` count from its entry in ``starts``."""
    starts: Array
    bags: tuple[CodedBag, ...]
    y: Coded
    classes: Array | None
    weight: Coded
    period: Coded
    given: tuple[str, ...]
    is_validation: Array
    n_rows: int
    """How many real rows they stand for."""
    periods: tuple[int, ...]
    """Of those rows. Thinning may leave a period no stand-ins."""
    fold_losses: Array | None = None
    """Summed over the real validation rows, and over their stand-ins."""
    own_cells: Array | None = None
    """For rows that were too few to mix: which cells are not borrowed from other stand-ins."""
    priority: Coded | None = None
    """After a thinning: how strong a claim each has to stay at the next."""

    @classmethod
    def of(cls, rows: Rows, is_validation: Array | None = None, **changes: Any) -> Self:
        """``changes`` are for fields that do not follow from these rows."""
        table = rows.table.compacted()
        counts: dict[str, Any] = {
            "n_rows": len(rows),
            "periods": tuple(np.unique(rows.period).tolist()),
        }
        columns = [Coded.of(column) for column in table.values.T]
        codes = [column.codes for column in columns]
        return cls(
            header=replace(table, values=np.empty((0, len(columns))), bags=()),
            codes=np.column_stack(codes) if codes else np.empty((len(rows), 0), np.uint8),
            pooled_values=np.concatenate([np.empty(0), *(column.distinct for column in columns)]),
            starts=np.cumsum([0, *(len(column.distinct) for column in columns)])[:-1],
            bags=tuple(map(CodedBag.of, table.bags)),
            y=Coded.of(rows.y),
            classes=rows.classes,
            weight=Coded.of(rows.weight),
            period=Coded.of(rows.period),
            given=rows.given,
            is_validation=np.zeros(len(rows), bool) if is_validation is None else is_validation,
            **(counts | changes),
        )

    def reweighed(self, factors: Array) -> Self:
        """Multiply the weights, and drop the stand-ins that get none."""
        if (factors == 1).all():
            return self
        kept = np.flatnonzero(factors)
        weight, own_cells = Coded.of((self.weight.decoded() * factors)[kept]), self.own_cells
        # The cells stay coded, as decoding them all would cost more than the rest of a call.
        pools = np.split(self.pooled_values, self.starts[1:]) if len(self.starts) else []
        columns = [Coded(*each).take(kept) for each in zip(pools, self.codes.T, strict=True)]
        # A table of each column's pooled values shows which categories are left.
        left = np.full((max((len(c.distinct) for c in columns), default=0), len(columns)), np.nan)
        for place, column in enumerate(columns):
            left[: len(column.distinct), place] = column.distinct
        table = replace(self.header, values=left).compacted()
        pools = [table.values[: len(c.distinct), place] for place, c in enumerate(columns)]
        bags = (bag.decoded() for bag in self.bags)
        return replace(
            self,
            header=replace(table, values=self.header.values),
            codes=np.column_stack([c.codes for c in columns]) if columns else self.codes[kept],
            pooled_values=np.concatenate([np.empty(0), *pools]),
            starts=np.cumsum([0, *map(len, pools)])[:-1],
            bags=tuple(CodedBag.of(b._replace(matrix=b.matrix[kept]).compacted()) for b in bags),
            y=self.y.take(kept),
            weight=weight,
            period=self.period.take(kept),
            is_validation=self.is_validation[kept],
            own_cells=None if own_cells is None else own_cells[kept],
            priority=self.priority and Coded.of((self.priority.decoded() * factors)[kept]),
        )

    @property
    def met_classes(self) -> list[Any]:
        """The classes, or the labels, that some stand-in has."""
        if self.classes is None:
            return []
        if self.y.codes.ndim == 2:
            return self.classes[self.y.decoded().any(axis=0)].tolist()
        return self.classes[self.y.distinct[self.y.distinct != RETIRED]].tolist()

    def __len__(self) -> int:
        return len(self.codes)

    def rows(self) -> Rows:
        values = np.empty(self.codes.shape)
        for block in block_slices(len(self), self.codes.shape[1]):  # whose indices stay in cache
            values[block] = self.pooled_values[self.starts + self.codes[block]]
        table = replace(self.header, values=values, bags=tuple(bag.decoded() for bag in self.bags))
        y, weight, period = (each.decoded() for each in (self.y, self.weight, self.period))
        return Rows(table, y, self.classes, weight, period, self.given)

    @property
    def filled(self) -> tuple[str, ...]:
        """The columns in which the real rows had values."""
        return (*self.header.names, *(bag.name for bag in self.bags))

    @property
    def nbytes(self) -> int:
        arrays = [self.codes, self.pooled_values, self.is_validation, *self.y, *self.weight]
        for bag in self.bags:
            arrays += [bag.keys, bag.row_starts, bag.columns, *(bag.entries or ())]
        spellings = sum(len(level) for levels in self.header.spellings for level in levels or ())
        return (
            sum(array.nbytes for array in (*arrays, *self.period, *(self.priority or ())))
            + spellings
        )


def _narrowed(counts: Array) -> Array:
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))
