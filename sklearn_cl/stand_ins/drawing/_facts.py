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
from ._columns import Domain, rounded, rounded_expected, step_below, to_digits
from ._groups import N_LOTS, Groups, Plan, draw_anyone, mix_texts, rows_by_code
from ._targets import round_evenly
from ._teacher import Teacher

_BY_TARGET = -1


class Facts(NamedTuple):
    """Which of a task's real rows make up each fact."""

    rows: Array
    """Those of one fact after another. No two facts have a row in common."""
    sizes: Array
    """For each fact, as are the next two."""
    found_by: Array
    """The part in which its rows have a rare cell, or ``_BY_TARGET``."""
    keeps_mean: Array
    """A class of several rows keeps its mean in every column, and borrows its spreads."""


def split_off_facts(rows: Rows, plan: Plan) -> tuple[Facts, Rows]:
    """Return the facts among the rows, and the ordinary rows that are left."""
    # Classes that fill no group, and labels of a row or two.
    found = list[tuple[Array, int]]()
    if rows.has_one_class_per_row:
        least = min(plan.group_size, _tuned.GROUP_SIZE * plan.multiplicity)
        found += [(own, _BY_TARGET) for own in rows_by_code(rows.y) if len(own) < least]
    elif rows.classes is not None:
        for has_label in rows.y.T[np.argsort(rows.y.sum(axis=0), kind="stable")]:
            if has_label.sum() < _tuned.ROWS_FOR_MEAN * plan.multiplicity:
                found.append((np.flatnonzero(has_label), _BY_TARGET))

    # Rare cells whose rows differ clearly in y, the clearest first.
    parts = plan.layout.parts(rows.table)
    rare = [
        (own, part)
        for part, is_category in enumerate(plan.layout.is_category)
        for own in _rare_cells(parts[:, part], is_category, plan.min_shared)
    ]
    effects = _effects([own for own, _ in rare], rows) / plan.multiplicity**0.5
    decisive = np.argsort(-effects, kind="stable")[: np.sum(effects > _tuned.DECISIVE_Z)]
    found += [rare[each] for each in decisive]

    # A few targets far from all others.
    for y in rows.y.T if rows.classes is None else ():
        (low, high), ascending = ordinary_range(y), np.sort(y)
        outer = min(int(plan.min_shared) - 1, len(y) // 10)
        if ascending[outer] == ascending[-1 - outer]:  # nearly all are the same
            low = high = ascending[outer]
        for is_wild in y < low, y > high:
            if is_wild.sum() < plan.min_shared:
                found.append((np.flatnonzero(is_wild), _BY_TARGET))

    # A row belongs to the first fact that has it.
    owner = np.full(len(rows), -1)
    for number, (own, _) in reversed(list(enumerate(found))):
        owner[own] = number
    taken = np.flatnonzero(owner >= 0)
    numbers, sizes = np.unique(owner[taken], return_counts=True)
    found_by = np.array([found[number][1] for number in numbers], int)
    keeps_mean = (found_by == _BY_TARGET) & (sizes >= _tuned.ROWS_FOR_MEAN * plan.multiplicity)
    facts = Facts(taken[np.argsort(owner[taken], kind="stable")], sizes, found_by, keeps_mean)
    return facts, rows.take(np.flatnonzero(owner < 0)) if len(taken) else rows


def _rare_cells(column: Array, is_category: bool, min_shared: float) -> Iterator[Array]:
    """Yield the rows of each rare category, of rare gaps, and of each tail that lies apart."""
    most = int(min(min_shared - 1, len(column) // 10))
    if not most:
        return
    if 0 < (is_gap := np.isnan(column)).sum() <= most:
        yield np.flatnonzero(is_gap)
    present = np.flatnonzero(~is_gap)
    if is_category:
        _, codes, counts = np.unique(column[present], return_inverse=True, return_counts=True)
        rare = np.flatnonzero(counts[codes] <= most)
        yield from (present[rare[own]] for own in rows_by_code(codes[rare]))
    elif len(present) <= 2 * most + 1:
        if len(present) <= most:  # in a column of gaps, it is the values that are rare
            yield present
    else:
        values = column[present]
        ends = np.partition(values, [most, -1 - most])
        inner = ends[-1 - most] - ends[most]
        for sign, tail in (1, ends[-1 - most :]), (-1, ends[: most + 1]):
            tail = np.sort(sign * tail)
            if (is_apart := np.diff(tail) > _tuned.GAP_BEFORE_TAIL * inner).any():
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


def draw_facts(
    facts: Facts,
    rows: Rows,
    drawn: Rows,
    teacher: Teacher | None,
    plan: Plan,
    rng: np.random.Generator,
) -> Rows:
    """Return ``plan.n_rounds`` stand-ins for each row of the facts, one fact after another.

    ``rows`` are all the real ones, and ``drawn`` the stand-ins of the ordinary ones.
    """
    # Those show what anyone looks like, unless most rows are facts.
    anyone = drawn if 2 * len(facts.rows) <= len(rows) else draw_anyone(rows, plan, rng)
    table = _draw_cells(facts, rows.table, anyone.table, plan, rng)
    by_fact = np.split(facts.rows, np.cumsum(facts.sizes)[:-1])
    real = rows.take(np.concatenate([np.tile(own, plan.n_rounds) for own in by_fact]))
    is_weight_shared = len(rows) >= plan.min_shared and not np.ptp(rows.weight)
    if rows.classes is not None:
        weight = real.weight if is_weight_shared else to_digits(real.weight, 2)
        return replace(real, table=table, weight=weight / plan.n_rounds, expected=None)

    # In a regression, a fact's stand-ins all get its mean weight and its mean target, rounded.
    starts, _, fact = Groups.of(facts.sizes * plan.n_rounds)

    def mean_of_fact(values: Array, weight: Array) -> Array:
        sums = np.add.reduceat(weight[:, None] * values, starts)
        return (sums / np.add.reduceat(weight, starts)[:, None])[fact]

    weight = mean_of_fact(real.weight[:, None], np.ones(len(real)))[:, 0]
    weight = real.weight if is_weight_shared else to_digits(weight, 2)
    centre, effect = np.median(rows.y, axis=0), mean_of_fact(real.y, real.weight)
    size = np.fmin(np.abs(effect), np.abs(effect - centre) + np.abs(rows.y - centre).mean(axis=0))
    expected = rounded(effect, step_below(size / _tuned.STEPS_OF_MEAN))
    stand_ins = replace(real, table=table, weight=weight / plan.n_rounds)
    if teacher is not None:  # their other cells are anyone's, and so is what those add to y
        as_anyone = teacher.predict(plan.layout.teacher_inputs(stand_ins))
        as_real = mean_of_fact(teacher.predict(plan.layout.teacher_inputs(real)), real.weight)
        expected = expected + as_anyone - as_real
        # In a small task, that could move the sum of y. The facts then go back towards their means.
        moves = mean_of_fact(as_anyone - as_real, weight)
        moved = np.abs(stand_ins.weight @ moves)
        allowed = _tuned.SLACK_OF_TOTAL * (rows.weight @ np.abs(rows.y))
        expected -= moves * np.maximum(moved - allowed, 0) / np.maximum(moved, 1e-300)
    y = np.empty(expected.shape)
    for target, column in enumerate(expected.T):
        domain = Domain.of(rows.y[:, target], plan.min_shared)
        column[:] = rounded_expected(np.clip(column, domain.low, domain.high))
        y[:, target] = round_evenly(column, weight, domain, rng)
    return replace(stand_ins, y=y, expected=expected)


def _draw_cells(
    facts: Facts, table: TypedTable, anyone: TypedTable, plan: Plan, rng: np.random.Generator
) -> TypedTable:
    """Return stand-ins of ``anyone``, with the cells that each fact of the real ``table`` keeps."""
    layout, is_category = plan.layout, plan.layout.is_category
    real, usual = layout.parts(table), layout.parts(anyone)
    of_rows, (starts, counts, fact) = Groups.of(facts.sizes), Groups.of(facts.sizes * plan.n_rounds)
    lenders = np.resize(rng.permutation(len(anyone)), len(fact))
    made = usual[lenders]

    def random_real_rows(*shape: int) -> Array:
        """Pick rows of each stand-in's fact."""
        turns = rng.integers(facts.sizes[fact], size=(*shape, len(fact)))
        return facts.rows[of_rows.starts[fact] + turns].T

    means, spreads = _moments(real[facts.rows], of_rows.starts)
    centre, scale = (each[0] for each in _moments(usual, np.zeros(1, int)))
    with np.errstate(divide="ignore", invalid="ignore"):
        z_scores = np.abs(means - centre) / scale * facts.sizes[:, None] ** 0.5
    is_kept = facts.keeps_mean[:, None] | _telling_parts(facts, real, z_scores, is_category)
    for place in np.flatnonzero(is_kept.any(axis=0)):
        rows, own = np.flatnonzero(is_kept[fact, place]), real[random_real_rows(), place]
        if is_category[place]:
            made[rows, place] = own[rows]
            continue
        # A number lies around the fact's mean, no wider than the task nor much wider than its rows.
        offsets = np.nan_to_num(made[:, place] - centre[place])
        offsets -= (np.add.reduceat(offsets, starts) / counts)[fact]
        width = np.fmin(_tuned.WIDENING * spreads[:, place] / (scale[place] or np.inf), 1)
        values = np.nan_to_num(means[fact, place] + (width * facts.keeps_mean)[fact] * offsets)
        size = np.fmax(np.abs(means[:, place] - centre[place]) / 4, scale[place])
        size = np.where(size > 0, size, np.abs(np.nan_to_num(means[:, place])))
        step = np.minimum(step_below(size / _tuned.STEPS_OF_STRETCH), layout.coarsest[place])
        domain = Domain.of(real[:, place], plan.min_shared)
        values = domain.round_at_random(values[rows], step[fact[rows]], rng)
        made[rows, place] = np.where(np.isnan(own[rows]), np.nan, values)

    bags = []
    for own_bag, their_bag in zip(table.bags, anyone.bags, strict=True):
        # A text or two give the same half of their n-grams to all their stand-ins.
        is_own = facts.keeps_mean[:, None] | (rng.random((len(counts), N_LOTS)) < 0.5)
        is_own &= facts.found_by[:, None] == _BY_TARGET
        both = own_bag._replace(matrix=sparse.vstack([own_bag.matrix, their_bag.matrix], "csr"))
        donors = np.where(is_own[fact], random_real_rows(N_LOTS), len(table) + lenders[:, None])
        bags.append(mix_texts(both, donors))
    return replace(table, values=layout.cells(made), bags=tuple(bags))


def _moments(values: Array, starts: Array) -> tuple[Array, Array]:
    """Return the means and spreads of the runs of rows that begin at ``starts``, without gaps."""
    counts = np.add.reduceat(~np.isnan(values), starts, dtype=int)
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(np.nan_to_num(values), starts) / counts
    offsets = np.nan_to_num(values - means.repeat(np.diff(starts, append=len(values)), axis=0))
    return means, np.sqrt(np.add.reduceat(offsets**2, starts) / np.maximum(counts - 1, 1))


def _telling_parts(facts: Facts, real: Array, z_scores: Array, is_category: Array) -> Array:
    """Mark for each fact the one or two parts in which it differs most from anyone, if it does.

    The result is (facts, parts), as are the ``z_scores`` of the facts' means.
    """
    surprise, starts = np.nan_to_num(z_scores, posinf=1e6), np.cumsum(facts.sizes) - facts.sizes
    for place, column in enumerate(real.T):
        # A category, or a gap, surprises by how seldom so many rows would all have it.
        kinds = np.nan_to_num(column, nan=-2) if is_category[place] else np.isnan(column)
        if is_category[place] or kinds.any():
            _, codes, counts = np.unique(kinds, return_inverse=True, return_counts=True)
            low = np.minimum.reduceat(codes[facts.rows], starts)
            all_have_it = low == np.maximum.reduceat(codes[facts.rows], starts)
            chances = np.where(all_have_it, (counts[low] / len(codes)) ** facts.sizes, 1)
            of_number = 0 if is_category[place] else surprise[:, place]
            surprise[:, place] = np.maximum(of_number, -ndtri(np.maximum(chances, 1e-300) / 2))
    is_telling = np.argsort(np.argsort(-surprise, axis=1), axis=1) < _tuned.TELLING_CELLS
    is_telling &= surprise > _tuned.TELLING_Z
    # A fact that was found by a rare cell keeps just that one.
    found_by = facts.found_by[:, None]
    return np.where(found_by == _BY_TARGET, is_telling, found_by == np.arange(real.shape[1]))
