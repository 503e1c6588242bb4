"""Mini-batches cut from tensors that already lie on the device."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from .._typing import Array
from ._device import DeviceRows, send, to_tensor


class Batch(tuple[Tensor, Tensor]):
    """The (X, y) pair that skorch and its callbacks expect, with the rows' weights beside it."""

    weight: Tensor


class OldRows(NamedTuple):
    """A replay buffer on the device. Its weights are relative to the total of the new rows."""

    inputs: Tensor
    targets: Tensor
    weight: Tensor


@dataclass(eq=False)
class Batches(Dataset[tuple[Tensor, Tensor]]):
    """The rows at ``positions``, in equal batches that are dealt anew for each epoch.

    Each batch is joined by half as many of the ``old`` rows, or by all if it is the only one.
    """

    inputs: DeviceRows
    targets: Tensor
    weight: Array
    positions: Array
    batch_size: int | None
    rng: np.random.Generator
    old: OldRows | None = None

    def __post_init__(self) -> None:
        self.n_batches = -(-len(self) // (self.batch_size or len(self)))
        # With this scale, a batch's weighted sum estimates the weighted mean over all rows.
        scaled = self.weight * (self.n_batches / self.weight[self.positions].sum())
        self._weight = to_tensor(scaled, self.targets.device, self.targets.dtype)
        self._whole = None
        if self.n_batches == 1:
            self._whole = self._batch(self._to_index(self.positions))
            if self.old is not None:
                self._whole = self._joined(self._whole, torch.arange(len(self.old.weight)))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        x, y = self._batch(self._to_index(self.positions[[index]]))
        return x[0], y[0]

    def __iter__(self) -> Iterator[Batch]:
        if self._whole is not None:
            return iter([self._whole])
        shuffled = self._to_index(self.rng.permutation(self.positions))
        batches = map(self._batch, shuffled.tensor_split(self.n_batches))
        if self.old is None:
            return batches
        n_old = len(self.old.weight)
        per_batch = min(-(-len(self) // (2 * self.n_batches)), n_old)
        picks = np.resize(self.rng.permutation(n_old), (self.n_batches, per_batch))
        return map(self._joined, batches, to_tensor(picks, self.targets.device))

    def _joined(self, new: Batch, picks: Tensor) -> Batch:
        assert self.old is not None
        inputs, targets, weight = (values[picks] for values in self.old)
        batch = Batch((torch.cat([new[0], inputs]), torch.cat([new[1], targets])))
        batch.weight = torch.cat([new.weight, weight * (len(self.old.weight) / len(picks))])
        return batch

    def _to_index(self, positions: Array) -> Tensor:
        return to_tensor(positions, self.inputs.index_device, torch.int64)

    def _batch(self, positions: Tensor) -> Batch:
        on_device = send(positions, self.targets.device)
        batch = Batch((self.inputs[positions], self.targets.index_select(0, on_device)))
        batch.weight = self._weight.index_select(0, on_device)
        return batch
