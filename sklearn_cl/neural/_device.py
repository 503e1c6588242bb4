"""Choosing a device, and moving rows to it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .._rows import block_slices, to_dense
from .._typing import Array, Table
from ._scaling import Scaling

# Larger inputs stay where they are, and reach the device one batch at a time.
_MAX_RESIDENT_BYTES = 2**30


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device to use, or say why it cannot be."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(
            f"device={device!r} cannot be used here ({reason}). Use device='auto' or 'cpu'."
        ) from error


def to_tensor(array: Array, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Return a tensor that must not be written to, as it may share the array's memory."""
    return torch.as_tensor(np.require(array, requirements=["C", "W"]), dtype=dtype, device=device)


def to_numpy(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()


class DeviceRows:
    """Some rows of X, scaled, as dense tensors on a device."""

    def __init__(
        self, X: Table, rows: Array, scaling: Scaling, dtype: Any, device: torch.device
    ) -> None:
        self._X, self._rows, self._scaling, self._dtype = X, rows, scaling, np.dtype(dtype)
        self.device = device
        self.width: int = X.shape[1]
        self._resident: Tensor | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, positions: Tensor) -> Tensor:
        """``positions`` lie on ``index_device``."""
        if self._resident is None:
            return self._read(self._rows[positions.numpy()])
        return self._resident.index_select(0, positions)

    @property
    def index_device(self) -> torch.device:
        return torch.device("cpu") if self._resident is None else self.device

    def preload(self) -> None:
        """Copy the rows to the device once, if they are dense and few enough."""
        n_bytes = len(self) * self.width * self._dtype.itemsize
        if sparse.issparse(self._X) or n_bytes > _MAX_RESIDENT_BYTES:
            return
        dtype = getattr(torch, self._dtype.name)
        resident = torch.empty((len(self), self.width), dtype=dtype, device=self.device)
        for block in block_slices(len(self), 16 * self.width):
            resident[block] = self._read(self._rows[block])
        self._resident = resident

    def alongside(self, values: Array) -> Tensor:
        """Put other values on the rows' device, in their precision."""
        return to_tensor(values, self.device, getattr(torch, self._dtype.name))

    def blocks(self, width: int) -> Iterator[tuple[slice, Tensor]]:
        """Yield (positions, rows), in blocks sized for ``width`` working values per row."""
        for block in block_slices(len(self), max(width, self.width)):
            resident = self._resident
            yield block, self._read(self._rows[block]) if resident is None else resident[block]

    def _read(self, rows: Array) -> Tensor:
        # Scaling first lets float32 hold values that it could not as they came.
        values = self._scaling.apply(to_dense(self._X[rows], np.float64))
        with np.errstate(over="ignore"):
            return to_tensor(values.astype(self._dtype, copy=False), self.device)
