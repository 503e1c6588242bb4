"""Rows and weights as tensors: devices, units, and a module whose weights are one vector."""

from ._bfloat16 import suits_bfloat16
from ._device import CPU, aligned, resolve_device, send, to_numpy, to_tensor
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
    "aligned",
    "as_stored",
    "backward_in_this_thread",
    "first_tensor",
    "from_stored",
    "full_precision",
    "quiet_vmap",
    "resolve_device",
    "send",
    "split_matrix",
    "suits_bfloat16",
    "to_numpy",
    "to_tensor",
    "weighted_moments",
]
