"""Choosing a device, and moving arrays to it and back."""

import torch
from torch import Tensor

from ..._utils.typing import Array

CPU = torch.device("cpu")
_ALIGNMENT_BYTES = 64


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device to use, or say why it cannot be."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(
            f"device={device!r} cannot be used here ({reason}). Use device='auto' or 'cpu'."
        ) from error


def to_tensor(array: Array, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Return a tensor that must not be written to, as it may share the array's memory."""
    # The type changes first, as not every device has float64.
    if not (array.flags.c_contiguous and array.flags.writeable):
        array = array.copy()
    return torch.as_tensor(array, dtype=dtype).to(device)


def aligned(array: Array, like: Tensor) -> Tensor:
    """How BLAS rounds can depend on where an array starts, which changes when it is stored."""
    tensor = to_tensor(array, like.device, like.dtype)
    return tensor.clone() if tensor.data_ptr() % _ALIGNMENT_BYTES else tensor


def to_numpy(tensor: Tensor) -> Array:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor. From pinned memory, the host need not wait for a GPU to take it."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
