"""A table whose cells have been read: numbers, codes of categories, and bags of n-grams."""

import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._core.hashing import mixed
from .._core.spelling import spelled_number, words_of
from .._storage import record
from .._typing import Array

RARE = -1.0
"""The code of a category that has no name: too few rows have it, or it is unknown."""


@record("bag")
class Bag(NamedTuple):
    """A column of texts as their n-grams, or a whole sparse matrix as its entries."""

    name: str
    keys: Array
    """What each column of ``matrix`` is: an n-gram's hash, or a position. They ascend."""
    matrix: Any
    """A CSR array of shape (n_rows, n_keys)."""

    @classmethod
    def of(cls, name: str, rows: Array, keys: Array, values: Array, n_rows: int) -> Self:
        distinct, columns = np.unique(keys, return_inverse=True)
        matrix = sparse.csr_array((values, (rows, columns)), shape=(n_rows, len(distinct)))
        return cls(name, distinct.astype(np.uint64), matrix)

    @property
    def counts(self) -> Array:
        """For each key, the number of rows that have it."""
        return np.bincount(self.matrix.indices, minlength=len(self.keys))

    def take(self, rows: Array | slice) -> Self:
        return self._replace(matrix=self.matrix[rows])

    def with_keys(self, keys: Array) -> Self:
        """Return the bag with just these columns."""
        places = positions_in(keys, self.keys)
        is_kept = places >= 0
        matrix = self.matrix if is_kept.all() else self.matrix[:, np.flatnonzero(is_kept)]
        parts = matrix.data, places[is_kept].astype(np.int32)[matrix.indices], matrix.indptr
        matrix = sparse.csr_array(parts, (matrix.shape[0], len(keys)))
        return self._replace(keys=keys, matrix=matrix)

    def compacted(self) -> Self:
        return self.with_keys(self.keys[np.unique(self.matrix.indices)])


@record("typed_table")
@dataclass(frozen=True, eq=False)
class TypedTable:
    """X once it has been read: a float for each cell, and a bag of n-grams for each text column."""

    names: tuple[str, ...]
    """Of the columns of ``values``, sorted by ``in_name_order``."""
    values: Array
    """Of shape (n_rows, n_names), with NaN for gaps. Dates are seconds, and categories codes."""
    levels: tuple[tuple[str, ...] | None, ...]
    """For a column of categories, their ascending keys, which its codes index. Otherwise None."""
    spellings: tuple[tuple[str, ...] | None, ...]
    """How the user has written those."""
    dates: tuple[str, ...] = ()
    """The names of the columns of dates."""
    bags: tuple[Bag, ...] = ()

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_category(self) -> Array:
        return np.array([levels is not None for levels in self.levels], bool)

    @property
    def is_date(self) -> Array:
        return np.array([name in self.dates for name in self.names], bool)

    @property
    def all_names(self) -> tuple[str, ...]:
        """Those of the columns, and then of the bags."""
        return (*self.names, *(bag.name for bag in self.bags))

    def codes(self, place: int) -> Array:
        """Return a column of categories as integers, with -1 for both gaps and rare ones."""
        return np.nan_to_num(self.values[:, place], nan=-1).astype(int)

    def take(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows], bags=tuple(b.take(rows) for b in self.bags))

    def with_numbers(self, columns: Mapping[str, Array]) -> Self:
        """Add these columns of numbers, or put them in place of those of their names."""
        if not columns:
            return self
        own, nothing = self.without(columns), [None] * len(columns)
        table = replace(
            own,
            names=(*own.names, *columns),
            values=np.column_stack([own.values, *columns.values()]),
            levels=(*own.levels, *nothing),
            spellings=(*own.spellings, *nothing),
        )
        return table._of_columns(in_name_order(table.names))

    def without(self, names: Collection[str]) -> Self:
        bags = tuple(bag for bag in self.bags if bag.name not in names)
        return replace(self._of_columns([n for n in self.names if n not in names]), bags=bags)

    def blanked(self, names: Collection[str]) -> Self:
        """Erase the values in these columns. Each cell becomes ``RARE``, and gaps stay gaps."""
        if not names:
            return self
        is_blank = [name in names for name in self.names]
        levels, spellings = (
            tuple(() if blank else own for blank, own in zip(is_blank, each, strict=True))
            for each in (self.levels, self.spellings)
        )
        values = np.where(is_blank, RARE + 0 * self.values, self.values)
        dates = tuple(name for name in self.dates if name not in names)
        bags = tuple(bag for bag in self.bags if bag.name not in names)
        return type(self)(self.names, values, levels, spellings, dates, bags)

    def as_categories(self, names: Collection[str]) -> Self:
        """Take each number in these columns for a category."""
        values, levels = self.values.copy(), list(self.levels)
        for place, name in enumerate(self.names):
            if name in names and levels[place] is None:
                is_present = ~np.isnan(values[:, place])
                keys = np.array(list(map(spelled_number, values[is_present, place])), str)
                keys, values[is_present, place] = np.unique(keys, return_inverse=True)
                levels[place] = tuple(keys.tolist())
        spellings = tuple(own or new for own, new in zip(self.spellings, levels, strict=True))
        return replace(self, values=values, levels=tuple(levels), spellings=spellings)

    def _of_columns(self, names: Sequence[str]) -> Self:
        if tuple(names) == self.names:
            return self
        place_of = {name: place for place, name in enumerate(self.names)}
        places = [place_of[name] for name in names]
        return replace(
            self,
            names=tuple(names),
            values=self.values[:, places],
            levels=tuple(self.levels[place] for place in places),
            spellings=tuple(self.spellings[place] for place in places),
            dates=tuple(name for name in self.dates if name in names),
        )

    def aligned(self, like: "TypedTable") -> Self:
        """Return the same rows in the columns, categories and n-grams of another table.

        The result may share its cells with this table.
        """
        places = {name: place for place, name in enumerate(self.names)}
        is_same = (self.names, self.levels) == (like.names, like.levels)
        values = self.values if is_same else np.full((len(self), len(like.names)), np.nan)
        for place, (name, levels) in enumerate(zip(like.names, like.levels, strict=True)):
            if name in places and not is_same:
                column, own = self.values[:, places[name]], self.levels[places[name]]
                values[:, place] = column if own == levels else _recoded(column, own, levels)
        own_bags = {bag.name: bag for bag in self.bags}
        nothing = np.empty(0, np.uint64), sparse.csr_array((len(self), 0))
        bags = (own_bags.get(b.name, Bag(b.name, *nothing)).with_keys(b.keys) for b in like.bags)
        return replace(like, values=values, bags=tuple(bags))  # type: ignore[return-value]

    def compacted(self) -> Self:
        """Drop the categories and n-grams that no row has."""
        used: list[list[int]] = [
            np.unique(column[column >= 0]).astype(int).tolist() if own else []
            for own, column in zip(self.levels, self.values.T, strict=True)
        ]
        levels, spellings = (
            tuple(
                own and tuple(own[c] for c in codes) for own, codes in zip(each, used, strict=True)
            )
            for each in (self.levels, self.spellings)
        )
        bags = tuple(map(Bag.compacted, self.bags))
        return self.aligned(replace(self, levels=levels, spellings=spellings, bags=bags))


def stacked(tables: Sequence[TypedTable]) -> TypedTable:
    """Put tables below each other. Where one lacks a column, it has gaps."""
    spelled: dict[str, dict[str, str] | None] = {}
    keys: dict[str, list[Array]] = {}
    for table in reversed(tables):  # so that a category keeps its first spelling
        for name, own, spellings in zip(table.names, table.levels, table.spellings, strict=True):
            if (known := spelled.setdefault(name, None if own is None else {})) is not None:
                known.update(zip(own or (), spellings or (), strict=True))
        for bag in table.bags:
            keys.setdefault(bag.name, []).append(bag.keys)
    names = in_name_order(spelled)
    pairs = [None if (met := spelled[name]) is None else sorted(met.items()) for name in names]
    joint = TypedTable(
        names,
        np.empty((0, len(names))),
        tuple(None if each is None else tuple(key for key, _ in each) for each in pairs),
        tuple(None if each is None else tuple(text for _, text in each) for each in pairs),
        in_name_order({name for table in tables for name in table.dates}),
        tuple(Bag(n, np.unique(np.concatenate(keys[n])), None) for n in in_name_order(keys)),
    )
    parts = [table.aligned(joint) for table in tables]
    bags = tuple(
        bag._replace(matrix=sparse.vstack([part.bags[place].matrix for part in parts], "csr"))
        for place, bag in enumerate(joint.bags)
    )
    return replace(joint, values=np.vstack([part.values for part in parts]), bags=bags)


def in_name_order(names: Any) -> tuple[str, ...]:
    """Sort names, so that a frame's own order has no say. Short ones come first: 9 before 10."""
    return tuple(sorted(names, key=lambda name: (len(name), name)))


def positions_in(known: Array, values: Array) -> Array:
    """Return each value's place among the ascending ``known``, or -1."""
    places = np.searchsorted(known, values)
    is_inside = places < len(known)
    is_inside[is_inside] = known[places[is_inside]] == values[is_inside]
    return np.where(is_inside, places, -1)


def _recoded(codes: Array, own: Sequence[str] | None, levels: Sequence[str] | None) -> Array:
    """Turn places in ``own`` into places in ``levels``, or into RARE. Gaps stay gaps."""
    places = {level: place for place, level in enumerate(levels or ())}
    new_codes = np.array([*(places.get(level, RARE) for level in own or ()), RARE], float)
    return np.where(np.isnan(codes), np.nan, new_codes[np.nan_to_num(codes, nan=RARE).astype(int)])


# From strings to the hashes of their n-grams. Stored models depend on these hashes.

# Compared on Banking77 alone: n-grams of characters have from two up to this many.
_MOST_CHARACTERS = 4
# Han and kana. These scripts have no spaces, so each sign counts as a word.
_SIGNS = "\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_WORD = re.compile(f"[{_SIGNS}]|[^ {_SIGNS}]+")
# Thai, Lao, Myanmar and Khmer have none either, and spell a word with several letters.
_UNSPACED = re.compile(f"[{_SIGNS}]|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{{2}}")
# An address starts only where a word does, so that a long word is not tried at each of its letters.
_ADDRESS = re.compile(r"(?<![\w.%+'-])[\w.%+'-]+[@＠][\w-]+(\.[\w-]+)+")
# Card and phone numbers are often typed in blocks, which count as one run if they have nine digits.
_LONG_NUMBER = re.compile(r"\d(?:[ .()-]{0,2}\d){8,}|\d{5,}")


def masked(text: str) -> str:
    """Put one word in place of each e-mail address, and another in place of each long number."""
    return _LONG_NUMBER.sub(" ǂ ", _ADDRESS.sub(" ǁ ", text))


def count_words(text: str) -> float:
    """Estimate the number of words, in any script."""
    return max(len(text.split()), len(_UNSPACED.findall(text)) / 2)


def ngram_hashes(texts: Sequence[str]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Return the row and the hash of each n-gram of characters, and of each one of words."""
    runs, rows = list(map(words_of, texts)), np.arange(len(texts))

    # An n-gram of characters lies within a word, or takes in the space at either end of it.
    padded = [f" {'  '.join(each)} " for each in runs]
    codes = np.frombuffer("".join(padded).encode("utf-32-le"), "<u4").astype(np.uint64)
    row_of_code, is_space = np.repeat(rows, list(map(len, padded))), codes == ord(" ")
    hashes, is_whole = mixed(codes), ~(is_space[:-1] & is_space[1:])
    found_rows, found_hashes = [], []
    for n in range(2, _MOST_CHARACTERS + 1):
        hashes = mixed(hashes[:-1] + codes[n - 1 :])
        count = len(hashes)
        if n > 2:
            is_whole = is_whole[:count] & ~is_space[n - 2 :][:count]
        found_rows.append(row_of_code[:count][is_whole])
        found_hashes.append(hashes[is_whole])
    of_characters = np.concatenate(found_rows), np.concatenate(found_hashes)

    # An n-gram of words is a word, or a pair of neighbours.
    words = [_WORD.findall(" ".join(each)) for each in runs]
    grams = [[*each, *map(" ".join, pairwise(each))] for each in words]
    hashes = np.array([zlib.crc32(gram.encode()) for each in grams for gram in each], np.uint64)
    return of_characters, (np.repeat(rows, list(map(len, grams))), mixed(~hashes))


# Telling slips and sentinels, such as an age of 9999, from a column's ordinary values.

# Rules of thumb. Values are wild if they are at most this share of the rows, and lie beyond an
# empty stretch that is this many times as long as the range of the others.
_MOST_WILD = 0.1
_GAP = 5.0
LEAST_DATE_RANGE = 30 * 86_400.0
"""Dates that are close together say little of how far apart they may be."""


def ordinary_range(values: Array, least_range: float = 0.0) -> tuple[float, float]:
    """Return the least and the greatest value that is not wild, or NaN if all are gaps."""
    halves = np.sort(values[~np.isnan(values)]) / 2  # so that no difference overflows
    if not (count := len(halves)):
        return np.nan, np.nan
    n_outer = max(int(_MOST_WILD * count), int(count >= 5))

    def last_ordinary(ascending: Array) -> float:
        outer = ascending[count - 1 - n_outer :]
        ranges = np.maximum(outer[:-1] - ascending[n_outer], least_range / 2)
        is_edge = (np.diff(outer) / _GAP > ranges) & (ranges > 0)
        return float(outer[np.argmax(np.append(is_edge, True))])

    return -2 * last_ordinary(-halves[::-1]), 2 * last_ordinary(halves)


def lies_far_from(values: Array, low: float, high: float, least_range: float = 0.0) -> Array:
    """Tell which values are wild beside the ordinary range from ``low`` to ``high``."""
    reach = _GAP * max(high - low, least_range)
    return (values < low - reach) | (values > high + reach)
