"""Choosing a device, and moving arrays to it and back."""

import numpy as np
import torch
from torch import Tensor

from ..._utils.typing import Array

CPU = torch.device("cpu")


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
    return torch.as_tensor(np.require(array, requirements=["C", "W"]), dtype=dtype).to(device)


def to_numpy(tensor: Tensor) -> Array:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor. From pinned memory, the host need not wait for a GPU to take it."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
