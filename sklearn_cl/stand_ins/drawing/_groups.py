"""Drawing X from groups of neighbours.

A group gives its mean, its spreads, and a few leading directions of the columns that matter most.
How all other columns vary with those is learned from many groups together. Directions of a group's
own over all columns would be no more accurate, and would give away twice as many rows.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ..._typing import Array
from ...reading import Bag
from .. import _tuned
from .._rows import Rows
from ._columns import Domain, Layout, smooth_values
from ._neighbours import coordinates, cut_into_groups, normal_scores
from ._people import among_many_people
from ._texts import shuffled_entries


class Plan(NamedTuple):
    """How coarsely rows are summed up."""

    group_size: int
    n_rounds: int
    """How often the rows are grouped. Each round gives a stand-in for each row."""
    copies: float = 1.0
    """How many of the rows count as one, since they are stand-ins of an earlier release."""

    @property
    def many(self) -> float:
        return _tuned.MANY_ROWS * self.copies


class Groups(NamedTuple):
    """Of rows that are listed group after group, with neighbouring groups in a row."""

    starts: Array
    sizes: Array
    member: Array
    """Each row's group."""

    @classmethod
    def of(cls, ascending: Array) -> Self:
        _, starts, member, sizes = np.unique(ascending, True, True, True)
        return cls(starts, sizes, member)

    def sums(self, values: Array) -> Array:
        ones, bounds = np.ones(len(values), values.dtype), np.r_[self.starts, len(values)]
        return sparse.csr_array((ones, np.arange(len(values)), bounds)) @ values

    def shuffle(self, rng: np.random.Generator) -> Array:
        return np.argsort(self.member + rng.random(len(self.member)))


def drawn_inputs(
    rows: Rows,
    layout: Layout,
    strata: Array,
    importance: Array,
    fitted: Array,
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[Rows, Array]:
    """Return stand-ins whose y is that of some row of their group, and each one's group.

    A group lies within one of the ``strata``. ``importance`` is that of each of the layout's parts,
    and ``fitted`` has a few columns of what the teacher makes of each row.
    """
    parts, is_category, bags = layout.parts(rows.table), layout.is_category, rows.table.bags
    numbers, categories = np.flatnonzero(~is_category), np.flatnonzero(is_category)
    scores = normal_scores(parts[:, numbers])
    points, sources = coordinates(parts, is_category, scores, importance, bags)
    # Neighbours are also alike in their expected target, their weight and their age.
    others = [normal_scores(each) for each in (fitted, np.c_[rows.weight, rows.period])]
    others[0] *= _tuned.FIT_LENGTH / max(fitted.shape[1], 1) ** 0.5
    others[1] *= _tuned.WEIGHT_LENGTH
    fixed = np.hstack(others) * (points.var(axis=0).sum() ** 0.5 or 1)
    fixed = fixed[:, fixed.any(axis=0)]

    # Whether a number is a gap is drawn like one more number.
    with_gaps = np.flatnonzero(np.isnan(scores).any(axis=0))
    # The teacher's fit leads, and is then dropped. In a wide table, it ties together the many
    # columns that each matter a little.
    fit = fitted[:, :1]
    latent = np.c_[scores, normal_scores(np.c_[np.isnan(scores[:, with_gaps]), fit])]
    rank = np.r_[importance[numbers], importance[numbers][with_gaps] / 2, [np.inf] * fit.shape[1]]
    leading = np.argsort(-rank, kind="stable")[: _tuned.LEADING_COLUMNS]

    rounds, labels = [], np.empty(0)
    for turn in range(plan.n_rounds):
        # Texts are shuffled, and several groupings of them would intersect in single rows.
        if not (turn and bags):
            jitter = np.exp(_tuned.JITTER * rng.standard_normal(sources.max(initial=0) + 1))
            places = np.hstack([points * jitter.astype(np.float32)[sources], fixed])
            labels = cut_into_groups(places, strata, plan.group_size, rng)
            if rows.person is not None:
                labels = among_many_people(labels, rows.person, strata, rng)
        order = np.argsort(labels, kind="stable")
        groups = Groups.of(labels[order])
        rounds.append(
            (
                _drawn_scores(latent[order], groups, leading, plan, rng),
                _drawn_categories(
                    parts[np.ix_(order, categories)], groups, strata[order], plan, rng
                ),
                order[groups.shuffle(rng)],
                (groups.sums(rows.weight[order]) / groups.sizes)[groups.member],
                labels[order] + (0 if bags else turn * len(rows)),
                [
                    shuffled_entries(b.matrix[order], labels[order], strata[order], rng)
                    for b in bags
                ],
            )
        )
    *arrays, matrices = zip(*rounds, strict=True)
    drawn, drawn_categories, mates, weight, group = map(np.concatenate, arrays)

    new_parts = np.full((len(drawn), len(is_category)), np.nan, order="F")
    new_parts[:, categories] = drawn_categories
    gap_scores = dict(zip(with_gaps.tolist(), drawn[:, len(numbers) :].T, strict=False))
    by_stratum = list(zip(_split(strata), _split(strata[mates]), strict=True))
    for turn, (place, coarsest) in enumerate(zip(numbers, layout.coarsest[numbers], strict=True)):
        column = parts[:, place]
        domain = Domain.of(column[~np.isnan(column)], plan.many)
        for real, made in by_stratum:
            values = column[real][~np.isnan(column[real])]
            if len(values) < len(real):
                made = made[np.argsort(gap_scores[turn][made])[: plan.n_rounds * len(values)]]
            if len(values):
                ascending = smooth_values(values, len(made), domain, plan.many, coarsest)
                new_parts[made[np.argsort(drawn[made, turn])], place] = ascending

    new_bags = tuple(
        Bag(bag.name, bag.keys, sparse.vstack(each, "csr"))
        for bag, each in zip(bags, zip(*matrices, strict=True), strict=True)
    )
    table = replace(rows.table, values=layout.cells(new_parts), bags=new_bags)
    y, period = rows.y[mates], rows.period[mates]
    return Rows(table, y, rows.classes, weight, period, rows.given), group


def _split(strata: Array) -> list[Array]:
    order = np.argsort(strata, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)


def _drawn_scores(
    scores: Array, groups: Groups, leading: Array, plan: Plan, rng: np.random.Generator
) -> Array:
    """Draw as many rows from each group's Gaussian. ``scores`` may have gaps, and is used up."""
    if not scores.shape[1]:
        return scores
    member, is_present = groups.member, ~np.isnan(scores)
    # A value beyond all others of its group would show in the spread, and point to its row.
    for sign in 1, -1:
        signed = sign * scores
        is_top = signed == np.fmax.reduceat(signed, groups.starts)[member]
        second = np.fmax.reduceat(np.where(is_top, np.nan, signed), groups.starts)
        is_lone = (groups.sums(is_top.astype(np.float32)) == 1) & ~np.isnan(second)
        is_lone &= (groups.sizes >= _tuned.MANY_ROWS)[:, None]
        scores = np.where(is_top & is_lone[member], sign * second[member], scores)
    counts = np.maximum(groups.sums(is_present.astype(np.float32)), 1)
    means = groups.sums(np.nan_to_num(scores)) / counts
    offsets = np.nan_to_num(scores - means[member])
    spreads = np.sqrt(groups.sums(offsets**2) / np.maximum(counts - 1, 1))
    offsets /= (spreads + np.float32(1e-4))[member]

    noise, own = np.empty_like(offsets), offsets[:, leading]
    padded = np.zeros((len(groups.sizes), groups.sizes.max(), len(leading)), np.float32)
    turns = np.arange(len(member)) - groups.starts[member]
    padded[member, turns] = own / np.sqrt(np.maximum(groups.sizes - 1, 1))[member, None]
    n_directions = min(_tuned.DIRECTIONS, int(plan.group_size / plan.copies) // 3)
    noise[:, leading] = _gaussian(padded, n_directions, padded.shape[1], rng)[member, turns]

    rest = np.setdiff1d(np.arange(scores.shape[1]), leading)
    n_regions = max(int(len(member) / plan.copies) // _tuned.REGION_ROWS, 1)
    regions = groups.starts[member] * n_regions // len(member)
    for rows in _split(regions) if len(rest) else ():
        X, others = own[rows], offsets[np.ix_(rows, rest)]
        # A column that is constant in some groups is to vary fully in the others.
        others /= np.sqrt(np.mean(others**2, axis=0)) + np.float32(1e-4)
        slopes = np.linalg.solve(X.T @ X + np.eye(len(leading), dtype=np.float32), X.T @ others)
        left = (others - X @ slopes) / np.float32(len(rows) ** 0.5)
        n_directions = (
            int(min(len(rows) / plan.copies, _tuned.REGION_ROWS)) // _tuned.ROWS_OF_DIRECTION
        )
        made = _gaussian(left[None], n_directions, len(rows), rng)[0]
        noise[np.ix_(rows, rest)] = noise[np.ix_(rows, leading)] @ slopes + made
    # The last term breaks ties, so that a value which no group accounts for goes to anyone.
    ties = np.float32(_tuned.TIE_NOISE) * rng.standard_normal(noise.shape, np.float32)
    return means[member] + spreads[member] * noise + ties


def _gaussian(roots: Array, n_directions: int, count: int, rng: np.random.Generator) -> Array:
    """Draw ``count`` rows for each matrix R of ``roots``, with about the covariance RᵀR.

    They have its leading directions, and what is left of each column's variance as noise.
    """
    n_matrices, n_rows, width = roots.shape
    n_directions, transposed = min(n_directions, n_rows, width), roots.swapaxes(1, 2)
    values, vectors = np.linalg.eigh(transposed @ roots if width <= n_rows else roots @ transposed)
    kept = slice(values.shape[1] - n_directions, None)
    directions = vectors[:, :, kept].swapaxes(1, 2)
    if width <= n_rows:
        directions = directions * np.sqrt(np.maximum(values[:, kept, None], 0))
    else:
        directions = directions @ roots
    left = np.maximum(np.sum(roots**2, axis=1) - np.sum(directions**2, axis=1), 0)
    along = rng.standard_normal((n_matrices, count, n_directions), np.float32)
    across = rng.standard_normal((n_matrices, count, width), np.float32)
    return along @ directions + np.sqrt(left)[:, None] * across


def _drawn_categories(
    codes: Array, groups: Groups, strata: Array, plan: Plan, rng: np.random.Generator
) -> Array:
    """Draw each column by its shares in the group. A value of one row counts as anyone's."""
    member, drawn = groups.member, np.empty_like(codes)
    for place, column in enumerate(codes.T):
        keys = member * 2**32 + np.nan_to_num(column + 2).astype(np.int64)
        _, kinds, counts = np.unique(keys, return_inverse=True, return_counts=True)
        lone, column = np.flatnonzero(counts[kinds] <= plan.copies), column.copy()
        column[lone] = column[lone[np.argsort(strata[lone] + rng.random(len(lone)))]]
        drawn[:, place] = column[groups.starts[member] + rng.integers(groups.sizes[member])]
    return drawn
