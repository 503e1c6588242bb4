"""The column encoder, which turns a raw table into each column's standardised inputs."""

import warnings
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._core.backend import SAME_CLASSES, ClassMix
from .._core.hashing import mixed
from .._core.tables import as_frame, as_table
from .._storage import record
from .._typing import Array, Table
from ..reading import BOOLEAN, EMPTY, IGNORED, NUMBER, TEXT, Choices, KnownColumns, Learning
from ._columns import Inputs, ScaledColumn, WordCounts, is_day_of_month

_THAWING = (
    "To learn them, give the TableFeatures rows in which they vary, with its own partial_fit. If "
    "a model holds it frozen, freeze it again for a model of the new rows, and merge the two."
)


@record("column_encoder")
@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnEncoder(KnownColumns[ScaledColumn]):
    """Holds a ``ScaledColumn`` for each column, and turns a raw table into their ``Inputs``.

    Whatever it learns later is zero on all earlier rows, so their inputs never change.
    """

    has_names: bool = True

    @property
    def n_varying(self) -> int:
        """How many columns have a say in the features: not those so far empty or constant."""
        columns = self.columns
        return sum(bool(c.spread) if c.parts else c.kind not in {EMPTY, IGNORED} for c in columns)

    def learn(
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
        encoder = replace(self, has_names=as_frame(X) is not None) if is_first else self
        blank = ScaledColumn("", known_words=WordCounts() if counts_words else None)
        columns = []
        for column, reading in encoder.read_to_learn(
            X, blank, choices, Learning(weight, least_rows)
        ):
            if reading is not None:
                column = column.learn(reading, weight, mix, is_first=is_first)
                column = column if is_preview else column.count_words(reading, 1)
            columns.append(column)
        encoder = encoder.with_columns(columns)

        # Mark the first call's numbers that only repeat a clock's day of the month.
        clocks = [column for column in columns if column.is_clock]
        if is_first and clocks:
            dates: list[Any] = [reading.values for _, reading in encoder.read_known(X, clocks)]
            candidates = (c for c in columns if c.kind == NUMBER and 1 < (c.centre or 0) < 31)
            for column, (_, _, _, days, _) in encoder.read_known(X, candidates):
                if days is not None and any(is_day_of_month(days, seconds) for seconds in dates):
                    encoder = encoder.with_columns([replace(column, repeats_clock=True)])
        return encoder

    def inputs(
        self, X: Table, *, only_known_words: bool = False
    ) -> Iterator[tuple[ScaledColumn, Inputs]]:
        """Yield what each column gives. A late one that X lacks gives nothing, as a gap would."""
        for column, reading in self.read_known(X):
            yield column, column.inputs(reading, only_known_words=only_known_words)

    def try_on(self, X: Table, columns: list[ScaledColumn]) -> Iterator[ScaledColumn]:
        """Yield those of these columns that X has, as they would be after learning its rows."""
        learning = Learning(np.ones(X.shape[0]))
        for column, reading in self.read_known(X, columns, learning):
            yield column.learn(reading, learning.weight, SAME_CLASSES, is_first=False)

    def warn_of_unknown(
        self, names: Iterable[Any], ignored: Iterable[Any], *, may_be_frozen: bool = False
    ) -> None:
        self._warn_of_unknown(names, ignored, _THAWING if may_be_frozen else None)

    def warn_of_unmeasured(self, tables: Iterable[Table]) -> None:
        """Warn of columns that have no units yet, and that these rows would give some."""
        blank = [
            column
            for column in self.columns
            if column.kind == EMPTY or (column.kind in {NUMBER, BOOLEAN} and not column.spread)
        ]
        kinds = {column.key: column.kind for column in blank}
        moved: dict[str | int, None] = {}
        for X in map(as_table, tables) if blank else ():
            for after in self.try_on(X, blank):
                if after.kind != kinds[after.key] or after.spread:
                    moved[after.name] = None
        if moved:
            warnings.warn(
                f"The columns {list(moved)} of X were empty or constant when the frozen features "
                f"were fitted, so their values are ignored. {_THAWING}",
                UserWarning,
                stacklevel=2,
            )


# Yes-or-no questions about each column's cells. How often they hold shows when a column moves.

# A number is asked whether it lies beyond each of these, in the first call's standard deviations.
_STEPS = np.outer([-1, 1], [0.2, 0.6, 1.0, 1.5, 2.2, 3.5, 6, 12]).ravel()
# Two more ask whether the cell is a gap, and whether it is a word among numbers.
N_PROBES = len(_STEPS) + 2
_ROUNDING = 1e-12


Probes = tuple[str | int, Array, Array]
"""A column's name, where each probe holds, and where it is asked: of shape (n_rows, N_PROBES)."""


def probes_of(encoder: ColumnEncoder, X: Table) -> Iterator[Probes]:
    for column, (numbers, words, is_marked) in encoder.inputs(X):
        holds, is_asked = np.zeros((2, len(is_marked), N_PROBES), bool)
        is_present = is_marked if column.is_late else ~is_marked
        # A late column's gaps would only tell that it came late, and a clock always moves.
        holds[:, -1], is_asked[:, -1] = ~is_present, not column.is_late
        is_asked[:, :-1] = is_present[:, None] & (not column.is_clock)
        if column.parts:
            values = numbers[:, :1]
            holds[:, :-2] = np.where(_STEPS > 0, values > _STEPS, values < _STEPS)
            holds[:, -2] = words is not None and words.codes >= 0
        elif words is not None and words.keys:
            # A category is asked for the bits of its hash. A text is asked for those of its word
            # of least hash, which similar texts tend to share.
            split = (key.casefold().split() if column.kind == TEXT else [key] for key in words.keys)
            least = [min(zlib.crc32(w.encode(errors="replace")) for w in each) for each in split]
            shifts = np.arange(len(_STEPS), dtype=np.uint64)
            bits = mixed(np.array(least, np.uint64))[:, None] >> shifts
            holds[:, :-2] = (bits & np.uint64(1))[words.codes]
        yield column.name, holds & is_asked, is_asked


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

    def narrowed(self, column: ScaledColumn) -> ScaledColumn:
        """End the column's range at the first step that no row lies beyond."""
        if column.key not in self.names or column.kind != NUMBER or not column.low:
            return column
        held, asked = self.counts[self.names.index(column.key), :, : len(_STEPS)]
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
