"""Adding a call's rows to the groups, and keeping those within their limits."""

from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from ...._utils.typing import Array
from ... import _tuned
from ..._settings import NetSettings
from ...tensors import to_numpy, to_tensor
from ._cutting import cut
from ._groups import Groups


class Limits(NamedTuple):
    max_groups: int
    min_size: int
    size: int
    """Groups are cut to between this many rows and twice as many."""
    rank: int

    @classmethod
    def of(cls, settings: NetSettings, width: int) -> Self:
        """Wide rows need more directions, and so larger groups."""
        min_size = settings.min_group_size
        most = _tuned.MAX_DIRECTIONS * _tuned.ROWS_PER_DIRECTION
        size = max(min_size, min(width // _tuned.COLUMNS_PER_ROW_OF_GROUP, most))
        rank = min(size // _tuned.ROWS_PER_DIRECTION, _tuned.MAX_DIRECTIONS, width)
        return cls(settings.max_groups, min_size, size, rank)


class Sample(NamedTuple):
    """Rows of a call, with any targets that are not classes as further columns."""

    rows: Tensor
    weight: Array
    classes: Array

    def where(self, is_kept: Array) -> Self:
        if is_kept.all():
            return self
        index = to_tensor(np.flatnonzero(is_kept), self.rows.device)
        return type(self)(self.rows[index], self.weight[is_kept], self.classes[is_kept])


def grouped(
    sample: Sample, old: Groups | None, limits: Limits, rng: np.random.Generator
) -> tuple[Groups | None, Sample]:
    """Return the groups that the rows make alone, and the rows that must join old ones."""
    counts = np.bincount(sample.classes)[sample.classes]
    is_known = np.isin(sample.classes, [] if old is None else old.classes)
    stands_alone = counts >= np.where(is_known, limits.min_size, _tuned.MIN_ROWS_OF_CLASS)
    few = sample.where(is_known & ~stands_alone)
    if not stands_alone.any():
        return None, few
    rows, weight, classes = sample.where(stands_alone)
    size = max(limits.size, len(weight) // limits.max_groups)
    members = cut(rows, classes, size, rng) if counts.max() >= 2 * size else _ranks(classes)
    return Groups.of(rows, weight, classes, members, limits.rank).blurred(limits.min_size), few


def fed(groups: Groups, few: Sample, limits: Limits) -> Groups:
    """Pool each row with its nearest group, and halve the groups that have grown large."""
    if not len(few.weight):
        return groups
    nearest, _ = groups.nearest(to_numpy(few.rows), few.classes)
    places = np.unique(nearest)
    new = Groups.of(few.rows, few.weight, few.classes, _ranks(nearest), limits.rank)
    new = groups[places].pooled(new, limits.rank).blurred(limits.min_size)
    # A group that has decayed away would not hide a row or two.
    is_hidden = new.counts.round() >= _tuned.MIN_ROWS_OF_CLASS
    new, places = new[is_hidden], places[is_hidden]
    is_large = new.counts >= 2 * limits.size
    is_large &= np.cumsum(is_large) <= limits.max_groups - len(groups)
    untouched = groups[np.delete(np.arange(len(groups)), places)]
    return Groups.joined([untouched, new[~is_large], *new[is_large].halves()], limits.rank)


def within(groups: Groups, limits: Limits) -> Groups:
    """Merge the groups that are too small, and the nearest while there are too many."""
    while True:
        has_others = np.bincount(groups.classes)[groups.classes] > 1
        is_small = has_others & (groups.counts.round() < limits.min_size)
        n_merges = max(len(groups) - limits.max_groups, int(is_small.sum()))
        if not n_merges:
            return groups
        if not has_others.any():  # more classes than groups
            return groups[np.argsort(-groups.weights, kind="stable")[: limits.max_groups]]
        first, second = _pairs(groups, is_small, has_others, n_merges, limits)
        merged = groups[first].pooled(groups[second], limits.rank).blurred(limits.min_size)
        untouched = groups[np.delete(np.arange(len(groups)), [*first, *second])]
        groups = Groups.joined([untouched, merged], limits.rank)


def _pairs(groups: Groups, is_small: Array, has_others: Array, count: int, limits: Limits) -> Array:
    """Choose disjoint pairs that add least to the scatter within groups (Ward's criterion)."""
    others, distances = groups.nearest(groups.means, groups.classes, are_own=True)
    weights = groups.weights / groups.weights.max()
    costs = distances * weights * weights[others] / (weights + weights[others])
    order = np.lexsort((costs, ~is_small))[: min(has_others.sum(), 4 * count)]
    is_taken, pairs = np.zeros(len(groups), bool), list[list[int]]()
    for group in order if len(groups) > limits.max_groups else order[:count]:
        pair = [group, others[group]]
        if len(pairs) < count and not is_taken[pair].any():
            is_taken[pair] = True
            pairs.append(pair)
    return np.array(pairs).T


def _ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]
