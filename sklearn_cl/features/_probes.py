"""Yes-or-no questions about each column's cells. How often they hold shows when a column moves."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from .._storage import record
from .._utils.hashing import mixed
from .._utils.typing import Array, Table
from ..reading import NUMBER, TEXT
from ._columns import Column, Inputs
from ._encoder import ColumnEncoder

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
