"""Groups of rows, each known only by its weight, mean, variances and leading directions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...._storage import record
from ...._utils.rows import block_slices
from ...._utils.typing import Array
from ..._tuned import MIN_ROWS_OF_CLASS, OUTLIER_REACH, ROWS_PER_DIRECTION
from ...tensors import CPU, to_numpy, to_tensor

# Larger eigenproblems are solved on a subspace, which is this much wider than what is wanted.
_MAX_DIRECT_ORDER = 48
_OVERSAMPLING = 8
_POWER_STEPS = 2


@record("groups")
@dataclass(frozen=True, eq=False)
class Groups:
    """Every field has an entry for each group. All algebra is torch's, whose threads are awake."""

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
            parts = mean[:, 0], torch.linalg.vecdot(values, values, dim=1), _leading(values, rank)
            moments.append([to_numpy(part) for part in parts])
        stacked = map(np.concatenate, zip(*moments, strict=True))
        return cls(classes[table[:, 0]], counts.astype(float), weights, *stacked)

    @classmethod
    def joined(cls, parts: Sequence[Self], rank: int) -> Self:
        fields = (vars(part.of_rank(rank)).values() for part in parts)
        return cls(*map(np.concatenate, zip(*fields, strict=True)))

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(values[index] for values in vars(self).values()))

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in vars(self).values())

    @property
    def width(self) -> int:
        return int(self.means.shape[1])

    def of_rank(self, rank: int) -> Self:
        missing = rank - self.directions.shape[1]
        if missing <= 0:
            return replace(self, directions=self.directions[:, :rank])
        return replace(self, directions=np.pad(self.directions, [(0, 0), (0, missing), (0, 0)]))

    def blurred(self, min_size: int) -> Self:
        """Keep far fewer directions than rows, which could otherwise be worked out from them."""
        allowed = np.where(self.counts.round() >= min_size, self.counts // ROWS_PER_DIRECTION, 0)
        is_kept = np.arange(self.directions.shape[1]) < allowed[:, None]
        return replace(self, directions=self.directions * is_kept[..., None])

    def with_zeros(self, place: int, count: int) -> Self:
        """Insert columns that were zero on all rows."""
        names = "means", "variances", "directions"
        wider = {name: np.insert(getattr(self, name), [place] * count, 0, -1) for name in names}
        return replace(self, **wider)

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
        directions = to_numpy(_leading(to_tensor(np.concatenate(rows, axis=1), CPU), rank))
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


def _leading(rows: Tensor, rank: int) -> Tensor:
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
