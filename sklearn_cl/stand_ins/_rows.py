"""Rows with their targets, real or made up, and the compact form in which stand-ins are kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.hashing import key_of, mixed
from .._core.labels import in_one_type
from .._core.rows import block_slices
from .._core.spelling import canonical
from .._storage import record
from .._typing import Array
from ..reading import Bag, TypedTable, in_name_order, positions_in, stacked

RETIRED = -1
"""The y of a row whose class ``relabel`` has retired."""
# Learning refuses larger numbers, whose squares would overflow. Predicting clips them.
LARGEST_NUMBER = 1e150
# A budget: with more stand-ins times classes, their probabilities are left out.
MOST_CHANCES = 50_000_000
MIXED_OUTPUT = "\x1e"
"""Starts the name of an output that mixes the codes of many classes or targets."""
_SEPARATOR = "\x1f"
BITS_OF_TARGETS = 8
"""The last bits of a call's digest, which follow y and the weights. The others follow X."""


class MeanColumn(NamedTuple):
    """A column that holds the running mean of one output, for each value of another column."""

    column: str
    is_recent: bool
    output: str
    """A target's number, or a class as ``output_name`` spells it."""

    @property
    def name(self) -> str:
        """Its name in a table, which is like none of the user's."""
        return _SEPARATOR.join(["", "recent" * self.is_recent, self.column, self.output])

    @classmethod
    def named(cls, name: str) -> Self | None:
        if not name.startswith(_SEPARATOR) or name.count(_SEPARATOR) < 3:
            return None
        _, recent, column, output = name.split(_SEPARATOR, 3)
        return cls(column, bool(recent), output)

    @classmethod
    def among(cls, table: TypedTable) -> list[Self]:
        return [mean for mean in map(cls.named, table.names) if mean is not None]

    @classmethod
    def mask(cls, table: TypedTable) -> Array:
        return np.array([cls.named(name) is not None for name in table.names], bool)


def output_name(label: Any) -> str:
    return canonical(str(label))


@dataclass(frozen=True, eq=False)
class Rows:
    """Real rows during a call, or stand-ins out of their batch."""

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
    expected: Array | None = None
    """What y is on average, unless that is y itself. It has a column for each target or label, or
    else for each of the ``classes`` and last for retired ones."""
    person: Array | None = None
    """For real rows with ids, a number for each one's customer or the like."""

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
            expected=None if self.expected is None else self.expected[rows],
            person=None if self.person is None else self.person[rows],
        )

    def expected_outputs(self) -> Array:
        """Return ``expected``, also where that is y."""
        if self.expected is not None:
            return self.expected
        if self.classes is None:
            return self.y
        if not self.has_one_class_per_row:
            return self.y.astype(np.float32)
        chances = np.zeros((len(self), len(self.classes) + 1), np.float32)
        chances[np.arange(len(self)), self.y] = 1
        return chances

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
        if len(own) == len(classes) and (places >= 0).all():
            return replace(self, classes=classes)
        if self.has_one_class_per_row:
            places = np.r_[places, RETIRED]
            y, width = places[self.y], len(classes) + 1
        else:
            y, width = np.zeros((len(self), len(classes)), bool), len(classes)
            y[:, places[places >= 0]] = self.y[:, places >= 0]
        if self.expected is None or len(self) * width > MOST_CHANCES:
            return replace(self, y=y, classes=classes, expected=None)
        expected = np.zeros((len(self), width), np.float32)
        for column, place in zip(self.expected.T, places, strict=True):
            expected[:, place] += column * (place >= 0 or self.has_one_class_per_row)
        return replace(self, y=y, classes=classes, expected=expected)


def joined(parts: Sequence[Rows]) -> Rows:
    """Stack the parts, under all their columns and classes."""
    named = [part.classes for part in parts if part.classes is not None and len(part.classes)]
    classes = parts[0].classes
    if named:
        classes = reduce(lambda a, b: np.union1d(*in_one_type(a, b)), named)
    is_large = classes is not None and sum(map(len, parts)) * len(classes) > MOST_CHANCES
    has_expected = not is_large and any(part.expected is not None for part in parts)
    parts = parts if has_expected else [replace(part, expected=None) for part in parts]
    parts = [part.with_classes(classes) for part in parts]
    return Rows(
        stacked([part.table for part in parts]),
        np.concatenate([part.y for part in parts]),
        classes,
        np.concatenate([part.weight for part in parts]),
        np.concatenate([part.period for part in parts]),
        in_name_order({name for part in parts for name in part.given}),
        np.concatenate([part.expected_outputs() for part in parts]) if has_expected else None,
    )


# Hashes of rows, which order them, seed their draws and tell a repeated call


def content_order(rows: Rows) -> tuple[Array, int]:
    """Return an order that ignores how the rows came, and a digest of their cells and targets."""
    y = rows.y.reshape(len(rows), -1)
    if rows.classes is not None and not rows.has_one_class_per_row:
        y = y[:, y.any(axis=0)]  # a label that another task brought is no part of this one
    hashes = mixed(cell_hashes(rows.table)) + _dense_hashes(y)
    ties = [rows.period, rows.weight] if rows.person is None else [rows.person, rows.weight]
    return np.lexsort((*ties, hashes)), int(hashes.sum())


def fingerprint_of(rows: Rows) -> Array:
    """Return two sums of hashes: of the cells, and of those with the targets and the weights.

    They add up over a call's parts, and are never stored. Neither the order of rows and columns nor
    how the cells were typed has a say.
    """
    table, cells = rows.table, np.zeros(len(rows), np.uint64)
    for name, levels, column in zip(table.names, table.levels, table.values.T, strict=True):
        is_present = ~np.isnan(column)
        own = column[is_present]
        bits = own.view(np.uint64) if levels is None else name_hashes(levels)[own.astype(int)]
        cells[is_present] += mixed(bits + np.uint64(key_of(name)))
    for bag in table.bags:
        cells += _bag_hashes(bag) * np.uint64(key_of(bag.name) | 1)
    if rows.classes is None:
        y = _dense_hashes(rows.y)
    else:
        names = name_hashes(list(map(output_name, rows.classes.tolist())))
        y = names[rows.y] if rows.has_one_class_per_row else rows.y @ names
    targets = mixed(mixed(cells + y) + rows.weight.view(np.uint64))
    return np.array([mixed(cells).sum(), targets.sum()])


def digest_from(fingerprint: Array) -> int:
    """Keep 32 and 8 bits, which tell a repeat, and confirm little of a guess at the rows or y."""
    of_cells, of_targets = fingerprint.tolist()
    return (of_cells >> 32) << BITS_OF_TARGETS | of_targets >> (64 - BITS_OF_TARGETS)


def name_hashes(names: Sequence[str]) -> Array:
    """Return a 64-bit hash of each. Stored sums depend on these."""
    return pd.util.hash_array(np.array(list(map(ascii, names)), object), categorize=False)


def _bag_hashes(bag: Bag) -> Array:
    matrix = bag.matrix
    entries = mixed(mixed(bag.keys)[matrix.indices] + matrix.data.view(np.uint64))
    totals = np.r_[np.uint64(0), np.cumsum(entries)]
    return totals[matrix.indptr[1:]] - totals[matrix.indptr[:-1]]


def cell_hashes(table: TypedTable) -> Array:
    """Return a hash of each row's cells and n-grams."""
    hashes = _dense_hashes(table.values)
    for bag in table.bags:
        hashes = mixed(hashes) + _bag_hashes(bag)
    return hashes


def _dense_hashes(values: Array) -> Array:
    hashes = np.empty(len(values), np.uint64)
    salts = mixed(np.arange(values.shape[1], dtype="u8") + 1)
    for block in block_slices(len(values), 16 * values.shape[1]):
        bits = np.nan_to_num(values[block].astype(float), nan=np.pi).view(np.uint64)
        hashes[block] = mixed(bits + salts).sum(axis=1)
    return hashes


# The form in which stand-ins are kept


@record("coded_values")
class Coded(NamedTuple):
    """Values as small integers into the distinct ones."""

    distinct: Array
    codes: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        distinct, codes = np.unique(values, return_inverse=True)
        return cls(distinct, narrowed(codes.reshape(values.shape)))

    def decoded(self, wanted: Array | slice = slice(None)) -> Array:
        return self.distinct[self.codes[wanted]]

    def take(self, rows: Array) -> Self:
        codes = self.codes[rows]
        is_left = np.bincount(codes.ravel(), minlength=len(self.distinct)) > 0
        return type(self)(self.distinct[is_left], narrowed((np.cumsum(is_left) - 1).clip(0))[codes])


@record("coded_bag")
class CodedBag(NamedTuple):
    """A ``Bag`` as the parts of its CSR matrix, each in the smallest type that holds it."""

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
        return cls(bag.name, bag.keys, narrowed(matrix.indptr), narrowed(matrix.indices), entries)

    def decoded(self) -> Bag:
        data = np.ones(len(self.columns)) if self.entries is None else self.entries.decoded()
        parts = data, self.columns.astype(np.int32), self.row_starts.astype(np.int32)
        shape = len(self.row_starts) - 1, len(self.keys)
        return Bag(self.name, self.keys, sparse.csr_array(parts, shape=shape))


@record("teacher_errors")
class TeacherErrors(NamedTuple):
    """How a teacher of half a task's rows did on the others. Both are rounded."""

    optimism: float
    """How fast its mean loss there rose as its scores were scaled up."""
    variance: Array
    """For each of its outputs, the part of its squared error that came of chance in its rows."""


@record("batch")
@dataclass(frozen=True, eq=False, kw_only=True)
class Batch:
    """The stand-ins that were made together: of one call's task, or of several small calls."""

    header: TypedTable
    """The columns and categories, with no rows."""
    codes: Array
    """The cells as (rows, columns) of small integers. A column of one value may be left out."""
    pooled_values: Array
    """Each column's distinct values in turn. Its ``codes`` count from its entry in ``starts``."""
    starts: Array
    bags: tuple[CodedBag, ...]
    y: Coded
    expected: Coded | None = None
    classes: Array | None
    weight: Coded
    period: Coded
    given: tuple[str, ...]
    is_validation: Array
    n_rows: int
    """How many real rows they stand for."""
    periods: tuple[int, ...]
    """Of those rows. Thinning may leave a period no stand-ins."""
    teacher_errors: TeacherErrors | None = None
    is_blurred: bool = False
    """Whether they are blurred copies of small calls' rows, which wait to be drawn afresh."""
    priority: Coded | None = None
    """After a thinning: how strong a claim each has to stay at the next."""

    @classmethod
    def of(cls, rows: Rows, is_validation: Array, **changes: Any) -> Self:
        """``changes`` are for fields that do not follow from these rows."""
        changes.setdefault("n_rows", len(rows))
        changes.setdefault("periods", tuple(np.unique(rows.period).tolist()))
        expected = rows.expected
        if expected is not None and rows.classes is not None:
            expected = expected.astype(np.float16)
        return cls(
            **_pack_table(rows.table),
            y=Coded.of(rows.y),
            expected=None if expected is None else Coded.of(expected),
            classes=rows.classes,
            weight=Coded.of(rows.weight),
            period=Coded.of(rows.period),
            given=rows.given,
            is_validation=is_validation,
            **changes,
        )

    def with_table(self, table: TypedTable) -> Self:
        """Return the same stand-ins with other cells."""
        return replace(self, **_pack_table(table))

    def reweighed(self, factors: Array) -> Self:
        """Multiply the weights, and drop the stand-ins that get none."""
        if (factors == 1).all():
            return self
        kept = np.flatnonzero(factors)
        # The cells stay coded, as decoding them all would cost more than the rest of a call.
        pools = np.split(self.pooled_values, self.starts[1:]) if len(self.starts) else []
        columns = [Coded(*each).take(kept) for each in zip(pools, self._all_codes().T, strict=True)]
        # A table of each column's pooled values shows which categories are left.
        left = np.full((max((len(c.distinct) for c in columns), default=0), len(columns)), np.nan)
        for place, column in enumerate(columns):
            left[: len(column.distinct), place] = column.distinct
        table = replace(self.header, values=left).compacted()
        for column, values in zip(columns, table.values.T, strict=True):
            column.distinct[:] = values[: len(column.distinct)]
        bags = (bag.decoded() for bag in self.bags)
        return replace(
            self,
            **_pack_columns(columns, len(kept)),
            header=replace(table, values=self.header.values),
            bags=tuple(CodedBag.of(b.take(kept).compacted()) for b in bags),
            y=self.y.take(kept),
            weight=Coded.of((self.weight.decoded() * factors)[kept]),
            period=self.period.take(kept),
            is_validation=self.is_validation[kept],
            expected=self.expected and self.expected.take(kept),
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

    @property
    def multiplicity(self) -> float:
        """How many of the stand-ins count as one real row."""
        return max(len(self) / self.n_rows, 1)

    def _all_codes(self, wanted: Array | slice = slice(None)) -> Array:
        codes = self.codes[wanted]
        if codes.shape[1] == len(self.starts):
            return codes
        whole = np.zeros((len(codes), len(self.starts)), codes.dtype)
        whole[:, np.diff(self.starts, append=len(self.pooled_values)) != 1] = codes
        return whole

    def rows(self, wanted: Array | slice = slice(None)) -> Rows:
        """Decode all stand-ins, or those at the ``wanted`` places."""
        codes = self._all_codes(wanted)
        values = np.empty(codes.shape)
        for block in block_slices(len(codes), codes.shape[1]):  # whose indices stay in cache
            values[block] = self.pooled_values[self.starts + codes[block]]
        bags = tuple(b.take(wanted) for b in map(CodedBag.decoded, self.bags))
        table = replace(self.header, values=values, bags=bags)
        y, weight, period = (each.decoded(wanted) for each in (self.y, self.weight, self.period))
        expected = self.expected and self.expected.decoded(wanted)
        if expected is not None and self.classes is not None:
            expected = expected.astype(np.float32)
            expected /= expected.sum(axis=1, keepdims=True) if y.ndim == 1 else 1
        return Rows(table, y, self.classes, weight, period, self.given, expected)

    @property
    def vocabulary(self) -> TypedTable:
        """Its columns, categories and n-grams, with no rows."""
        bags = (Bag(b.name, b.keys, sparse.csr_array((0, len(b.keys)))) for b in self.bags)
        return replace(self.header, bags=tuple(bags))

    @property
    def filled(self) -> tuple[str, ...]:
        """The columns in which the real rows had values."""
        return (*self.header.names, *(bag.name for bag in self.bags))

    @property
    def nbytes(self) -> int:
        arrays = [self.codes, self.pooled_values, self.is_validation, *self.y, *self.weight]
        arrays += [*self.period, *(self.expected or ()), *(self.priority or ())]
        for bag in self.bags:
            arrays += [bag.keys, bag.row_starts, bag.columns, *(bag.entries or ())]
        spellings = sum(len(level) for levels in self.header.spellings for level in levels or ())
        return sum(array.nbytes for array in arrays) + spellings


def _pack_table(table: TypedTable) -> dict[str, Any]:
    """Return the fields of a batch that hold its cells."""
    table = table.compacted()
    return _pack_columns([Coded.of(column) for column in table.values.T], len(table)) | {
        "header": replace(table, values=np.empty((0, len(table.names))), bags=()),
        "bags": tuple(map(CodedBag.of, table.bags)),
    }


def _pack_columns(columns: Sequence[Coded], n_rows: int) -> dict[str, Any]:
    varying = [column.codes for column in columns if len(column.distinct) != 1]
    return {
        "codes": np.column_stack(varying) if varying else np.empty((n_rows, 0), np.uint8),
        "pooled_values": np.concatenate([np.empty(0), *(column.distinct for column in columns)]),
        "starts": np.cumsum([0, *(len(column.distinct) for column in columns)])[:-1],
    }


def narrowed(counts: Array) -> Array:
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))
