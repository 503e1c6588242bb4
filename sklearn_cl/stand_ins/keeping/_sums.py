"""What ids and unnamed categories say about y: for each task, sums under a short hash.

A hash has ten bits more than it takes to number the values met so far. So a stranger is seldom
taken for one of them, while each hash fits millions of all possible phone or card numbers.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._storage import record
from ..._typing import Array
from .. import _tuned
from .._rows import Coded, narrowed

# These are part of the stored format. Sums are multiples of the step, so they add up exactly.
STEP = 1 / 16
SPARE_BITS = 10
LEAST_BITS = 20


def shortened(hashes: Array, bits: int) -> Array:
    return hashes >> np.uint64(64 - bits)


def summed_by(keys: Array, values: Array) -> tuple[Array, Array]:
    """Return the distinct keys, and the sum of each one's rows of ``values``."""
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.r_[True, keys[order][1:] != keys[order][:-1]][: len(keys)])
    return keys[order[starts]], np.add.reduceat(values[order], starts)


@record("id_evidence")
class Evidence(NamedTuple):
    """What a column's values have shown of themselves. It adds up over calls."""

    n_new: float = 0.0
    """The values that had no sums before."""
    n_lone: float = 0.0
    n_returned: float = 0.0
    """The values of one row, and about how many values had been such in an earlier call."""
    agreement: float = 0.0
    n_pairs: float = 0.0
    """Over pairs of rows of one value: the products of their standardised targets, and 1."""

    @classmethod
    def total(cls, parts: Sequence["Evidence"]) -> Self:
        return cls(*np.array([cls(), *parts]).sum(axis=0).tolist())

    @property
    def prior(self) -> float:
        """The weight of the overall mean in each value's: the noise over the values' variance."""
        least, most = _tuned.PRIOR_ROWS
        agreement = self.agreement + _tuned.PRIOR_PAIRS / (1 + _tuned.USUAL_PRIOR)
        likeness = agreement / (self.n_pairs + _tuned.PRIOR_PAIRS)
        return float(1 / np.clip(likeness, 1 / (1 + most), 1 / (1 + least)) - 1)


@record("tally")
@dataclass(frozen=True, eq=False, kw_only=True)
class Tally:
    """The sums of one column in one period."""

    column: str
    period: int
    bits: int
    gaps: Array
    """Between the ascending short hashes."""
    outputs: tuple[str, ...]
    """The targets or classes. One that is absent has sums of 0."""
    sums: Coded
    """For each hash, the weight of its rows, and then their weighted sum of each output."""
    overall: Array
    """The same of all rows."""
    evidence: Evidence
    marks: Array
    """Of a sample of the lone values, as ``marks_of`` gives them."""
    level: int
    """That sample has one value in two to this power."""

    def __len__(self) -> int:
        return len(self.gaps)

    @property
    def keys(self) -> Array:
        return np.cumsum(self.gaps, dtype=np.uint64)

    def placing(
        self, outputs: Sequence[str], names: Mapping[str, str | None] | None = None
    ) -> Array:
        """Return the matrix that turns its sums into those of other outputs, by their new names."""
        own = [(names or {}).get(output, output) for output in self.outputs]
        matrix = np.zeros((1 + len(own), 1 + len(outputs)), np.float32)
        matrix[0, 0] = 1
        for place, output in enumerate(own):
            matrix[1 + place, 1:] = [output == each for each in outputs]
        return matrix

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.gaps, *self.sums, self.marks))


def pack_sums(keys: Array, sums: Array, overall: Array) -> dict[str, Any]:
    """Add up the rows of ``sums`` by short hash, round them, and return the fields of a tally."""
    keys, sums = summed_by(keys, sums)
    sums, overall = (np.round(each / STEP) * STEP + 0.0 for each in (sums, overall))
    is_kept = sums[:, 0] > 0
    gaps = narrowed(np.diff(keys[is_kept], prepend=np.uint64(0)))
    return {"gaps": gaps, "sums": Coded.of(sums[is_kept]), "overall": overall}


def outputs_of(tallies: Sequence[Tally]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(output for tally in tallies for output in tally.outputs))


def marks_of(hashes: Array, level: int) -> Array:
    """Sample by the zeros in which a hash ends, and give their number before its first bits."""
    hashes = hashes[hashes % np.uint64(2**level) == 0] | np.uint64(2**40)
    zeros = np.log2(hashes & (~hashes + np.uint64(1))).astype(np.uint64)
    return (zeros << np.uint64(LEAST_BITS) | shortened(hashes, LEAST_BITS)).astype(np.uint32)


@record("id_sums")
@dataclass(frozen=True, eq=False)
class IdSums:
    """The tallies of all columns and periods."""

    tallies: tuple[Tally, ...] = ()

    def by_column(self) -> dict[str, list[Tally]]:
        columns = defaultdict[str, list[Tally]](list)
        for tally in self.tallies:
            columns[tally.column].append(tally)
        return dict(columns)

    def joined(self, other: "IdSums") -> "IdSums":
        if not other.tallies:
            return self
        return IdSums(_within_limits(_fold_alike(self.tallies + other.tallies)))

    def renumber(self, numbers: Array) -> "IdSums":
        """Give each period its entry in ``numbers``. Periods that get one number become one."""
        return _fold_alike([replace(t, period=int(numbers[t.period])) for t in self.tallies])

    def relabel(self, names: Mapping[str, str | None]) -> "IdSums":
        """Outputs that get one name are added up, and those that get None are dropped."""
        tallies = []
        for tally in self.tallies:
            renamed = (names.get(output, output) for output in tally.outputs)
            outputs = tuple(dict.fromkeys(name for name in renamed if name is not None))
            if outputs != tally.outputs:
                matrix = tally.placing(outputs, names)
                sums, overall = tally.sums.decoded() @ matrix, tally.overall @ matrix
                tally = replace(tally, **pack_sums(tally.keys, sums, overall), outputs=outputs)
            tallies.append(tally)
        return IdSums(tuple(tallies))


def _fold_alike(tallies: Sequence[Tally]) -> IdSums:
    """Add up the tallies of a column and a period, if their hashes are equally long."""
    groups = defaultdict[tuple[str, int, int], list[Tally]](list)
    for tally in tallies:
        groups[tally.column, tally.period, tally.bits].append(tally)
    for alike in (group for group in groups.values() if len(group) > 1):
        outputs, level = outputs_of(alike), max(tally.level for tally in alike)
        sums = pack_sums(
            np.concatenate([tally.keys for tally in alike]),
            np.vstack([tally.sums.decoded() @ tally.placing(outputs) for tally in alike]),
            np.sum([tally.overall @ tally.placing(outputs) for tally in alike], axis=0),
        )
        evidence = Evidence.total([tally.evidence for tally in alike])
        marks = np.unique(np.concatenate([tally.marks for tally in alike]))
        marks = marks[marks >> LEAST_BITS >= level]
        alike[0] = replace(
            alike[0], **sums, outputs=outputs, evidence=evidence, marks=marks, level=level
        )
    return IdSums(tuple(group[0] for group in groups.values()))


def _within_limits(kept: IdSums) -> tuple[Tally, ...]:
    """Thin each column's sample of lone values to its size, and past the limit the oldest sums."""
    levels = {}
    for column, own in kept.by_column().items():
        zeros = np.sort(np.concatenate([each.marks for each in own]) >> LEAST_BITS)[::-1]
        needed = int(zeros[_tuned.LONE_SAMPLE]) + 1 if len(zeros) > _tuned.LONE_SAMPLE else 0
        levels[column] = max(needed, *(each.level for each in own))
    tallies, excess = list(kept.tallies), sum(map(len, kept.tallies)) - _tuned.MOST_SUMS
    for place in np.argsort([tally.period for tally in tallies], kind="stable"):
        tally = tallies[place]
        if (level := levels[tally.column]) > tally.level:
            marks = tally.marks[tally.marks >> LEAST_BITS >= level]
            tally = replace(tally, marks=marks, level=level)
        if excess > 0:  # the values with the fewest rows go first
            sums = tally.sums.decoded()
            left = np.argsort(sums[:, 0], kind="stable")[excess:]
            excess -= len(tally)
            tally = replace(tally, **pack_sums(tally.keys[left], sums[left], tally.overall))
        tallies[place] = tally
    return tuple(tallies)
