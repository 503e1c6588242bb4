"""Rows of X on their way to a device, in the units in which a net takes them."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import joblib
import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from .._core.checks import check_no_overflow
from .._core.items import ItemRows
from .._core.rows import block_slices, to_dense
from .._storage import record
from .._typing import Array, Table
from ._devices import CPU, RandomStream, send, to_tensor
from ._tuned import FAR_FROM_ZERO

# The units in which a net takes X and gives y.

# Rows come in random order, and this many fix the units well enough.
_SAMPLE_ROWS = 4096


@record("scaling")
@dataclass(frozen=True, eq=False)
class Scaling:
    """The map (values − shift) / unit."""

    shift: Array | float = 0.0
    unit: Array | float = 1.0
    is_provisional: bool = False
    """Whether all rows so far equal ``shift``. They are then zero in any unit."""

    @property
    def is_mild(self) -> bool:
        """Whether it is one multiplication, by a number that float32 holds with room to spare."""
        return not np.any(self.shift) and isinstance(self.unit, float) and 1e-9 < self.unit < 1e9

    def equals(self, other: Self) -> bool:
        return np.array_equal(self.shift, other.shift) and np.array_equal(self.unit, other.unit)

    def apply(self, values: Array) -> Array:
        return (values - self.shift) / self.unit

    def invert(self, values: Array) -> Array:
        return values * self.unit + self.shift

    @classmethod
    def of_inputs(cls, X: Table, rows: Array, weight: Array) -> tuple[Self, Array]:
        """Return a scaling with one unit for all columns, and the scaled rows' mean.

        A unit per column would blow up a column that only later tasks use. Only columns
        far from zero are shifted: zeros that stay zeros keep tasks out of each other's way.
        """
        mean, variance = weighted_moments(X, rows[:_SAMPLE_ROWS], weight[:_SAMPLE_ROWS])
        if not variance.any():
            return cls(mean, float(np.sqrt(np.mean(mean**2))) or 1.0, True), np.zeros_like(mean)
        is_far = np.abs(mean) > FAR_FROM_ZERO * np.sqrt(variance)
        shift = np.where(is_far, mean, 0)
        scaling = cls(shift, float(np.sqrt(np.mean(variance + (mean - shift) ** 2))) or 1.0)
        return scaling, scaling.apply(mean)

    def with_final_unit(self, X: Table, rows: Array, weight: Array) -> Self:
        """Fix a provisional unit, at the first rows that differ. Any other stays as it is."""
        if not self.is_provisional:
            return self
        mean, variance = weighted_moments(X, rows[:_SAMPLE_ROWS], weight[:_SAMPLE_ROWS])
        unit = float(np.sqrt(np.mean(variance + (mean - self.shift) ** 2)))
        return type(self)(self.shift, unit) if unit else self


def weighted_moments(X: Table, rows: Array, weight: Array) -> tuple[Array, Array]:
    """Return each column's mean and variance over these rows."""
    share = weight / weight.sum()
    origin = to_dense(X[rows[:1]], np.float64)[0]
    offset, squares = np.zeros((2, len(origin)))
    with np.errstate(over="ignore", invalid="ignore"):
        for block in block_slices(len(rows), len(origin)):
            values = to_dense(X[rows[block]], np.float64) - origin
            offset += share[block] @ values
            squares += share[block] @ values**2
    check_no_overflow(squares)
    return origin + offset, np.maximum(squares - offset**2, 0)


# Rows of X on their way to a device.

# Larger inputs stay where they are, and reach the device one batch at a time.
_MAX_RESIDENT_BYTES = 2**28
_GPU_BLOCK_FACTOR = 8
# Converting a block makes several float64 copies of it.
_CONVERSION_COPIES = 16
# This caps a block of a Dataset at 256 items, as each worker reads a few blocks ahead.
_LEAST_ITEM_WIDTH = 2**16


class DeviceRows:
    """Gives some ``rows`` of X, scaled, as dense tensors of shape (n, *row_shape) on a device.

    X has a vector for each row. A *position* is a place in ``rows``, and not in X.
    ``dtype`` is the net's precision. Rows have it too, unless they are tokens.
    """

    def __init__(
        self,
        X: Table,
        rows: Array,
        scaling: Scaling,
        dtype: Any,
        device: torch.device,
        row_shape: tuple[int, ...] | None = None,
        are_tokens: bool = False,
    ) -> None:
        self._X, self._rows, self._scaling, self._dtype = X, rows, scaling, np.dtype(dtype)
        self._row_dtype = np.dtype(np.int64) if are_tokens else self._dtype
        self.device, self.are_tokens = device, are_tokens
        self.width: int = X.shape[1]
        self.row_shape = row_shape or (self.width,)
        self._resident: Tensor | None = None
        # Such rows need no float64, and are as quick to read where they are as from a copy.
        self._are_ready = (
            isinstance(X, np.ndarray)
            and X.dtype == self._row_dtype
            and X.flags.c_contiguous
            and scaling.is_mild
        )
        # torch warns of an array that is read-only.
        self._shared = torch.from_numpy(X) if self._are_ready and X.flags.writeable else None

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, positions: Tensor) -> Tensor:
        """``positions`` lie on ``index_device``."""
        if self._resident is None:
            return next(self._read_each([self._rows[positions.numpy()]]))
        return self._resident.index_select(0, positions)

    def batches(self, positions: Sequence[Tensor], rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the rows at each of the ``positions``. ``rng`` seeds a Dataset's augmentation."""
        if not self.is_dataset:
            return map(self.__getitem__, positions)
        return self._read_each([self._rows[each.numpy()] for each in positions], rng)

    def take(self, positions: Array) -> Tensor:
        """Like indexing, for positions in a numpy array."""
        return self[to_tensor(positions, self.index_device)]

    @property
    def index_device(self) -> torch.device:
        return CPU if self._resident is None else self.device

    @property
    def row_bytes(self) -> int:
        return self.width * self._row_dtype.itemsize

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self._X)

    @property
    def is_dataset(self) -> bool:
        return isinstance(self._X, ItemRows)

    def subset(self, positions: Array) -> Self:
        part = copy(self)
        part._rows = self._rows[positions]
        part._resident = None if self._resident is None else self.take(positions)
        return part

    def preload(self) -> None:
        """Copy the rows to the device once, if they are a dense array and few enough."""
        if self.is_sparse or self.is_dataset or (self._are_ready and self.device.type == "cpu"):
            return
        if len(self) * self.row_bytes > _room_for_rows(self.device):
            return
        dtype = getattr(torch, self._row_dtype.name)
        resident = torch.empty((len(self), *self.row_shape), dtype=dtype, device=self.device)
        for block in block_slices(len(self), _CONVERSION_COPIES * self.width):
            resident[block] = self._read(self._rows[block])
        self._resident = resident

    def as_tensor(self, values: Array) -> Tensor:
        """Put other values, such as targets, on the rows' device, in the net's precision."""
        return send(to_tensor(values, CPU, getattr(torch, self._dtype.name)), self.device)

    def blocks(self, width: int) -> Iterator[tuple[slice, Tensor]]:
        """Yield (positions, rows), in blocks sized for ``width`` working values per row."""
        width = max(width, self.width) // (_GPU_BLOCK_FACTOR if self.device.type == "cuda" else 1)
        blocks = list(block_slices(len(self), max(width, _LEAST_ITEM_WIDTH * self.is_dataset)))
        if self._resident is not None:
            return zip(blocks, map(self._resident.__getitem__, blocks), strict=True)
        return zip(blocks, self._read_each([self._rows[block] for block in blocks]), strict=True)

    def _read_each(
        self, groups: Sequence[Array], rng: np.random.Generator | None = None
    ) -> Iterator[Tensor]:
        """Yield a tensor for each group of row numbers of X."""
        if not self.is_dataset:
            return map(self._read, groups)
        dtype = np.dtype(np.float64) if self.are_tokens else self._dtype
        arrays = _load_items(self._X, groups, dtype, rng or np.random.default_rng(0))
        return map(self._to_device, arrays)

    def _read(self, rows: Array) -> Tensor:
        if self._shared is None or self.are_tokens:
            return self._to_device(self._X[rows])
        return self._to_device(self._shared.index_select(0, torch.from_numpy(rows)).numpy())

    def _to_device(self, block: Any) -> Tensor:
        """Scale a block that has been copied out of X, and send it to the device."""
        if self._scaling.is_mild and not self.are_tokens:  # the same digits, whatever X's type
            with np.errstate(over="ignore"):
                tensor = torch.from_numpy(to_dense(block, self._dtype))
            if self._scaling.unit != 1:
                tensor *= 1 / float(self._scaling.unit)
        else:
            # Scaling first lets float32 hold values that it could not as they came.
            exact = self._scaling.apply(to_dense(block, np.float64))
            with np.errstate(over="ignore", invalid="ignore"):
                values = exact.astype(self._row_dtype, copy=False)
            if values.dtype.kind == "i" and (values != exact).any():
                raise ValueError("module takes integer tokens, but X holds other numbers.")
            tensor = torch.from_numpy(values)
        return send(tensor.view(-1, *self.row_shape), self.device)


def _room_for_rows(device: torch.device) -> int:
    if device.type == "cuda":
        # The driver counts as used what torch has cached, and would hand out again.
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return (torch.cuda.mem_get_info(device)[0] + cached) // 2
    return _MAX_RESIDENT_BYTES


def _load_items(
    items: ItemRows, batches: Sequence[Array], dtype: np.dtype[Any], rng: np.random.Generator
) -> Iterator[Array]:
    """Yield a Dataset's values for each batch of row numbers, holding few at a time."""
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
