"""What is rare and decisive: a small class, a far target, or a rare cell that moves the target.

Groups and a teacher would smooth these away, and to keep their rows would give those away. So a
*fact* keeps its share of the rows, its target and its telling cells, all rounded. The other cells
of its stand-ins are drawn as anyone's.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from ..._typing import Array
from ...reading import TypedTable, ordinary_range
from .. import _tuned
from .._rows import Rows
from ._columns import Domain, Layout, step_below
from ._groups import Plan
from ._texts import N_LOTS, in_lots


class Fact(NamedTuple):
    rows: Array
    part: int | None = None
    """The one part that tells, if the rows were found by that and not by their target."""


def rare_facts(rows: Rows, layout: Layout, plan: Plan) -> list[Fact]:
    """Return facts that have no row in common."""
    facts, is_taken = [], np.zeros(len(rows), bool)

    def take(found: Array, part: int | None = None) -> None:
        if len(found := found[~is_taken[found]]):
            is_taken[found] = True
            facts.append(Fact(found, part))

    if rows.has_one_class_per_row:
        _, classes, counts = np.unique(rows.y, return_inverse=True, return_counts=True)
        by_class = np.split(np.argsort(classes, kind="stable"), np.cumsum(counts)[:-1])
        for own in by_class:
            if len(own) < min(plan.group_size, _tuned.GROUP_SIZE * plan.copies):
                take(own)
    elif rows.classes is not None:
        for has_label in rows.y.T[np.argsort(rows.y.sum(axis=0), kind="stable")]:
            if has_label.sum() < _tuned.ROWS_FOR_MEAN * plan.copies:
                take(np.flatnonzero(has_label))

    parts = layout.parts(rows.table)
    candidates = [
        (found, part)
        for part, is_category in enumerate(layout.is_category)
        for found in _rare_cells(parts[:, part], is_category, plan.many)
    ]
    effects = _effects([found for found, _ in candidates], rows) / plan.copies**0.5
    for turn in np.argsort(-effects, kind="stable")[: np.sum(effects > _tuned.DECISIVE)]:
        take(*candidates[turn])

    for y in rows.y.T if rows.classes is None else ():
        (low, high), ascending = ordinary_range(y), np.sort(y)
        outer = min(int(plan.many) - 1, len(y) // 10)
        if ascending[outer] == ascending[-1 - outer]:  # nearly all are the same
            low = high = ascending[outer]
        for is_wild in y < low, y > high:
            if is_wild.sum() < plan.many:
                take(np.flatnonzero(is_wild))
    return facts


def _rare_cells(column: Array, is_category: bool, many: float) -> Iterator[Array]:
    """Yield the rows of each rare category, of rare gaps, and of each tail that lies apart."""
    most = int(min(many - 1, len(column) // 10))
    if not most:
        return
    if 0 < (is_gap := np.isnan(column)).sum() <= most:
        yield np.flatnonzero(is_gap)
    present = np.flatnonzero(~is_gap)
    if is_category:
        _, codes, counts = np.unique(column[present], return_inverse=True, return_counts=True)
        rare = np.flatnonzero(counts[codes] <= most)
        rare = rare[np.argsort(codes[rare], kind="stable")]
        yield from np.split(present[rare], np.flatnonzero(np.diff(codes[rare])) + 1)
    elif len(present) <= 2 * most + 1:
        yield from [present] * (len(present) <= most)
    else:
        values = column[present]
        ends = np.partition(values, [most, -1 - most])
        inner = ends[-1 - most] - ends[most]
        for sign, tail in (1, ends[-1 - most :]), (-1, ends[: most + 1]):
            tail = np.sort(sign * tail)
            if (is_apart := np.diff(tail) > _tuned.APART * inner).any():
                yield present[sign * values > tail[np.argmax(is_apart)]]


def _effects(sets: list[Array], rows: Rows) -> Array:
    """Return by how many standard errors each set's targets differ from the others', at most."""
    n_rows, effects = len(rows), np.zeros(len(sets))
    if rows.has_one_class_per_row:
        _, classes, counts = np.unique(rows.y, return_inverse=True, return_counts=True)
    else:
        y = rows.y - np.median(1.0 * rows.y, axis=0)
        y /= np.abs(y).max(axis=0) + 1e-300
        sums, squares = y.sum(axis=0), np.sum(y**2, axis=0)
    for turn, own in enumerate(sets):
        if not 0 < len(own) < n_rows:
            continue
        if rows.has_one_class_per_row:
            labels, inside = np.unique(classes[own], return_counts=True)
            mean = (counts[labels] - inside + 0.5) / (n_rows - len(own) + 1)
            variance = mean * (1 - mean)
        else:
            inside = y[own].sum(axis=0)
            mean = (sums - inside) / (n_rows - len(own))
            variance = (squares - np.sum(y[own] ** 2, axis=0)) / (n_rows - len(own)) - mean**2
        errors = np.sqrt(len(own) * np.maximum(variance, 1e-12))
        effects[turn] = np.max(np.abs(inside - len(own) * mean) / errors)
    return effects


def cells_of_facts(
    facts: list[Fact],
    table: TypedTable,
    anyone: TypedTable,
    layout: Layout,
    counts: Array,
    plan: Plan,
    rng: np.random.Generator,
) -> TypedTable:
    """Return ``counts`` stand-ins for each fact of the real ``table``, made of those of ``anyone``.

    A class of several rows keeps its mean in every column, and borrows its spreads.
    """
    real, usual, is_category = layout.parts(table), layout.parts(anyone), layout.is_category
    lenders = np.resize(rng.permutation(len(anyone)), counts.sum())
    made, ends = usual[lenders], np.cumsum(counts)
    owners = np.repeat(np.arange(len(facts)), counts)
    sizes = np.array([len(fact.rows) for fact in facts])
    members, starts = np.concatenate([fact.rows for fact in facts]), np.cumsum(sizes) - sizes
    has_mean = np.array([fact.part is None for fact in facts])
    has_mean &= sizes >= _tuned.ROWS_FOR_MEAN * plan.copies

    def some_member(shape: tuple[int, ...] = ()) -> Array:
        turns = rng.integers(sizes[owners], size=(*shape, len(owners)))
        return members[starts[owners] + turns].T

    means, spreads = _moments(real[members], starts)
    centre, scale = (each[0] for each in _moments(usual, np.zeros(1, int)))
    is_kept = has_mean[:, None] | _telling(facts, real, means, centre, scale, is_category)
    for place in np.flatnonzero(is_kept.any(axis=0)):
        rows, own = np.flatnonzero(is_kept[owners, place]), real[some_member(), place]
        if is_category[place]:
            made[rows, place] = own[rows]
            continue
        offsets = np.nan_to_num(made[:, place] - centre[place])
        offsets -= (np.add.reduceat(offsets, ends - counts) / counts)[owners]
        # It is no wider than the task, nor much wider than its own rows show.
        width = (
            np.fmin(_tuned.WIDENING * spreads[:, place] / (scale[place] or np.inf), 1) * has_mean
        )
        values = means[owners, place] + width[owners] * offsets
        size = np.fmax(np.abs(means[:, place] - centre[place]) / 4, scale[place])
        size = np.where(size > 0, size, np.abs(np.nan_to_num(means[:, place])))
        step = np.minimum(step_below(size / _tuned.STEPS_OF_STRETCH), layout.coarsest[place])
        domain = Domain.of(real[~np.isnan(real[:, place]), place], plan.many)
        tidy = domain.tidied(np.nan_to_num(values[rows]), step[owners[rows]], rng)
        made[rows, place] = np.where(np.isnan(own[rows]), np.nan, tidy)

    bags = []
    for own_bag, their_bag in zip(table.bags, anyone.bags, strict=True):
        # A text or two give the same half of their n-grams to all their stand-ins.
        is_own = has_mean[:, None] | (rng.random((len(facts), N_LOTS)) < 0.5)
        is_own &= np.array([fact.part is None for fact in facts])[:, None]
        both = own_bag._replace(matrix=sparse.vstack([own_bag.matrix, their_bag.matrix], "csr"))
        donors = np.where(is_own[owners], some_member((N_LOTS,)), len(table) + lenders[:, None])
        bags.append(in_lots(both, donors))
    return replace(table, values=layout.cells(made), bags=tuple(bags))


def _moments(values: Array, starts: Array) -> tuple[Array, Array]:
    """Return the means and spreads of the runs of rows that begin at ``starts``, without gaps."""
    counts = np.add.reduceat(~np.isnan(values), starts, dtype=int)
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(np.nan_to_num(values), starts) / counts
    offsets = np.nan_to_num(values - means.repeat(np.diff(starts, append=len(values)), axis=0))
    return means, np.sqrt(np.add.reduceat(offsets**2, starts) / np.maximum(counts - 1, 1))


def _telling(
    facts: list[Fact], real: Array, means: Array, centre: Array, scale: Array, is_category: Array
) -> Array:
    """Mark for each fact the one or two parts in which it differs most from anyone, if it does."""
    sizes = np.array([len(fact.rows) for fact in facts])
    members, starts = np.concatenate([fact.rows for fact in facts]), np.cumsum(sizes) - sizes
    with np.errstate(divide="ignore", invalid="ignore"):
        surprise = np.nan_to_num(np.abs(means - centre) / scale * sizes[:, None] ** 0.5, posinf=1e6)
    for place, column in enumerate(real.T):
        # A category, or a gap, surprises by how seldom so many rows would all have it.
        kinds = np.nan_to_num(column, nan=-2) if is_category[place] else np.isnan(column)
        if is_category[place] or kinds.any():
            _, codes, counts = np.unique(kinds, return_inverse=True, return_counts=True)
            low, high = (each.reduceat(codes[members], starts) for each in (np.minimum, np.maximum))
            chances = np.where(low == high, (counts[low] / len(codes)) ** sizes, 1)
            of_number = 0 if is_category[place] else surprise[:, place]
            surprise[:, place] = np.maximum(of_number, -ndtri(np.maximum(chances, 1e-300) / 2))
    is_telling = np.argsort(np.argsort(-surprise, axis=1), axis=1) < _tuned.TELLING_CELLS
    is_telling &= surprise > _tuned.TELLING
    for turn, fact in enumerate(facts):
        if fact.part is not None:
            is_telling[turn] = np.arange(real.shape[1]) == fact.part
    return is_telling
