"""Hiding lone values: each value that few rows have gives way to one that several share."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._typing import Array
from ..reading import RARE, SHARED, Bag, TypedTable
from . import _tuned
from ._rows import Rows

_HOUR, _WEEK = 3600.0, 7 * 86_400.0
# A date is pooled with others of its hour of the week if there are enough, or else of a longer
# part of the week. So even rows that come once a day keep their weekday.
_PARTS_OF_WEEK = (_HOUR, 6 * _HOUR, 24 * _HOUR, _WEEK)


def hide_lone_values(rows: Rows) -> Rows:
    """Targets and weights add up, so their pools keep their mean, and not their median."""
    y = rows.y if rows.classes is not None else pooled_columns(rows.y, keeps_mean=True)
    weight = pooled_columns(rows.weight[:, None], keeps_mean=True)[:, 0]
    return replace(rows, table=_pooled_table(rows.table), y=y, weight=weight)


def _pooled_table(table: TypedTable) -> TypedTable:
    values, is_number = table.values.copy(), ~table.is_category & ~table.is_date
    values[:, is_number] = pooled_columns(values[:, is_number])
    for place in np.flatnonzero(table.is_date):
        values[:, place] = _pooled_dates(values[:, place])
    for column in (values[:, place] for place in np.flatnonzero(table.is_category)):
        codes = column[column >= 0].astype(int)
        column[column >= 0] = np.where(np.bincount(codes)[codes] < SHARED, RARE, codes)
    return replace(table, values=values, bags=tuple(map(_pooled_bag, table.bags))).compacted()


def _pooled_bag(bag: Bag) -> Bag:
    matrix = bag.matrix
    if (matrix.data == 1).all():
        counts = np.bincount(matrix.indices, minlength=len(bag.keys))
        return bag.with_keys(bag.keys[counts >= _tuned.SHARED_NGRAM])
    entries = np.nan_to_num(pooled(matrix.data, matrix.indices))
    matrix = sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape, copy=True)
    matrix.eliminate_zeros()
    return bag._replace(matrix=matrix)


def _pooled_dates(seconds: Array) -> Array:
    result, there = np.full(len(seconds), np.nan), ~np.isnan(seconds)
    week, offset = np.divmod(seconds[there], _WEEK)
    _, places, counts = np.unique(seconds[there], return_inverse=True, return_counts=True)
    moments = np.where(counts[places] >= SHARED, seconds[there], np.nan)
    for length in _PARTS_OF_WEEK:
        if not np.isnan(moments).any():
            break
        # One part of every week, laid end to end, is a line with a unit for each week.
        part, within = np.divmod(offset, length)
        new_week, share = np.divmod(pooled(week + within / length, part.astype(int)), 1)
        new = np.round(new_week * _WEEK + (part + share) * length, 6)
        moments = np.where(np.isnan(moments), new, moments)
    result[there] = moments
    return result


def pooled_columns(values: Array, *, keeps_mean: bool = False) -> Array:
    result = values.copy()
    for column in result.T:
        there = ~np.isnan(column)
        column[there] = pooled(column[there], np.zeros(there.sum(), int), keeps_mean=keeps_mean)
    return result


def pooled(values: Array, groups: Array, *, keeps_mean: bool = False) -> Array:
    """Pool the values of each group apart. A group of too few rows gives NaN.

    Shared values stay. Those between two of them are cut into pools of neighbours, each of which
    takes a number that no row has. If too few for a pool, they take the nearest shared value.
    """
    if not len(values):
        return values
    order = np.lexsort((values, groups))
    ascending, groups = values[order], groups[order]
    opens_group = np.r_[True, groups[1:] != groups[:-1]]
    firsts = np.flatnonzero(opens_group | np.r_[True, ascending[1:] != ascending[:-1]])
    distinct, counts = ascending[firsts], np.diff(firsts, append=len(values))
    is_shared, group = counts >= SHARED, groups[firsts]

    # A run is a stretch of lone values, or one shared value.
    opens_run = opens_group[firsts] | is_shared | np.r_[True, is_shared[:-1]]
    run = np.cumsum(opens_run) - 1
    run_size, before = np.bincount(run, counts)[run], firsts - firsts[opens_run][run]
    pool = np.minimum(before // _tuned.POOL_SIZE, np.maximum(run_size // _tuned.POOL_SIZE - 1, 0))
    opens_pool = opens_run | np.r_[True, pool[1:] != pool[:-1]]
    low = np.flatnonzero(opens_pool)
    high = np.r_[low[1:], len(distinct)] - 1

    new, is_mixed = distinct[low], (high > low) & (run_size[low] >= SHARED)
    first, last = low[is_mixed], high[is_mixed]
    if keeps_mean:
        shares = counts / np.add.reduceat(counts, low)[np.cumsum(opens_pool) - 1]
        centre = np.add.reduceat(distinct * shares, low)[is_mixed]
        reach = np.minimum(centre - distinct[first], distinct[last] - centre) / 2
    else:
        below, above = distinct[(first + last - 1) // 2], distinct[(first + last - 1) // 2 + 1]
        centre, reach = below / 2 + above / 2, above - below
    new[is_mixed] = _round_numbers(centre, reach, distinct, first, last)
    new = new[np.cumsum(opens_pool) - 1]

    stray = np.flatnonzero(run_size < SHARED)
    new[stray] = _nearest_shared(distinct, group, is_shared, stray)
    result = np.empty(len(values))
    result[order] = np.repeat(new, counts)
    return result


def _round_numbers(
    centre: Array, reach: Array, distinct: Array, first: Array, last: Array
) -> Array:
    """Return for each pool a number of few digits near its centre, inside it, and on no row."""
    members = first[:, None] + np.arange((last - first).max(initial=0) + 1)
    members = distinct[np.minimum(members, last[:, None])]
    # If no float lies between its values, the next one is as good.
    result, open_pools = np.nextafter(distinct[last], np.inf), np.arange(len(centre))
    exponent = np.floor(np.log10(np.maximum(reach, 1e-290)))
    for _ in range(4):
        own, step = members[open_pools], 10.0 ** exponent[open_pools]
        steps = centre[open_pools] / step
        nearest = np.round(steps)
        multiples = np.column_stack([nearest, nearest + np.where(steps < nearest, -1, 1)])
        # Dividing by a power of ten gives the float that the decimal stands for.
        scale = 10.0 ** np.abs(exponent[open_pools, None])
        with np.errstate(over="ignore"):
            tried = np.where(step[:, None] < 1, multiples / scale, multiples * scale)
        is_free = np.abs(tried[:, :, None] - own[:, None]).min(axis=2) > step[:, None] / 20
        is_free &= (own[:, :1] < tried) & (tried < own[:, -1:])
        is_found = is_free.any(axis=1)
        result[open_pools[is_found]] = tried[is_found, is_free[is_found].argmax(axis=1)]
        open_pools, exponent = open_pools[~is_found], exponent - 1
    return result + 0.0


def _nearest_shared(distinct: Array, group: Array, is_shared: Array, stray: Array) -> Array:
    shared = np.flatnonzero(is_shared)
    if not len(shared):
        return np.full(len(stray), np.nan)
    after = np.searchsorted(shared, stray)
    sides = shared[np.clip([after - 1, after], 0, len(shared) - 1)]
    gaps = np.where(group[sides] == group[stray], np.abs(distinct[sides] - distinct[stray]), np.inf)
    nearest = np.take_along_axis(sides, gaps.argmin(axis=0)[None], axis=0)[0]
    return np.where(np.isfinite(gaps.min(axis=0)), distinct[nearest], np.nan)
