"""Drawing X: the rows are cut into groups of neighbours, and each group gives as many stand-ins.

A group gives its mean, its spreads, and a few leading directions of the columns that matter most.
How all other columns vary with those is learned from many groups together. Directions of a group's
own over all columns would be no more accurate, and would give away twice as many rows.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtri
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.utils.extmath import randomized_svd

from ..._core.hashing import mixed
from ..._core.rows import block_slices, spaced, turns_within
from ..._typing import Array
from ...reading import Bag
from .. import _tuned
from .._rows import Rows
from ._columns import Domain, Layout, smooth_values
from ._people import among_many_people
from ._teacher import Teacher

# Each side of a cut gets at least this share of the rows, which bounds the number of levels.
_LEAST_SHARE = 0.1
_POWER_STEPS = 3


class Plan(NamedTuple):
    """How one task is drawn."""

    layout: Layout
    group_size: int
    n_rounds: int
    """How often the rows are grouped. Each round gives a stand-in for each row."""
    multiplicity: float = 1.0
    """How many of the rows count as one. It is 1 unless they are stand-ins of format 3."""

    @property
    def min_shared(self) -> float:
        """The rows that must share a value before it is no secret."""
        return _tuned.MANY_ROWS * self.multiplicity


class Groups(NamedTuple):
    """Of rows that are listed group after group."""

    starts: Array
    sizes: Array
    member: Array
    """Each row's group."""

    @classmethod
    def of(cls, sizes: Array) -> Self:
        return cls(np.cumsum(sizes) - sizes, sizes, np.repeat(np.arange(len(sizes)), sizes))

    def sums(self, values: Array, weights: Array | None = None) -> Array:
        """Sum ``values``, which has a row for each row, to a row for each group."""
        weights = np.ones(len(values), values.dtype) if weights is None else weights
        bounds = np.append(self.starts, len(values))
        return sparse.csr_array((weights, np.arange(len(values)), bounds)) @ values


def class_codes(rows: Rows) -> Array:
    """Number the classes that these rows have from 0. With any other target, all rows get 0."""
    if rows.has_one_class_per_row:
        return np.unique(rows.y, return_inverse=True)[1]
    return np.zeros(len(rows), int)


def rows_by_code(codes: Array) -> list[Array]:
    """Return the rows that have each distinct code, from the least code to the greatest."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)


def draw_inputs(
    rows: Rows, strata: Array, teacher: Teacher | None, plan: Plan, rng: np.random.Generator
) -> tuple[Rows, Array]:
    """Return ``plan.n_rounds`` stand-ins for each row, and the number of each one's group.

    No group crosses the ``strata``, which have a code for each row. A stand-in gets its group's
    mean weight, and until ``draw_targets`` replaces it, the y of some row of its group.
    """
    layout, bags = plan.layout, rows.table.bags
    parts, is_category = layout.parts(rows.table), layout.is_category
    numbers, categories = np.flatnonzero(~is_category), np.flatnonzero(is_category)

    # The teacher says which parts matter, and what it makes of each row.
    importance, fitted = np.zeros(len(is_category)), np.empty((len(rows), 0))
    if teacher is not None:
        importance = layout.importance_of_parts(teacher.importance)
        fitted = teacher.predict(layout.teacher_inputs(rows))
        fitted = fitted[:, np.argsort(-fitted.std(axis=0), kind="stable")[: _tuned.TEACHER_OUTPUTS]]

    # Neighbours are alike in their cells, and also in that fit, their weight and their age.
    scores = normal_scores(parts[:, numbers])
    points, sources = coordinates(parts, is_category, scores, importance, bags)
    by_fit = normal_scores(fitted) * (_tuned.FIT_LENGTH / max(fitted.shape[1], 1) ** 0.5)
    by_weight = normal_scores(np.c_[rows.weight, rows.period]) * _tuned.WEIGHT_LENGTH
    fixed = np.hstack([by_fit, by_weight]) * (points.var(axis=0).sum() ** 0.5 or 1)
    fixed = fixed[:, fixed.any(axis=0)]

    # Gaussians give a score for each number, and one for whether it is a gap. The teacher's fit
    # leads and is then dropped: in a wide table, it ties together columns that matter a little.
    with_gaps, fit = np.flatnonzero(np.isnan(scores).any(axis=0)), fitted[:, :1]
    latent = np.c_[scores, normal_scores(np.c_[np.isnan(scores[:, with_gaps]), fit])]
    rank = np.r_[importance[numbers], importance[numbers][with_gaps] / 2, [np.inf] * fit.shape[1]]
    leading = np.argsort(-rank, kind="stable")[: _tuned.LEADING_COLUMNS]

    # Each round groups the rows anew, and draws a stand-in for each. Texts keep their first
    # grouping, as they are shuffled, and several groupings would intersect in single rows.
    rounds, matrices = [], [list[Any]() for _ in bags]
    for turn in range(plan.n_rounds):
        if turn == 0 or not bags:
            jitter = np.exp(_tuned.JITTER * rng.standard_normal(sources.max(initial=0) + 1))
            jittered = np.hstack([points * jitter.astype(np.float32)[sources], fixed])
            labels = cut_into_groups(jittered, strata, plan.group_size, rng)
            if rows.person is not None:
                labels = among_many_people(labels, rows.person, strata, rng)
            order = np.argsort(labels, kind="stable")
            groups = Groups.of(np.unique(labels, return_counts=True)[1])
            group = labels[order] + turn * len(rows)
        drawn = _draw_scores(latent[order], groups, leading, plan, rng)
        codes = _draw_categories(parts[np.ix_(order, categories)], groups, strata[order], plan, rng)
        mates = order[np.argsort(groups.member + rng.random(len(rows)))]
        weight = (groups.sums(rows.weight[order]) / groups.sizes)[groups.member]
        rounds.append((drawn, codes, mates, weight, group))
        for bag, own in zip(bags, matrices, strict=True):
            own.append(_shuffle_entries(bag.matrix[order], group, strata[order], rng))
    drawn, codes, mates, weight, group = map(np.concatenate, zip(*rounds, strict=True))

    # In each stratum, the scores' ranks pick values from a smooth version of each real column.
    new_parts = np.full((len(drawn), len(is_category)), np.nan, order="F")
    new_parts[:, categories] = codes
    gap_scores = dict(zip(with_gaps.tolist(), drawn[:, len(numbers) :].T, strict=False))
    by_stratum = list(zip(rows_by_code(strata), rows_by_code(strata[mates]), strict=True))
    for turn, (place, coarsest) in enumerate(zip(numbers, layout.coarsest[numbers], strict=True)):
        domain = Domain.of(parts[:, place], plan.min_shared)
        for real, made in by_stratum:
            values = parts[real, place][~np.isnan(parts[real, place])]
            if len(values) < len(real):  # the highest scores for a gap get one
                made = made[np.argsort(gap_scores[turn][made])[: plan.n_rounds * len(values)]]
            if len(values):
                ascending = smooth_values(values, len(made), domain, plan.min_shared, coarsest)
                new_parts[made[np.argsort(drawn[made, turn])], place] = ascending

    new_bags = tuple(
        bag._replace(matrix=sparse.vstack(own, "csr"))
        for bag, own in zip(bags, matrices, strict=True)
    )
    table = replace(rows.table, values=layout.cells(new_parts), bags=new_bags)
    return Rows(table, rows.y[mates], rows.classes, weight, rows.period[mates], rows.given), group


def draw_anyone(rows: Rows, plan: Plan, rng: np.random.Generator) -> Rows:
    """Draw stand-ins with no regard to class or target, to lend their cells to others."""
    rows = rows.take(spaced(len(rows), _tuned.ROWS_FOR_ANYONE))
    return draw_inputs(rows, np.zeros(len(rows), int), None, plan, rng)[0]


# Finding neighbours


def normal_scores(columns: Array) -> Array:
    """Return each column's ranks as normal quantiles, with mean 0 and spread 1. Gaps stay NaN.

    Neither a column's unit nor its outliers then have a say.
    """
    result = np.full(columns.shape, np.nan, np.float32)
    for place, column in enumerate(columns.T):
        if (is_present := ~np.isnan(column)).any():
            _, codes, counts = np.unique(
                column[is_present], return_inverse=True, return_counts=True
            )
            shares = counts / len(codes)
            scores = ndtri(np.cumsum(shares) - shares / 2)
            scores -= shares @ scores
            result[is_present, place] = (scores / (np.sqrt(shares @ scores**2) or 1))[codes]
    return result


def coordinates(
    parts: Array, is_category: Array, scores: Array, importance: Array, bags: tuple[Bag, ...]
) -> tuple[Array, Array]:
    """Return points of (rows, coordinates), and from which part or bag each coordinate comes.

    ``scores`` has the ``normal_scores`` of the parts that are numbers.
    """
    numbers, is_gap = np.flatnonzero(~is_category), np.isnan(scores)
    has_gaps = is_gap.any(axis=0)
    blocks, sources = [np.nan_to_num(scores), 2 * is_gap[:, has_gaps]], [numbers, numbers[has_gaps]]
    for place in np.flatnonzero(is_category):
        _, codes, counts = np.unique(parts[:, place], return_inverse=True, return_counts=True)
        ones = codes[:, None] == np.argsort(-counts, kind="stable")[: _tuned.INDICATORS]
        blocks.append(ones / np.float32(max(ones.var(axis=0).sum(), 0.25) ** 0.5))
        sources.append(np.full(ones.shape[1], place))
    shares = importance / importance.mean() if importance.any() else np.ones(len(importance))
    factors = np.sqrt(shares + _tuned.LEAST_IMPORTANCE).tolist()
    for bag in bags:
        # A text gives its leading tf-idf directions, which count as much as all other columns.
        if bag.matrix.nnz:
            tf_idf = TfidfTransformer().fit_transform(bag.matrix).astype(np.float32)
            n_topics = min(_tuned.TOPICS, *tf_idf.shape)
            left, values, _ = randomized_svd(tf_idf, n_topics, n_iter=2, random_state=0)
            topics = left * values
            blocks.append(topics / (topics.var(axis=0).sum() ** 0.5 or 1))
            sources.append(np.full(n_topics, len(factors)))
            factors.append(max(len(importance), 1) ** 0.5)
    owners = np.concatenate(sources)
    return np.hstack(blocks, dtype=np.float32) * np.array(factors, np.float32)[owners], owners


def cut_into_groups(points: Array, strata: Array, size: int, rng: np.random.Generator) -> Array:
    """Return each row's group, of ``size`` rows or under twice that, within one of the ``strata``.

    A group is known by the number of rows in those before it, and neighbours come in a row.
    Every group that is too large is cut in two across its leading direction, where that leaves the
    least variance. All groups of one level are cut at once.
    """
    _, labels, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    labels = (np.cumsum(sizes) - sizes)[labels]
    rows = rng.permutation(len(points))  # which breaks ties
    rows = rows[np.argsort(labels[rows], kind="stable")]
    while (is_large := sizes >= 2 * size).any():
        rows, groups = rows[np.repeat(is_large, sizes)], Groups.of(sizes[is_large])
        starts, sizes, member = groups
        # Power iteration finds where each row lies along its group's leading direction.
        centred = points[rows]
        centred -= groups.sums(centred, (1 / sizes[member]).astype(np.float32))[member]
        along = rng.standard_normal(len(rows), np.float32)
        for _ in range(_POWER_STEPS + 1):
            directions = groups.sums(centred, along)
            directions /= np.linalg.norm(directions, axis=1, keepdims=True) + np.float32(1e-20)
            along = np.einsum("ij,ij->i", centred, directions[member])
        order = _order_within(along, member)
        rows, n_left = rows[order], _best_cuts(along[order], groups, size)
        is_right = np.arange(len(rows)) - starts[member] >= n_left[member]
        labels[rows] += is_right * n_left[member]
        sizes = np.column_stack([n_left, sizes - n_left]).ravel()
    return labels


def _order_within(values: Array, member: Array) -> Array:
    """Equals ``np.lexsort((values, member))`` for float32. Distinct integers sort far quicker."""
    bits = np.abs(values).view(np.int32) * np.sign(values).astype(np.int64)
    places = np.arange(len(values))
    by_value = np.argsort((bits << 32) + places)
    return by_value[np.argsort((member[by_value] << 32) + places)]


def _best_cuts(along: Array, groups: Groups, size: int) -> Array:
    """Return how many of each group's ascending, centred values go to the left."""
    starts, sizes, member = groups
    totals = np.cumsum(along, dtype=float)
    totals -= np.r_[0, totals][starts][member]
    n_left, n_all = np.arange(len(along)) - starts[member] + 1, sizes[member]
    smaller = np.minimum(n_left, n_all - n_left)
    # The small term halves a group whose rows are all alike.
    gain = totals**2 / (n_left * np.maximum(n_all - n_left, 1)) + 1e-12 * smaller / n_all
    gain[smaller < np.maximum(size, np.floor(_LEAST_SHARE * n_all))] = -1
    # Cuts that lose no group come first, so that nearly all groups end up of the least size.
    gain[(n_left % size + (n_all - n_left) % size >= size) & (gain > 0)] *= 1e-3
    is_best = gain == np.maximum.reduceat(gain, starts)[member]
    return np.maximum.reduceat(n_left * is_best, starts)


# Drawing from the groups


def _draw_scores(
    scores: Array, groups: Groups, leading: Array, plan: Plan, rng: np.random.Generator
) -> Array:
    """Draw as many rows from each group's Gaussian. ``scores`` is (rows, columns), with gaps."""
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

    # Standardise each column within each group.
    counts = np.maximum(groups.sums(is_present.astype(np.float32)), 1)
    means = groups.sums(np.nan_to_num(scores)) / counts
    offsets = np.nan_to_num(scores - means[member])
    spreads = np.sqrt(groups.sums(offsets**2) / np.maximum(counts - 1, 1))
    offsets /= (spreads + np.float32(1e-4))[member]

    # The ``leading`` columns vary along their own group's first directions.
    noise, own = np.empty_like(offsets), offsets[:, leading]
    padded = np.zeros((len(groups.sizes), groups.sizes.max(), len(leading)), np.float32)
    turns = np.arange(len(member)) - groups.starts[member]
    padded[member, turns] = own / np.sqrt(np.maximum(groups.sizes - 1, 1))[member, None]
    n_directions = min(_tuned.DIRECTIONS, int(plan.group_size / plan.multiplicity) // 3)
    noise[:, leading] = _draw_gaussian(padded, n_directions, padded.shape[1], rng)[member, turns]

    # The others follow from them by a regression over a region of many groups.
    rest = np.setdiff1d(np.arange(scores.shape[1]), leading)
    n_regions = max(int(len(member) / plan.multiplicity) // _tuned.REGION_ROWS, 1)
    regions = groups.starts[member] * n_regions // len(member)
    for rows in rows_by_code(regions) if len(rest) else ():
        X, others = own[rows], offsets[np.ix_(rows, rest)]
        # A column that is constant in some groups is to vary fully in the others.
        others /= np.sqrt(np.mean(others**2, axis=0)) + np.float32(1e-4)
        slopes = np.linalg.solve(X.T @ X + np.eye(len(leading), dtype=np.float32), X.T @ others)
        left = (others - X @ slopes) / np.float32(len(rows) ** 0.5)
        n_real = int(min(len(rows) / plan.multiplicity, _tuned.REGION_ROWS))
        made = _draw_gaussian(left[None], n_real // _tuned.ROWS_OF_DIRECTION, len(rows), rng)[0]
        noise[np.ix_(rows, rest)] = noise[np.ix_(rows, leading)] @ slopes + made
    # The last term breaks ties, so that a value which no group accounts for goes to anyone.
    ties = np.float32(_tuned.TIE_NOISE) * rng.standard_normal(noise.shape, np.float32)
    return means[member] + spreads[member] * noise + ties


def _draw_gaussian(roots: Array, n_directions: int, count: int, rng: np.random.Generator) -> Array:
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


def _draw_categories(
    codes: Array, groups: Groups, strata: Array, plan: Plan, rng: np.random.Generator
) -> Array:
    """Draw each column by its shares in the group. A value of one row counts as anyone's."""
    member, drawn = groups.member, np.empty_like(codes)
    for place, column in enumerate(codes.T):
        keys = member * 2**32 + np.nan_to_num(column + 2).astype(np.int64)
        _, kinds, counts = np.unique(keys, return_inverse=True, return_counts=True)
        lone, column = np.flatnonzero(counts[kinds] <= plan.multiplicity), column.copy()
        column[lone] = column[lone[np.argsort(strata[lone] + rng.random(len(lone)))]]
        drawn[:, place] = column[groups.starts[member] + rng.integers(groups.sizes[member])]
    return drawn


# Texts and wide sparse matrices, whose entries are shuffled within each group
#
# A plain shuffle would break how n-grams go together. So each stand-in has a *pattern*, which is a
# random blend of a few texts of nearby groups, and gets the n-grams that its pattern claims most.

N_LOTS = 32
"""Where a stand-in takes n-grams from several texts, it does so in lots, by their hash."""


def _shuffle_entries(matrix: Any, groups: Array, strata: Array, rng: np.random.Generator) -> Any:
    """Deal each group's entries out among its rows. ``groups`` and ``strata`` both ascend."""
    if not matrix.nnz:
        return matrix
    n_rows, entries = matrix.shape[0], matrix.tocoo()
    start, end = (np.searchsorted(groups, groups, side) for side in ("left", "right"))

    # A text of its own group would lead a stand-in back to that text, so no pattern takes one.
    low, high = (np.searchsorted(strata, strata, side) for side in ("left", "right"))
    size = end - start
    width = np.minimum(_tuned.PATTERN_GROUPS * size.min(), high - low)
    window = np.clip(start + (size - width) // 2, low, high - width)
    has_others, patterns = width > size, sparse.csr_array(matrix.shape)
    for _ in range(_tuned.PATTERN_TEXTS):
        rows = window + rng.integers(np.maximum(width - size, 1))
        rows += size * (has_others & (rows >= start))
        strengths = has_others * rng.standard_normal(n_rows)
        patterns += abs(matrix[rows].sign() * strengths[:, None])
    patterns.sum_duplicates()  # which makes looking entries up quick

    # Each pair of a group and a column ranks the group's rows, by their patterns' claims.
    cells = start[entries.row] * matrix.shape[1] + entries.col
    _, first, pair = np.unique(cells, return_index=True, return_inverse=True)
    places = np.arange(size.max())
    orders = np.empty((len(first), len(places)), np.min_scalar_type(len(places)))
    for block in block_slices(len(first), len(places)):
        row, column = entries.row[first[block], None], entries.col[first[block], None]
        rivals = np.minimum(start[row] + places, n_rows - 1)
        claims = patterns[rivals.ravel(), np.repeat(column, len(places))].reshape(rivals.shape)
        claims += _tuned.PATTERN_NOISE * rng.standard_normal(claims.shape)
        orders[block] = np.argsort(np.where(places < size[row], -claims, np.inf), axis=1)
    # Which of its group's entries a row gets must not follow from the order of the real rows.
    order = rng.permutation(len(pair))
    rows = start[entries.row[order]] + orders[pair[order], turns_within(pair[order])]
    return sparse.csr_array((entries.data[order], (rows, entries.col[order])), shape=matrix.shape)


def mix_texts(bag: Bag, donors: Array) -> Bag:
    """Return new texts. ``donors`` is (texts, lots), and names the row that gives each lot."""
    lots, shape = mixed(bag.keys) % np.uint64(N_LOTS), (len(donors), len(bag.keys))
    entries = bag.matrix[donors.ravel()].tocoo()
    rows, lot = np.divmod(entries.row, N_LOTS)
    is_own = lots[entries.col] == lot
    parts = entries.data[is_own], (rows[is_own], entries.col[is_own])
    return bag._replace(matrix=sparse.csr_array(parts, shape=shape))
