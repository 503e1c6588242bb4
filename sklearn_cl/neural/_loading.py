"""Reading the items of a Dataset a batch at a time, in this process or in workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from .._core.items import ItemRows
from .._typing import Array
from ._devices import CPU, RandomStream


def loaded(
    items: ItemRows, batches: Sequence[Array], dtype: np.dtype[Any], rng: np.random.Generator
) -> Iterator[Array]:
    """Yield the values of each batch of row numbers, with few batches in memory at a time."""
    seeds = rng.integers(2**63, size=len(batches) + 1)
    reader = _BatchReader(items, batches, dtype, seeds)
    results: Iterator[Tensor | Exception] = map(reader.__getitem__, range(len(batches)))
    if items.n_jobs and len(batches) > 1:
        n_workers = min(joblib.effective_n_jobs(items.n_jobs), len(batches))
        generator = torch.Generator().manual_seed(int(seeds[-1]))
        results = iter(DataLoader(reader, None, num_workers=n_workers, generator=generator))
    try:
        for result in results:
            if isinstance(result, Exception):
                raise result
            yield result.numpy()
    finally:
        del results  # which ends the workers, even while an error's traceback is held


@dataclass(frozen=True, eq=False)
class _BatchReader(Dataset[Tensor | Exception]):
    """Each batch has its own seed, so the number of workers has no say in what torch draws."""

    items: ItemRows
    batches: Sequence[Array]
    dtype: np.dtype[Any]
    seeds: Array

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Tensor | Exception:
        """An error is returned, as torch would bury its message in a worker's traceback."""
        try:
            with RandomStream(CPU, np.random.default_rng(self.seeds[index])).installed():
                return torch.from_numpy(np.asarray(self.items[self.batches[index]], self.dtype))
        except (TypeError, ValueError) as error:
            return error
