"""Rows and weights as tensors: devices, units, and a module whose weights are one vector."""

from ._device import CPU, resolve_device, send, to_numpy, to_tensor
from ._flat_module import FlatModule, first_tensor, split_matrix
from ._layer import Layer
from ._random_stream import RandomStream
from ._rows import DeviceRows
from ._scaling import Scaling, weighted_moments
from ._switches import backward_in_this_thread, full_precision, quiet_vmap
from ._values import as_stored, from_stored

__all__ = [
    "CPU",
    "DeviceRows",
    "FlatModule",
    "Layer",
    "RandomStream",
    "Scaling",
    "as_stored",
    "backward_in_this_thread",
    "first_tensor",
    "from_stored",
    "full_precision",
    "quiet_vmap",
    "resolve_device",
    "send",
    "split_matrix",
    "to_numpy",
    "to_tensor",
    "weighted_moments",
]
