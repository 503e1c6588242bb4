"""Groups of rows, each known only by its weight, mean, variances and leading directions.

A class's rows are halved again and again by 2-means. Past ``max_groups``, the pairs merge that add
least to the scatter within groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..._core.rows import block_slices
from ..._storage import record
from ..._typing import Array
from .. import _tuned
from .._devices import CPU, to_numpy, to_tensor
from .._settings import NetSettings
from .._tuned import MIN_ROWS_OF_CLASS, OUTLIER_REACH, ROWS_PER_DIRECTION

# Larger eigenproblems are solved on a subspace, which is this much wider than what is wanted.
_MAX_DIRECT_ORDER = 48
_OVERSAMPLING = 8
_POWER_STEPS = 2


@record("groups")
@dataclass(frozen=True, eq=False)
class Groups:
    """Every field has an entry for each group.

    The algebra is in torch, as numpy's threads would go on spinning beside those of training.
    """

    classes: Array
    counts: Array
    """The rows that it hides among. Rows that have decayed count for less beside fresh ones."""
    weights: Array
    means: Array
    variances: Array
    directions: Array
    """Of shape (groups, rank, width). Each has the length of the standard deviation along it."""

    @classmethod
    def of(cls, rows: Tensor, weight: Array, classes: Array, members: Array, rank: int) -> Self:
        """Sum up rows on their device. ``members`` numbers each row's group, from 0 on."""
        counts, weights = np.bincount(members), np.bincount(members, weight)
        order, offsets = np.argsort(members, kind="stable"), np.arange(counts.max())
        # Each group is padded with its last row, at no weight.
        starts = (np.cumsum(counts) - counts)[:, None]
        table = order[starts + np.minimum(offsets, counts[:, None] - 1)]
        shares = weight[table] * (offsets < counts[:, None]) / weights[:, None]
        moments = []
        for block in block_slices(len(table), 4 * table.shape[1] * rows.shape[1]):
            values = rows[to_tensor(table[block], rows.device)]
            share = to_tensor(shares[block], rows.device, rows.dtype)[:, None]
            if table.shape[1] >= MIN_ROWS_OF_CLASS:
                values = _without_outliers(values, share)
            mean = share @ values
            values.sub_(mean).mul_(share.mT.sqrt())
            variances = torch.linalg.vecdot(values, values, dim=1)
            parts = mean[:, 0], variances, _leading_directions(values, rank)
            moments.append([to_numpy(part) for part in parts])
        stacked = map(np.concatenate, zip(*moments, strict=True))
        return cls(classes[table[:, 0]], counts.astype(float), weights, *stacked)

    @classmethod
    def joined(cls, parts: Sequence[Self], rank: int) -> Self:
        """Put the groups in one list, with their directions cut or padded to ``rank``."""
        fields = []
        for part in parts:
            kept = part.directions[:, :rank]
            padded = np.pad(kept, [(0, 0), (0, rank - kept.shape[1]), (0, 0)])
            fields.append(vars(replace(part, directions=padded)).values())
        return cls(*map(np.concatenate, zip(*fields, strict=True)))

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(values[index] for values in vars(self).values()))

    @property
    def width(self) -> int:
        return int(self.means.shape[1])

    def with_few_directions(self, min_size: int) -> Self:
        """Keep far fewer directions than rows, which could otherwise be worked out from them."""
        allowed = np.where(self.counts.round() >= min_size, self.counts // ROWS_PER_DIRECTION, 0)
        is_kept = np.arange(self.directions.shape[1]) < allowed[:, None]
        return replace(self, directions=self.directions * is_kept[..., None])

    def pooled(self, other: Self, rank: int) -> Self:
        """Merge each group with the one in its place. Means and variances stay exact."""
        weights = self.weights + other.weights
        own, its = self.weights / weights, other.weights / weights
        counts = 1 / (own**2 / self.counts + its**2 / other.counts)
        own, its = (share.astype(self.means.dtype)[:, None] for share in (own, its))
        gap = (other.means - self.means) * np.sqrt(own * its)
        variances = own * self.variances + its * other.variances + gap**2
        rows = [
            self.directions * np.sqrt(own)[..., None],
            other.directions * np.sqrt(its)[..., None],
            gap[:, None],
        ]
        stacked = to_tensor(np.concatenate(rows, axis=1), CPU)
        directions = to_numpy(_leading_directions(stacked, rank))
        means = self.means + its * (other.means - self.means)
        return type(self)(self.classes, counts, weights, means, variances, directions)

    def halves(self) -> tuple[Self, Self]:
        """Cut each across its first direction, as if it were Gaussian. The moments are kept."""
        offset, directions = self.directions[:, 0] * (2 / np.pi) ** 0.5, self.directions.copy()
        directions[:, 0] *= (1 - 2 / np.pi) ** 0.5
        order = np.argsort(-np.linalg.norm(directions, axis=2), axis=1, kind="stable")
        half = replace(
            self,
            counts=self.counts / 2,
            weights=self.weights / 2,
            variances=np.maximum(self.variances - offset**2, 0),
            directions=directions[np.arange(len(self))[:, None], order],
        )
        return replace(half, means=self.means - offset), replace(half, means=self.means + offset)

    def nearest(
        self, points: Array, classes: Array | None, *, are_own: bool = False
    ) -> tuple[Array, Array]:
        """Return each point's nearest group of its class, and their squared distance or inf."""
        origin = self.means.mean(axis=0)
        means, found = to_tensor(self.means - origin, CPU), []
        for block in block_slices(len(points), 4 * len(self)):
            distances = to_numpy(torch.cdist(to_tensor(points[block] - origin, CPU), means))
            if classes is not None:
                distances[classes[block, None] != self.classes] = np.inf
            if are_own:
                np.fill_diagonal(distances[:, block], np.inf)
            found.append((distances.argmin(axis=1), distances.min(axis=1).astype(float) ** 2))
        places, distances = map(np.concatenate, zip(*found, strict=True))
        return places, distances


def _without_outliers(values: Tensor, share: Tensor) -> Tensor:
    """Leave a row far from its group no trace in the moments, by moving it to the others' mean."""
    is_member = share[:, 0] > 0
    distances = torch.linalg.vector_norm(values - share @ values, dim=2) * is_member
    is_far = distances > OUTLIER_REACH * distances.topk(3).values[:, 2:]
    is_far &= is_member.sum(dim=1, keepdim=True) >= MIN_ROWS_OF_CLASS
    others = share * ~is_far[:, None]
    return torch.where(is_far[..., None], others @ values / others.sum(dim=2, keepdim=True), values)


def _leading_directions(rows: Tensor, rank: int) -> Tensor:
    """Return up to ``rank`` leading rows of Σ·Vᵀ, for each of a stack of matrices."""
    n_rows, width = rows.shape[1:]
    is_tall = width < n_rows and width <= _MAX_DIRECT_ORDER
    size = rows.abs().amax(dim=(1, 2), keepdim=True).clamp(min=torch.finfo(rows.dtype).tiny)
    scaled = rows / size  # so that the squares stay in range
    gram = (scaled.mT @ scaled if is_tall else scaled @ scaled.mT).cpu()
    if gram.shape[1] <= _MAX_DIRECT_ORDER:
        values, vectors = torch.linalg.eigh(gram.double())
    else:
        basis = gram[..., : rank + _OVERSAMPLING]  # rows come in random order
        for _ in range(_POWER_STEPS):
            basis = torch.linalg.qr(gram @ basis).Q
        values, vectors = torch.linalg.eigh((basis.mT @ gram @ basis).double())
        vectors = basis.double() @ vectors
    if is_tall:
        vectors = vectors * values.clamp(min=0).sqrt()[:, None]
    leading = vectors.mT.flip(1)[:, :rank].to(rows.dtype).to(rows.device)
    return leading * size if is_tall else leading @ rows


# Cutting rows into groups of neighbours, by halving each group until it is small.

# Wider rows are cut by this many of their principal components.
_MAX_WIDTH = 32
_SAMPLE_ROWS = 2048
_CUTTING_STEPS = 2
_LLOYD_STEPS = 2
# No side of a cut gets a smaller share, which bounds the depth.
_MIN_SHARE = 1 / 8


def cut(rows: Tensor, classes: Array, size: int, rng: np.random.Generator) -> Array:
    """Return each row's group: ``size`` to 2·size − 1 rows of one class, or a whole class."""
    points, order = _project_rows(rows, rng), np.argsort(classes, kind="stable")
    is_start = np.diff(classes[order], prepend=-1) > 0
    while True:
        starts = np.flatnonzero(is_start)
        counts = np.diff(starts, append=len(order))
        if not (is_large := counts >= 2 * size).any():
            break
        places = np.flatnonzero(np.repeat(is_large, counts))
        starts, counts = starts[is_large], counts[is_large]
        members = np.repeat(np.arange(len(counts)), counts)
        sides = _run_two_means(points[order[places]], counts, rng)
        order[places] = order[places][np.lexsort((sides, members))]
        least = np.maximum(size, counts * _MIN_SHARE)
        n_below = np.bincount(members, sides < 0).clip(least, counts - least)
        is_start[starts + n_below.astype(int)] = True
    members = np.empty(len(order), np.intp)
    members[order] = np.cumsum(is_start) - 1
    return members


def _run_two_means(points: Array, counts: Array, rng: np.random.Generator) -> Array:
    """Run 2-means in each run of ``counts`` points, from a cut across its first component.

    Return a number for each point, whose sign says on which side it lies.
    """
    starts = np.cumsum(counts) - counts

    def sums(values: Array) -> Array:
        return np.add.reduceat(values, starts)

    def along(directions: Array) -> Array:
        return np.einsum("ij,ij->i", points, directions.astype(points.dtype).repeat(counts, 0))

    points = points - (sums(points) / counts[:, None]).astype(points.dtype).repeat(counts, 0)
    sides = along(rng.standard_normal((len(counts), points.shape[1])))
    for _ in range(_CUTTING_STEPS):
        directions = sums(points * sides[:, None])
        sides = along(directions / (np.abs(directions).max(axis=1, keepdims=True) + 1e-30))
    for _ in range(_LLOYD_STEPS):
        n_above = sums((sides > 0).astype(int)).clip(1, counts - 1)[:, None]
        total = sums(points * (sides > 0)[:, None])
        above, below = total / n_above, -total / (counts[:, None] - n_above)
        sides = along(above - below) - ((above**2 - below**2).sum(axis=1) / 2).repeat(counts)
    return sides


def _project_rows(rows: Tensor, rng: np.random.Generator) -> Array:
    """Return the rows centred and scaled, and if they are wide, their leading components."""
    sample = rows[:: -(-len(rows) // _SAMPLE_ROWS)]
    centre = sample.mean(dim=0)
    size = (sample - centre).abs().max().clamp(min=torch.finfo(rows.dtype).tiny)
    if rows.shape[1] <= _MAX_WIDTH:
        return to_numpy((rows - centre) / size)
    sample = (sample - centre) / size
    basis = to_tensor(rng.standard_normal((rows.shape[1], _MAX_WIDTH)), rows.device, rows.dtype)
    for _ in range(_CUTTING_STEPS):
        basis = torch.linalg.qr((sample.T @ (sample @ basis)).cpu()).Q.to(rows.device)
    return to_numpy((rows @ basis - centre @ basis) / size)


# Adding a call's rows to the groups, and keeping those within their limits.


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
        most = _tuned.MAX_DIRECTIONS * ROWS_PER_DIRECTION
        size = max(min_size, min(width // _tuned.COLUMNS_PER_ROW_OF_GROUP, most))
        rank = min(size // ROWS_PER_DIRECTION, _tuned.MAX_DIRECTIONS, width)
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


def group_rows(
    sample: Sample, old: Groups | None, limits: Limits, rng: np.random.Generator
) -> tuple[Groups | None, Sample]:
    """Return the groups that the rows make alone, and the rows that must join old ones."""
    counts = np.bincount(sample.classes)[sample.classes]
    is_known = np.isin(sample.classes, [] if old is None else old.classes)
    stands_alone = counts >= np.where(is_known, limits.min_size, MIN_ROWS_OF_CLASS)
    leftover = sample.where(is_known & ~stands_alone)
    if not stands_alone.any():
        return None, leftover
    rows, weight, classes = sample.where(stands_alone)
    size = max(limits.size, len(weight) // limits.max_groups)
    members = cut(rows, classes, size, rng) if counts.max() >= 2 * size else _ranks(classes)
    groups = Groups.of(rows, weight, classes, members, limits.rank)
    return groups.with_few_directions(limits.min_size), leftover


def pool_with_nearest(groups: Groups, leftover: Sample, limits: Limits) -> Groups:
    """Pool each row with its nearest group, and halve the groups that have grown large."""
    if not len(leftover.weight):
        return groups
    nearest, _ = groups.nearest(to_numpy(leftover.rows), leftover.classes)
    places = np.unique(nearest)
    new = Groups.of(leftover.rows, leftover.weight, leftover.classes, _ranks(nearest), limits.rank)
    new = groups[places].pooled(new, limits.rank).with_few_directions(limits.min_size)
    # A group that has decayed away would not hide a row or two.
    is_hidden = new.counts.round() >= MIN_ROWS_OF_CLASS
    new, places = new[is_hidden], places[is_hidden]
    is_large = new.counts >= 2 * limits.size
    is_large &= np.cumsum(is_large) <= limits.max_groups - len(groups)
    untouched = groups[np.delete(np.arange(len(groups)), places)]
    return Groups.joined([untouched, new[~is_large], *new[is_large].halves()], limits.rank)


def merge_to_limits(groups: Groups, limits: Limits) -> Groups:
    """Merge the groups that are too small, and the nearest while there are too many."""
    while True:
        has_others = np.bincount(groups.classes)[groups.classes] > 1
        is_small = has_others & (groups.counts.round() < limits.min_size)
        n_merges = max(len(groups) - limits.max_groups, int(is_small.sum()))
        if not n_merges:
            return groups
        if not has_others.any():  # more classes than groups
            return groups[np.argsort(-groups.weights, kind="stable")[: limits.max_groups]]
        first, second = _choose_pairs(groups, is_small, has_others, n_merges, limits)
        merged = groups[first].pooled(groups[second], limits.rank)
        merged = merged.with_few_directions(limits.min_size)
        untouched = groups[np.delete(np.arange(len(groups)), [*first, *second])]
        groups = Groups.joined([untouched, merged], limits.rank)


def _choose_pairs(
    groups: Groups, is_small: Array, has_others: Array, count: int, limits: Limits
) -> Array:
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
    """Number the distinct values from 0."""
    return np.unique(values, return_inverse=True)[1]
