"""Mini-batches cut from tensors that already lie on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..._utils.typing import Array
from ..memory import ExtraRows, Rows
from ..tensors import DeviceRows, send, to_tensor


class Batch(tuple[Tensor, Tensor]):
    """The (X, y) pair that skorch and its callbacks expect, with the rows' weights beside it."""

    weight: Tensor
    positions: Tensor
    """Which of the call's own rows it begins with. Any extra rows follow those."""


@dataclass(eq=False)
class Batches(Dataset[tuple[Tensor, Tensor]]):
    """The rows at ``positions``, in equal batches that are dealt anew for each epoch."""

    inputs: DeviceRows
    targets: Tensor
    weight: Array
    positions: Array
    batch_size: int | None
    rng: np.random.Generator
    extra_rows: Sequence[ExtraRows] = ()

    def __post_init__(self) -> None:
        self.n_batches = -(-len(self) // (self.batch_size or len(self)))
        self.withhold(self.positions[:0])

    def withhold(self, positions: Array) -> None:
        """Give these rows no weight, and all others theirs."""
        weight = self.weight.copy()
        weight[positions] = 0
        # With this scale, a batch's weighted sum estimates the weighted mean over all rows.
        scaled = weight * (self.n_batches / weight[self.positions].sum())
        self._weight = to_tensor(scaled, self.targets.device, self.targets.dtype)
        self._whole = self._batch(self._to_index(self.positions)) if self.n_batches == 1 else None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        x, y = self._batch(self._to_index(self.positions[[index]]))
        return x[0], y[0]

    def __iter__(self) -> Iterator[Batch]:
        if self._whole is None:
            shuffled = self._to_index(self.rng.permutation(self.positions))
            batches: Iterator[Batch] = map(self._batch, shuffled.tensor_split(self.n_batches))
        else:
            batches = iter([self._whole])
        extra = [deal(self.n_batches, len(self), self.rng) for deal in self.extra_rows]
        return map(_joined, batches, *extra) if extra else batches

    def _to_index(self, positions: Array) -> Tensor:
        return to_tensor(positions, self.inputs.index_device, torch.int64)

    def _batch(self, positions: Tensor) -> Batch:
        on_device = send(positions, self.targets.device)
        batch = Batch((self.inputs[positions], self.targets.index_select(0, on_device)))
        batch.weight, batch.positions = self._weight.index_select(0, on_device), positions
        return batch


def _joined(own: Batch, *extra: Rows) -> Batch:
    inputs, targets, weight = map(torch.cat, zip((*own, own.weight), *extra, strict=True))
    batch = Batch((inputs, targets))
    batch.weight, batch.positions = weight, own.positions
    return batch
