"""Where rows lie, and cutting them into groups of neighbours."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.utils.extmath import randomized_svd

from ..._typing import Array
from ...reading import Bag
from .. import _tuned

# A part gets at least this share of the rows, which bounds the number of levels.
_LEAST_SHARE = 0.1
_POWER_STEPS = 3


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
    """Return where each row lies, and from which part or bag each coordinate comes.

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
        if bag.matrix.nnz:  # a text counts as much as all other columns together
            blocks.append(_topics(bag.matrix))
            sources.append(np.full(blocks[-1].shape[1], len(factors)))
            factors.append(max(len(importance), 1) ** 0.5)
    owners = np.concatenate(sources)
    return np.hstack(blocks, dtype=np.float32) * np.array(factors, np.float32)[owners], owners


def _topics(matrix: Any) -> Array:
    """The leading directions of the tf-idf rows, with a total variance of 1."""
    rows = TfidfTransformer().fit_transform(matrix).astype(np.float32)
    left, values, _ = randomized_svd(
        rows, min(_tuned.TOPICS, *rows.shape), n_iter=2, random_state=0
    )
    topics = left * values
    return topics / (topics.var(axis=0).sum() ** 0.5 or 1)


def cut_into_groups(points: Array, parts: Array, size: int, rng: np.random.Generator) -> Array:
    """Return each row's group, of ``size`` rows or under twice that, within one of the ``parts``.

    A group is known by the number of rows in those before it, and neighbours come in a row.
    Every group that is too large is cut in two across its leading direction, where that leaves the
    least variance. All groups of one level are cut at once.
    """
    _, groups, sizes = np.unique(parts, return_inverse=True, return_counts=True)
    groups = (np.cumsum(sizes) - sizes)[groups]
    rows = rng.permutation(len(points))  # which breaks ties
    rows = rows[np.argsort(groups[rows], kind="stable")]
    while (is_large := sizes >= 2 * size).any():
        rows, sizes = rows[np.repeat(is_large, sizes)], sizes[is_large]
        starts, member = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
        along = _along_leading_directions(points[rows], starts, member, rng)
        order = _order_within(along, member)
        rows, n_left = rows[order], _best_cuts(along[order], starts, member, sizes, size)
        is_right = np.arange(len(rows)) - starts[member] >= n_left[member]
        groups[rows] += is_right * n_left[member]
        sizes = np.column_stack([n_left, sizes - n_left]).ravel()
    return groups


def _along_leading_directions(
    points: Array, starts: Array, member: Array, rng: np.random.Generator
) -> Array:
    bounds = np.r_[starts, len(points)]

    def sums(weights: Array) -> Array:
        return sparse.csr_array((weights, np.arange(len(points)), bounds)) @ points

    points -= sums((1 / np.diff(bounds)[member]).astype(np.float32))[member]
    along = rng.standard_normal(len(points), np.float32)
    for _ in range(_POWER_STEPS + 1):
        directions = sums(along)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + np.float32(1e-20)
        along = np.einsum("ij,ij->i", points, directions[member])
    return along


def _order_within(values: Array, member: Array) -> Array:
    """Equals ``np.lexsort((values, member))`` for float32. Distinct integers sort far quicker."""
    bits = np.abs(values).view(np.int32) * np.sign(values).astype(np.int64)
    places = np.arange(len(values))
    by_value = np.argsort((bits << 32) + places)
    return by_value[np.argsort((member[by_value] << 32) + places)]


def _best_cuts(along: Array, starts: Array, member: Array, sizes: Array, size: int) -> Array:
    """Return how many of each group's ascending, centred values go to the left."""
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
