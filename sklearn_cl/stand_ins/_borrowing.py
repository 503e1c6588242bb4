"""Stand-ins for rows that are too few to mix among themselves, and so borrow cells from others."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from .._core.hashing import mixed
from .._typing import Array
from ..reading import TypedTable, stacked
from . import _tuned
from ._grouping import coordinates
from ._rows import Batch, Rows, cell_hashes, content_order

# N-grams are borrowed in this many lots, by their hash.
_LOTS = 32


def for_small_classes(
    rows: Rows,
    is_small: Array,
    points: Array,
    group_size: int,
    n_rounds: int,
    rare_rows: Array,
    rng: np.random.Generator,
) -> Rows:
    """The smaller a class, the more cells come from the nearest rows of other classes.

    A class of one row gives the same half of its cells to all its stand-ins, so that together they
    show no more of it than one does.
    """
    small, width = np.flatnonzero(is_small), rows.table.values.shape[1]
    nearest = _nearest(points, points[small], min(2 * group_size, len(rows)))
    subjects, own, lenders = [], [], []
    for label in np.unique(rows.y[small]):
        is_member = rows.y[small] == label
        members = small[is_member]
        share = min((group_size + len(members) - 2) / (2 * group_size - 2) / len(members), 0.5)
        slots = [_own_slots(n, len(members), share, rng) for n in (width, _LOTS)]
        for member, near in zip(members, nearest[is_member], strict=True):
            for _ in range(n_rounds):
                donors = np.r_[rng.permutation(members), -1]
                subjects.append(member)
                own.append(donors[np.concatenate(slots)])
                lenders.append(np.resize(near[rows.y[near] != label][: group_size - 1], group_size))
    table = _filled(rows.table, np.array(own), np.array(lenders), rare_rows, rng)
    return replace(rows.take(np.array(subjects)), table=table)


def _own_slots(count: int, n_members: int, share: float, rng: np.random.Generator) -> Array:
    """Return for each slot which member fills it, or -1 if it is borrowed."""
    each = max(min(int(np.ceil(share * count)), count // 2), 1)
    turn = rng.permutation(count)
    return np.where(turn < each * n_members, turn % n_members, -1)


def _filled(
    table: TypedTable, own: Array, lenders: Array, forbidden: Array, rng: np.random.Generator
) -> TypedTable:
    """Fill each -1 of ``own`` from that row's lenders, in turns, until no row is ``forbidden``."""
    donors, again = own.copy(), np.arange(len(own))
    for _ in range(_tuned.REDRAWS):
        is_open = own[again] < 0
        turns = np.argsort(np.argsort(rng.random(is_open.shape) + ~is_open, axis=1), axis=1)
        shuffled = rng.permuted(lenders[again], axis=1)
        lent = np.take_along_axis(shuffled, turns % lenders.shape[1], axis=1)
        donors[again] = np.where(is_open, lent, own[again])
        again = again[np.isin(cell_hashes(assembled(table, donors[again])), forbidden)]
        if not len(again):
            break
    return assembled(table, donors)


def n_slots(table: TypedTable) -> int:
    """A stand-in takes each column, and each lot of n-grams, from one row."""
    return len(table.names) + _LOTS


def assembled(table: TypedTable, donors: Array) -> TypedTable:
    """``donors`` has a row of the table for each column, and then for each lot of n-grams."""
    width, bags = table.values.shape[1], []
    for bag in table.bags:
        lots = mixed(bag.keys) % np.uint64(_LOTS)
        shares = (bag.matrix[donors[:, width + lot]] * (lots == lot) for lot in range(_LOTS))
        matrix = sparse.csr_array(sum(shares))
        matrix.eliminate_zeros()
        bags.append(bag._replace(matrix=matrix))
    values = np.take_along_axis(table.values, donors[:, :width], axis=0)
    return replace(table, values=values, bags=tuple(bags))


def _nearest(points: Array, queries: Array, count: int) -> Array:
    if not points.shape[1]:
        return np.tile(np.arange(count), (len(queries), 1))
    search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(points)
    return search.kneighbors(queries, return_distance=False)


def for_remainder(rows: Rows, lenders: Rows, group_size: int, seed: int) -> Batch:
    """Make stand-ins for fewer rows than a group, out of values that other stand-ins hold.

    Half of each row's cells become the nearest such value, and the rest are borrowed.
    """
    order, digest = content_order(rows)
    rows, rng = rows.take(order), np.random.default_rng([seed, digest])
    width = len(rows.table.names)
    own = [np.r_[_own_slots(width, 1, 0.5, rng), _own_slots(_LOTS, 1, 0.5, rng)] for _ in order]
    each = np.repeat(np.arange(len(rows)), _tuned.STAND_INS_PER_ROW)
    # A weight that no other row shares is rounded to a power of two.
    weight = 2 ** np.round(np.log2(rows.weight[each])) / _tuned.STAND_INS_PER_ROW
    copies = replace(rows.take(each), weight=weight)
    return _borrowed(copies, np.array(own)[each] == 0, lenders, group_size, len(rows), rng)


def drawn_again(batch: Batch, lenders: Rows, group_size: int, seed: int) -> Batch:
    """Take a remainder's values anew, since some of the stand-ins that lent them have gone."""
    if batch.own_cells is None or not len(batch):
        return batch
    rng = np.random.default_rng(seed)
    return _borrowed(batch.rows(), batch.own_cells, lenders, group_size, batch.n_rows, rng)


def _borrowed(
    rows: Rows,
    is_own: Array,
    lenders: Rows,
    group_size: int,
    n_rows: int,
    rng: np.random.Generator,
) -> Batch:
    known = lenders.table
    table, y = rows.table.aligned(known), rows.y
    columns = zip(table.values.T, known.values.T, known.is_category, strict=True)
    values = [own if is_category else _snapped(own, theirs) for own, theirs, is_category in columns]
    table = replace(table, values=np.reshape(values, table.values.shape[::-1]).T)
    for bag, theirs in zip(table.bags, known.bags, strict=True):
        if theirs.matrix.nnz:
            bag.matrix.data = _snapped(bag.matrix.data, theirs.matrix.data)
    if rows.classes is None:
        y = np.column_stack([_snapped(*pair) for pair in zip(y.T, lenders.y.T, strict=True)])

    # Only the columns that these rows had are kept. What no stand-in has becomes a gap.
    both = stacked([known, table]).aligned(_header(rows.table, known))
    points, first = coordinates(both, None)[0], len(known)
    nearest = _nearest(
        points[:first], points[first:], min(_tuned.STAND_INS_PER_ROW * group_size, first)
    )
    own = np.where(is_own, first + np.arange(len(rows))[:, None], -1)
    table = _filled(both, own, nearest, cell_hashes(both)[first:], rng)
    return Batch.of(replace(rows, table=table, y=y), n_rows=n_rows, own_cells=is_own)


def _header(table: TypedTable, known: TypedTable) -> TypedTable:
    """Return the columns of ``table``, with the categories and n-grams of ``known``."""
    places = {name: place for place, name in enumerate(known.names)}
    levels, spellings = (
        tuple(
            None if own is None else theirs[places[name]] if name in places else ()
            for name, own in zip(table.names, table.levels, strict=True)
        )
        for theirs in (known.levels, known.spellings)
    )
    keys = {bag.name: bag.keys for bag in known.bags}
    return replace(
        table,
        levels=levels,
        spellings=spellings,
        bags=tuple(bag._replace(keys=keys.get(bag.name, bag.keys[:0])) for bag in table.bags),
    )


def _snapped(values: Array, known: Array) -> Array:
    known = np.unique(known[~np.isnan(known)])
    if not len(known):
        return np.full(len(values), np.nan)
    nearest = known[np.searchsorted(known[:-1] / 2 + known[1:] / 2, values)]
    return np.where(np.isnan(values), np.nan, nearest)
