"""Mini-batches cut from tensors that already lie on the device."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from .._typing import Array
from ._device import DeviceRows, to_tensor


class Batch(tuple[Tensor, Tensor]):
    """The (X, y) pair that skorch and its callbacks expect, with the rows' weights beside it."""

    weight: Tensor


@dataclass(eq=False)
class Batches(Dataset[tuple[Tensor, Tensor]]):
    """The rows at ``positions``, in equal batches that are dealt anew for each epoch."""

    inputs: DeviceRows
    targets: Tensor
    weight: Array
    positions: Array
    batch_size: int | None
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.n_batches = -(-len(self) // (self.batch_size or len(self)))
        # With this scale, a batch's weighted sum estimates the weighted mean over all rows.
        scaled = self.weight * (self.n_batches / self.weight[self.positions].sum())
        self._weight = to_tensor(scaled, self.targets.device, self.targets.dtype)
        self._whole = self._batch(self._to_index(self.positions)) if self.n_batches == 1 else None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        x, y = self._batch(self._to_index(self.positions[[index]]))
        return x[0], y[0]

    def __iter__(self) -> Iterator[Batch]:
        if self._whole is not None:
            return iter([self._whole])
        shuffled = self._to_index(self.rng.permutation(self.positions))
        return map(self._batch, shuffled.tensor_split(self.n_batches))

    def _to_index(self, positions: Array) -> Tensor:
        return to_tensor(positions, self.inputs.index_device, torch.int64)

    def _batch(self, positions: Tensor) -> Batch:
        on_device = positions.to(self.targets.device)
        batch = Batch((self.inputs[positions], self.targets.index_select(0, on_device)))
        batch.weight = self._weight.index_select(0, on_device)
        return batch
