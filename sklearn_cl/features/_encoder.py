"""The column encoder: it matches a table's columns by name, and lets new ones arrive."""

import warnings
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.backend import SAME_CLASSES, ClassMix
from .._core.hashing import mixed
from .._core.tables import as_frame, as_table
from .._storage import record
from .._typing import Array, Table
from ..reading import (
    EMPTY,
    IGNORED,
    NUMBER,
    TEXT,
    Choices,
    Learning,
    check_width,
    chosen_kinds,
    columns_by_name,
    warn_of_unknown,
)
from ._columns import Column, Inputs, WordCounts, is_day_of_month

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

    @property
    def n_moving(self) -> int:
        """How many columns can move the features: not those so far empty or constant."""
        columns = self.columns
        return sum(bool(c.spread) if c.parts else c.kind not in {EMPTY, IGNORED} for c in columns)

    def following(
        self,
        X: Table,
        weight: Array,
        choices: Choices,
        mix: ClassMix = SAME_CLASSES,
        *,
        least_rows: int = 1,
        counts_words: bool = False,
        is_preview: bool = False,
    ) -> Self:
        """Learn the kinds and units that these rows are the first to show.

        Under ``is_preview`` the rows will come again, and so are not counted yet.
        """
        is_first = not self.columns
        if is_first:
            self = replace(self, has_names=as_frame(X) is not None)
        found = self._found(X)
        known = {str(column.name) for column in self.columns}
        blank = Column("", is_required=is_first, known_words=WordCounts() if counts_words else None)
        new = [replace(blank, name=found[key][0]) for key in found if key not in known]
        columns = [*self.columns, *new]
        n_first = self.n_first or len(columns)
        chosen = chosen_kinds(choices, columns, n_first, is_first)
        check_width(sum(chosen.get(str(column.name)) != IGNORED for column in columns))
        for place, column in enumerate(columns):
            kind = chosen.get(key := str(column.name))
            if kind == IGNORED:
                columns[place] = replace(column, kind=IGNORED, is_required=False)
            elif key in found:
                reading = column.read(found[key][1], Learning(weight, kind, least_rows))
                column = column.following(reading, weight, mix, is_first=is_first)
                columns[place] = column if is_preview else column.counting(reading, 1)
        columns = _with_repeats_marked(columns, found) if is_first else columns
        return replace(self, columns=tuple(columns), n_first=n_first)

    def with_spreads(self, X: Table) -> Self:
        """Fix the units of the columns that these rows are the first to move, and no more."""
        found, columns = self._found(X), list(self.columns)
        for place, column in enumerate(columns):
            if column.parts and not column.spread and str(column.name) in found:
                columns[place] = _shown(column, found, X.shape[0])
        return replace(self, columns=tuple(columns))

    def without_words_of(self, X: Table) -> Self:
        """Take these rows out of the counts of words."""
        found = self._found(X)
        columns = (
            c.counting(c.read(found[str(c.name)][1]), -1)
            if str(c.name) in found and c.kind not in {EMPTY, IGNORED}
            else c
            for c in self.columns
        )
        return replace(self, columns=tuple(columns))

    def inputs(self, X: Table, *, only_clocks: bool = False) -> Iterator[tuple[Column, Inputs]]:
        """Yield what each column gives. A late one that X lacks gives nothing, as a gap would."""
        found = self._found(X)
        for column in self.columns:
            is_wanted = column.is_clock if only_clocks else column.kind not in {EMPTY, IGNORED}
            if is_wanted and str(column.name) in found:
                yield column, column.inputs(column.read(found[str(column.name)][1]))

    def warn_of_unknown(
        self, names: Iterable[Any], ignored: Iterable[Any], *, may_be_frozen: bool = False
    ) -> None:
        if self.has_names:
            warn_of_unknown(names, self.columns, ignored, _THAWING if may_be_frozen else None)

    def warn_of_unmeasured(self, tables: Iterable[Table]) -> None:
        """Warn of columns that have no units yet, and that these rows would give some."""
        blank = [c for c in self.columns if c.lacks_units]
        moved: dict[str | int, None] = {}
        for X in map(as_table, tables) if blank else ():
            found = self._found(X)
            for column in (c for c in blank if str(c.name) in found):
                after = _shown(column, found, X.shape[0])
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
        return columns_by_name(X, self.columns, self.has_names)


def _shown(column: Column, found: dict[str, Any], n_rows: int) -> Column:
    learning = Learning(np.ones(n_rows), None, 1)
    reading = column.read(found[str(column.name)][1], learning)
    return column.following(reading, learning.weight, SAME_CLASSES, is_first=False)


def _with_repeats_marked(columns: list[Column], found: dict[str, Any]) -> list[Column]:
    def values(column: Column) -> Any:
        return column.read(found[str(column.name)][1]).values

    clocks = [values(column) for column in columns if column.is_clock]

    def repeats(column: Column) -> bool:
        is_candidate = column.kind == NUMBER and 1 < (column.centre or 0) < 31
        return is_candidate and any(is_day_of_month(values(column), each) for each in clocks)

    return [replace(c, repeats_clock=True) if repeats(c) else c for c in columns]


# Yes-or-no questions about each column's cells. How often they hold shows when a column moves.

# A number is asked whether it lies beyond each of these, in the first call's standard deviations.
_STEPS = np.outer([-1, 1], [0.2, 0.6, 1.0, 1.5, 2.2, 3.5, 6, 12]).ravel()
# Two more ask whether the cell is a gap, and whether it is a word among numbers.
N_PROBES = len(_STEPS) + 2
_ROUNDING = 1e-12


class Probes(NamedTuple):
    name: str | int
    holds: Array
    is_asked: Array


def probes_of(encoder: ColumnEncoder, X: Table) -> Iterator[Probes]:
    for column, inputs in encoder.inputs(X):
        holds, is_asked = np.zeros((2, len(inputs.is_marked), N_PROBES), bool)
        is_present = inputs.is_marked if column.is_late else ~inputs.is_marked
        # A late column's gaps would only tell that it came late, and a clock always moves.
        holds[:, -1], is_asked[:, -1] = ~is_present, not column.is_late
        is_asked[:, :-1] = is_present[:, None] & (not column.is_clock)
        holds[:, :-1] = _answers(column, inputs)
        yield Probes(column.name, holds & is_asked, is_asked)


def _answers(column: Column, inputs: Inputs) -> Array:
    answers = np.zeros((len(inputs.is_marked), N_PROBES - 1), bool)
    if column.parts:
        values = inputs.numbers[:, :1]
        answers[:, :-1] = np.where(_STEPS > 0, values > _STEPS, values < _STEPS)
        answers[:, -1] = inputs.words is not None and inputs.words.codes >= 0
    elif inputs.words is not None and inputs.words.spellings:
        codes, spellings = inputs.words
        # A text is asked about its word of least hash, which similar texts tend to share.
        words = (each.casefold().split() if column.kind == TEXT else [each] for each in spellings)
        least = [min(zlib.crc32(w.encode(errors="replace")) for w in each) for each in words]
        bits = mixed(np.array(least, np.uint64))[:, None] >> np.arange(len(_STEPS), dtype=np.uint64)
        answers[:, :-1] = (bits & np.uint64(1))[codes]
    return answers


@record("probe_counts")
@dataclass(frozen=True, eq=False)
class ProbeCounts:
    """For each column and probe, the weight of the rows on which it held, and was asked."""

    names: tuple[str, ...] = ()
    counts: Array = field(default_factory=lambda: np.empty((0, 2, N_PROBES)))

    @classmethod
    def of(cls, probes: Iterator[Probes], weight: Array) -> Self:
        found = {str(name): [weight @ holds, weight @ asked] for name, holds, asked in probes}
        return cls(tuple(found), np.reshape(list(found.values()), (-1, 2, N_PROBES)))

    def narrowed(self, column: Column) -> Column:
        """End the column's range at the first step that no row lies beyond."""
        if str(column.name) not in self.names or column.kind != NUMBER or not column.low:
            return column
        held, asked = self.counts[self.names.index(str(column.name)), :, : len(_STEPS)]
        empty = _STEPS[(held <= _ROUNDING * asked) & (asked > 0)]
        low, high = empty[empty < 0].max(initial=-np.inf), empty[empty > 0].min(initial=np.inf)
        ends = np.clip([column.low[0], column.high[0]], low, high).tolist()
        return replace(column, low=(ends[0],), high=(ends[1],))

    def scaled(self, factor: float) -> Self:
        return type(self)(self.names, factor * self.counts)

    def __add__(self, other: Self) -> Self:
        names = sorted({*self.names, *other.names})
        places = {name: place for place, name in enumerate(names)}
        counts = np.zeros((len(places), 2, N_PROBES))
        for part in self, other:
            counts[[places[name] for name in part.names]] += part.counts
        return type(self)(tuple(places), counts)
