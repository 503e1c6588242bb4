"""A raw table as the inputs z of a net, to which new columns and categories only add entries.

Except in a first call of under 20 rows, a category counts once 3 rows have had it, so that a lone
name leaves no mark. The first 256 of a column get an input each, and any others share 32. A column
of free text gets 256.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._core.backend import ClassMix
from .._core.rows import block_slices, to_dense
from .._core.tables import as_frame
from .._storage import record
from .._typing import Array, Table
from ..reading import (
    CATEGORY,
    DATE,
    MAX_COLUMNS,
    NUMBER,
    SHARED,
    TEXT,
    Words,
    lies_far_from,
    ordinary_range,
    plain_numbers_of,
)
from . import _tuned
from ._columns import ScaledColumn, date_waves
from ._encoder import ColumnEncoder
from ._table_map import softened
from ._text import projected

Entry = tuple[str, str, int]
"""A column's name, a role, and a number within it: for a category, a hash of its spelling."""

_VALUE, _MARK, _LEVEL, _SHARED, _NGRAMS = "value", "mark", "level", "shared", "ngrams"
_NO_HASHES = np.empty(0, np.uint64)
# Past this many values, a table that is mostly indicators is kept sparse.
_MAX_DENSE_VALUES = 2**26
# z is rounded to this, so that the last digits of a centre cannot change the order of the rows.
_RESOLUTION = 2.0**-20
# Within this many standard deviations, no value is worth a closer look.
_TAME = 10.0


@record("net_inputs")
@dataclass(frozen=True, eq=False)
class NetInputs:
    """The entries of z. Those that it adds later come last, and are zero on all earlier rows."""

    encoder: ColumnEncoder = field(default_factory=ColumnEncoder)
    entries: tuple[Entry, ...] = ()
    n_unsoftened: int = 0
    """So many of the first columns share one unit, and have their tails left as they are."""
    sharing: dict[str, Array] = field(default_factory=dict)
    """For a column, the hashes of the categories that came too late for an entry of their own."""
    sightings: tuple[tuple[str, int], ...] = ()
    """The latest categories that were too rare in a small call, by a few bits of their hashes."""

    @classmethod
    def of_one_unit(cls, names: Sequence[str] | None, centres: Array, unit: float | None) -> Self:
        """Take over from a net that has read X as plain numbers. ``unit`` may be yet unknown."""
        blank = ScaledColumn("", NUMBER, is_required=True, is_late=False, spread=unit or 0.0)
        labels: Sequence[str | int] = names or range(len(centres))
        columns = tuple(
            replace(blank, name=name, centre=centre)
            for name, centre in zip(labels, centres.tolist(), strict=True)
        )
        entries = tuple((column.key, _VALUE, 0) for column in columns)
        encoder = ColumnEncoder(columns=columns, n_first=len(columns), has_names=bool(names))
        return cls(encoder, entries, len(columns) if unit else 0)

    def learn(self, X: Table, weight: Array, mix: ClassMix) -> Self:
        """Learn the units, and add the entries, that these rows are the first to need."""
        if self._is_all_numbers(X) and np.all(np.abs(X - self._units[0]) < _TAME * self._units[1]):
            return self
        encoder = self.encoder.learn(X, weight, {}, mix, least_rows=SHARED)

        # List the entries that each column needs for its numbers, its gaps and its words.
        sharing, sightings = dict(self.sharing), list(self.sightings)
        n_levels = Counter(name for name, role, _ in self.entries if role == _LEVEL)
        wanted: list[Entry] = []
        for column, (numbers, words, is_marked) in encoder.inputs(X):
            name, n_values = column.key, _numbers(column, numbers[:0]).shape[1]
            wanted += [(name, _VALUE, part) for part in range(n_values)]
            if is_marked.any():
                wanted.append((name, _MARK, 0))
            if column.kind == TEXT:
                wanted += [(name, _NGRAMS, part) for part in range(_tuned.TEXT_ENTRIES)]
            elif words is not None:
                # New categories get an entry each while there is room, and then share some.
                admitted, sightings = self._admit_categories(name, words, weight, sightings)
                is_full = (name, _SHARED, 0) in self._places
                room = 0 if is_full else _tuned.MAX_LEVELS - n_levels[name]
                wanted += [(name, _LEVEL, key) for key in admitted[:room].tolist()]
                shared = sharing.get(name, _NO_HASHES)
                if len(others := admitted[room:][: _tuned.MAX_KNOWN_WORDS - len(shared)]):
                    sharing[name] = np.union1d(shared, others)
                    wanted += [(name, _SHARED, part) for part in range(_tuned.SHARED_LEVELS)]

        new = [entry for entry in wanted if entry not in self._places]
        # A first frame of numbers keeps its order, and so gives the net that an array would.
        if self.entries or any(column.kind in {CATEGORY, DATE, TEXT} for column in encoder.columns):
            new.sort(key=lambda entry: entry[0])
        # A layer needs an input, even if no column has had a value yet.
        entries = (*self.entries, *new) or (("", "", 0),)
        return type(self)(encoder, entries, self.n_unsoftened, sharing, tuple(sightings))

    def encode(self, X: Table) -> Table:
        """Return z, of shape (n_rows, len(entries)) in float32. What has no entry is zero."""
        if self._is_all_numbers(X):
            values = (X - self._units[0]) / self._units[1]
            values[:, self.n_unsoftened :] = _softened(values[:, self.n_unsoftened :])
            return _rounded(values)
        n_rows, n_entries = shape = X.shape[0], len(self.entries)
        n_indicators = sum(role in {_MARK, _LEVEL, _SHARED} for _, role, _ in self.entries)
        if n_rows * n_entries > _MAX_DENSE_VALUES and n_indicators > 0.75 * n_entries:
            cells = (np.broadcast_arrays(*each) for each in self._cells(X))
            rows, places, values = (
                np.concatenate(each, axis=None) for each in zip(*cells, strict=True)
            )
            return sparse.csr_array((values, (rows, places)), shape=shape)
        z = np.zeros(shape, np.float32)
        for rows, places, values in self._cells(X):
            z[rows, places] = values
        return z

    def _admit_categories(
        self, name: str, words: Words, weight: Array, sightings: list[tuple[str, int]]
    ) -> tuple[Array, list[tuple[str, int]]]:
        """Return the hashes of the new categories that enough rows have had, the heaviest first.

        Return the ``sightings`` too, with those that have not had enough yet.
        """
        hashes, counts = words.hashes, words.counts
        has_entry = np.array([(name, _LEVEL, key) in self._places for key in hashes.tolist()], bool)
        is_new = (counts > 0) & ~has_entry & ~np.isin(hashes, self.sharing.get(name, _NO_HASHES))
        if not self.entries and len(weight) < _tuned.TOO_FEW_TO_HIDE:
            counts = SHARED * counts
        elif len(weight) < _tuned.SMALL_CALL and 0 < 2 * is_new.sum() <= _tuned.MAX_SIGHTINGS:
            marks = [(name, key % 2**_tuned.BITS_OF_SIGHTING) for key in hashes.tolist()]
            with_earlier = counts + np.array(list(map(sightings.count, marks)))
            is_rare = is_new & (with_earlier < SHARED)
            rare = [marks[place] for place in np.flatnonzero(is_rare).repeat(counts[is_rare])]
            sightings, counts = (sightings + rare)[-_tuned.MAX_SIGHTINGS :], with_earlier
        totals = np.bincount(words.codes + 1, weight, len(hashes) + 1)[1:]
        order = np.lexsort((hashes, -totals))
        return hashes[order[(is_new & (counts >= SHARED))[order]]], sightings

    def _cells(self, X: Table) -> Iterator[tuple[Array, Any, Any]]:
        """Yield rows, places in z and values, which broadcast against each other."""
        every_row, places = np.arange(X.shape[0])[:, None], self._places
        one = np.float32(_tuned.INDICATOR)
        for column, (numbers, words, is_marked) in self.encoder.inputs(X):
            name = column.key
            if (first := places.get((name, _VALUE, 0))) is not None:
                values = _numbers(column, numbers, is_softened=first >= self.n_unsoftened)
                yield every_row, first + np.arange(values.shape[1]), _rounded(values)
            if (name, _MARK, 0) in places:
                yield np.flatnonzero(is_marked), places[name, _MARK, 0], one
            if words is not None and column.kind == TEXT:
                texts, count = [*words.keys, ""], _tuned.TEXT_ENTRIES  # the last is for the gaps
                blocks = block_slices(len(texts), 4 * _tuned.TEXT_BUCKETS)
                values = np.vstack([projected(texts[block], count, 0, name) for block in blocks])
                values = _rounded(values * (_tuned.TEXT_LENGTH / count**0.5))
                yield every_row, places[name, _NGRAMS, 0] + np.arange(count), values[words.codes]
            elif words is not None:
                # A model of format 2 kept no list of the categories that share, so there all do.
                hashes, of_word = words.hashes, []
                shares = np.isin(hashes, self.sharing.get(name, _NO_HASHES))
                shares |= column.notation.is_verbatim
                for key, is_sharing in zip(hashes.tolist(), shares.tolist(), strict=True):
                    shared = places.get((name, _SHARED, key % _tuned.SHARED_LEVELS), -1)
                    of_word.append(places.get((name, _LEVEL, key), shared if is_sharing else -1))
                of_row = np.array([*of_word, -1])[words.codes]
                yield np.flatnonzero(of_row >= 0), of_row[of_row >= 0], one

    def _is_all_numbers(self, X: Table) -> bool:
        """Whether X is an array that needs no more than its units, which is far quicker."""
        is_numeric = isinstance(X, np.ndarray) and X.dtype.kind in "biuf"
        return is_numeric and self._units.shape[1:] == X.shape[1:] and bool(np.isfinite(X).all())

    @cached_property
    def _units(self) -> Array:
        """Each column's centre and spread, or nothing unless all are numbers that have varied."""
        columns = self.encoder.columns
        is_plain = self.entries == tuple((column.key, _VALUE, 0) for column in columns)
        is_plain &= all(column.notation.unit in {None, ""} for column in columns)
        is_tame = all(np.isinf(column.fences).all() for column in columns)
        if not (is_plain and is_tame and all(c.kind != DATE and c.spread for c in columns)):
            return np.empty(0)
        return np.array([(column.centre, column.spread) for column in columns]).T

    @cached_property
    def _places(self) -> dict[Entry, int]:
        return {entry: place for place, entry in enumerate(self.entries)}


def _numbers(column: ScaledColumn, numbers: Array, *, is_softened: bool = True) -> Array:
    """Return a net's inputs for a column's parts: its value, and for a date 14 waves too."""
    values = _softened(numbers[:, :1]) if is_softened else numbers
    if column.kind == DATE:
        parts = dict(zip(column.parts, numbers.T, strict=True))
        values = np.hstack([values, date_waves(parts["week of year"], parts["hour"])])
    return np.nan_to_num(values)


def _softened(values: Array) -> Array:
    return softened(np.clip(values, -1e100, 1e100), _tuned.WAVE_TAIL)


def _rounded(values: Array) -> Array:
    return (np.round(values / _RESOLUTION) * _RESOLUTION).astype(np.float32)


# Tables that need no encoder: complete numbers in one unit, such as pixels or embeddings.

_SAMPLE_ROWS = 2048


def is_complete(X: Table, rows: Array) -> bool:
    """Tell whether X is an array of numbers, and these rows of it have no gap."""
    if sparse.issparse(X):  # which is refused if it has one
        return True
    if not isinstance(X, np.ndarray) or X.dtype.kind != "f":
        return isinstance(X, np.ndarray) and X.dtype.kind in "biu"
    are_all = len(rows) == len(X)
    blocks = (X[b if are_all else rows[b]] for b in block_slices(len(rows), 16 * X.shape[1]))
    return all(np.isfinite(block).all() for block in blocks)


def plain_numbers(X: Table, names: Sequence[str] | None) -> Array | None:
    """Return a table as an array, in the order of ``names``, if every cell holds a number."""
    frame = as_frame(X)
    found: dict[Any, Any]
    if frame is None:
        found = dict(enumerate(X.T))
    elif names is None or sorted(names) == sorted(map(str, frame.columns)):
        by_name = dict(zip(map(str, frame.columns), frame.iter_columns(), strict=True))
        found = {name: by_name[name] for name in names or by_name}
    else:
        return None
    columns = []
    for name, values in found.items():
        if (numbers := plain_numbers_of(values, name, is_first=names is None)) is None:
            return None
        columns.append(numbers)
    return np.ascontiguousarray(np.array(columns).T)


def has_wild_values(X: Table, rows: Array) -> bool:
    """Wide rows, such as pixels, hold no sentinels, and have many columns that are seldom used."""
    if X.shape[1] > _tuned.MAX_NARROW_COLUMNS:
        return False
    blocks = (to_dense(X[rows[block]], np.float64) for block in block_slices(len(rows), X.shape[1]))
    with np.errstate(over="ignore"):
        return any(lies_far_from(c, *ordinary_range(c)).any() for block in blocks for c in block.T)


def has_one_unit(X: Table, rows: Array, weight: Array) -> bool:
    """Tell whether no column of complete numbers would be drowned by the others.

    In a wide table, a column that is seldom used may be small, as a pixel at the border is. A
    unit of its own would blow it up in the later tasks that use it.
    """
    width = X.shape[1]
    if width > (_tuned.MAX_SPARSE_COLUMNS if sparse.issparse(X) else MAX_COLUMNS):
        return True
    sample = slice(None, None, -(-len(rows) // _SAMPLE_ROWS))
    values, is_wide = to_dense(X[rows[sample]], np.float64), width > _tuned.MAX_NARROW_COLUMNS
    low = values.min(axis=0)
    ranges = values.max(axis=0) / 2 - low / 2  # halved, so as not to overflow
    if not ranges.any():
        return is_wide
    smallest = ranges[ranges > 0].min()
    if is_wide:
        is_used = np.average(values > low, axis=0, weights=weight[sample]) >= 0.5
        n_steps = np.count_nonzero(np.diff(np.sort(values[:, is_used], axis=0), axis=0), axis=0)
        of_busy = ranges[is_used][n_steps >= _tuned.VALUES_OF_BUSY_COLUMN]
        smallest = of_busy.min(initial=np.median(ranges[ranges > 0]))
    return bool(smallest >= ranges.max() / _tuned.MAX_RATIO_IN_ONE_UNIT)
