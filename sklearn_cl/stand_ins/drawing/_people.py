"""What counts as many rows: enough of them, and where a table has ids, of enough people.

One customer's twelve rows are one person. So a name, an n-gram, a shared number and a group each
need several ids as well as several rows.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ..._core.rows import turns_within
from ..._typing import Array
from ...reading import RARE, Bag, TypedTable, looks_personal
from .. import _tuned
from .._rows import Rows
from ..learning import DAY
from ._columns import rounded, step_below

_WEEK = 7 * DAY
# Whole numbers below this are round, as ages and counts are.
_SMALL_NUMBER = 1000


def people_of(table: TypedTable, id_columns: list[str]) -> Array | None:
    """Number each row's person, by the finest id column whose values come several times."""
    finest, most = None, 0
    for name in id_columns:
        codes = table.values[:, table.names.index(name)]
        counts = np.bincount(codes[codes >= 0].astype(int))
        n_values = int(np.sum(counts > 0))
        # Order numbers would make each row a person, whoever placed the orders.
        if most < n_values <= counts.sum() / _tuned.ROWS_OF_PERSON:
            finest, most = codes, n_values
    if finest is None:
        return None
    return np.where(finest >= 0, finest, np.nanmax(finest) + np.cumsum(~(finest >= 0))).astype(int)


def is_named(rows: Rows, place: int, multiplicity: float, known: TypedTable | None) -> Array:
    """Mark the categories of a column that many rows have, or that are ``known`` already."""
    table = rows.table
    column, levels = table.values[:, place], table.levels[place] or ()
    codes = column[column >= 0].astype(int)
    is_kept = np.bincount(codes, minlength=len(levels)) >= _tuned.ROWS_OF_NAME * multiplicity
    if rows.person is not None:
        n_people = _count_people(codes, rows.person[column >= 0], len(levels))
        is_kept &= n_people >= _tuned.MANY_PEOPLE
    spellings = table.spellings[place] or ()
    is_kept[is_kept] = [not looks_personal(spellings[code]) for code in np.flatnonzero(is_kept)]
    if known is not None and table.names[place] in known.names:
        named = set(known.levels[known.names.index(table.names[place])] or ())
        is_kept |= np.array([level in named for level in levels], bool)
    return is_kept


def without_lone_values(
    rows: Rows, multiplicity: float = 1.0, known: TypedTable | None = None
) -> Rows:
    """Take out the categories, n-grams and repeated numbers of a few rows or people.

    Names and n-grams that are ``known`` stay.
    """
    table, values, y = rows.table, rows.table.values.copy(), rows.y
    for place, is_category in enumerate(table.is_category):
        column = values[:, place]
        if is_category:
            codes = column[column >= 0].astype(int)
            is_kept = is_named(rows, place, multiplicity, known)
            column[column >= 0] = np.where(is_kept[codes], codes, RARE)
        elif rows.person is not None:
            column[:] = _pool_numbers(column, rows.person, table.names[place] in table.dates)
    if rows.person is not None and rows.classes is None:
        y = np.column_stack([_pool_numbers(target, rows.person, is_date=False) for target in y.T])

    keys = {} if known is None else {bag.name: bag.keys for bag in known.bags}
    bags = tuple(
        _without_lone_entries(bag, rows.person, multiplicity, keys.get(bag.name, bag.keys[:0]))
        for bag in table.bags
    )
    return replace(rows, table=replace(table, values=values, bags=bags).compacted(), y=y)


def among_many_people(
    groups: Array, person: Array, strata: Array, rng: np.random.Generator
) -> Array:
    """Join each group of too few people with its neighbours, and deal their rows out at random.

    ``groups`` are numbered so that neighbours come in a row.
    """
    unions = np.unique(groups, return_inverse=True)[1]
    while True:
        stratum = np.zeros(unions.max() + 1, int)
        stratum[unions] = strata
        has_few_people = _count_people(unions, person, len(stratum)) < _tuned.MANY_PEOPLE
        may_join = (has_few_people[1:] | has_few_people[:-1]) & (stratum[1:] == stratum[:-1])
        if not may_join.any():
            break
        # Of several borders in a row only every other falls, so that unions stay small.
        turns = turns_within(np.cumsum(np.r_[True, may_join[1:] != may_join[:-1]]))
        unions = np.r_[0, np.cumsum(~may_join | (turns % 2 == 1))][unions]
    dealt = np.empty_like(groups)
    dealt[np.argsort(unions + rng.random(len(unions)))] = np.sort(groups)
    return dealt


def _count_people(codes: Array, person: Array, n_codes: int) -> Array:
    width = person.max(initial=0) + 1
    return np.bincount(np.unique(codes * width + person) // width, minlength=n_codes)


def _pool_numbers(column: Array, person: Array, is_date: bool) -> Array:
    """Move each number that many rows but few people share to the mean of some people near it."""
    rows = np.flatnonzero(~np.isnan(column))
    distinct, codes, counts = np.unique(column[rows], return_inverse=True, return_counts=True)
    is_personal = counts >= _tuned.MANY_ROWS
    is_personal &= (distinct % 1 != 0) | (np.abs(distinct) >= _SMALL_NUMBER)
    if not is_personal.any():
        return column
    n_people = _count_people(codes, person[rows], len(distinct))
    is_pooled = n_people < _tuned.MANY_PEOPLE
    # Runs of neighbouring values form pools of enough people.
    values, before = distinct[is_pooled], np.cumsum(n_people[is_pooled]) - n_people[is_pooled]
    last = max(n_people[is_pooled].sum() // _tuned.MANY_PEOPLE - 1, 0)
    pools = np.unique(np.minimum(before // _tuned.MANY_PEOPLE, last), return_inverse=True)[1]
    weight = counts[is_pooled] / np.bincount(pools, counts[is_pooled])[pools]
    means = np.bincount(pools, weight * values)[pools]
    if is_date:  # which keeps its weekday and its hour
        means = values + _WEEK * np.round((means - values) / _WEEK)
    else:
        spreads = np.sqrt(np.bincount(pools, weight * (values - means) ** 2))[pools]
        step = step_below(np.maximum(spreads, np.abs(means) / 10 * (np.bincount(pools)[pools] < 3)))
        means = rounded(means, np.maximum(step, (distinct % 1 == 0).all()))
    distinct[is_pooled] = np.where(is_personal[is_pooled], means, values)
    pooled = column.copy()
    pooled[rows] = distinct[codes]
    return pooled


def _without_lone_entries(bag: Bag, person: Array | None, multiplicity: float, known: Array) -> Bag:
    """Drop the n-grams or columns of few rows or people, unless ``known``, and round the rest."""
    is_kept = bag.counts >= _tuned.TEXTS_OF_NGRAM * multiplicity
    if person is not None:
        by_person = sparse.csr_array((np.ones(len(person)), (person, np.arange(len(person)))))
        n_people = np.bincount((by_person @ abs(bag.matrix)).indices, minlength=len(bag.keys))
        is_kept &= n_people >= _tuned.MANY_PEOPLE
    bag = bag.with_keys(bag.keys[is_kept | np.isin(bag.keys, known)])
    entries, columns = bag.matrix.data, bag.matrix.indices
    if (entries == 1).all():
        return bag
    counts = np.maximum(np.bincount(columns), 1)
    means = np.bincount(columns, entries) / counts
    spreads = np.sqrt(np.bincount(columns, (entries - means[columns]) ** 2) / counts)[columns]
    size = np.minimum(np.where(spreads > 1e-6 * np.abs(entries), spreads, np.inf), np.abs(entries))
    matrix = bag.matrix.copy()
    matrix.data = rounded(entries, step_below(size / _tuned.STEPS_OF_STRETCH))
    return bag._replace(matrix=matrix)
