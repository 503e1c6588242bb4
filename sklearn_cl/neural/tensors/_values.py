"""A module's buffers and other tensors as numpy arrays, whatever their type and layout."""

from typing import Any

import torch
from torch import Tensor

from ._device import CPU, to_numpy


def as_stored(tensor: Tensor) -> Any:
    """Return an array, or a dict of arrays for a tensor that numpy has no form of."""
    tensor = tensor.detach().resolve_conj().cpu()
    if tensor.layout == torch.strided:
        if tensor.dtype == torch.bfloat16:
            return {"values": to_numpy(tensor), "dtype": "bfloat16"}
        return tensor.numpy().copy()
    entries = tensor.to_sparse_coo().coalesce()
    is_blocked = tensor.layout in {torch.sparse_bsr, torch.sparse_bsc}
    return {
        "indices": as_stored(entries.indices()),
        "values": as_stored(entries.values()),
        "shape": tuple(tensor.shape),
        "layout": str(tensor.layout).removeprefix("torch."),
        "blocksize": tuple(tensor.values().shape[1:3]) if is_blocked else None,
    }


def from_stored(stored: Any, device: torch.device = CPU) -> Tensor:
    if not isinstance(stored, dict):
        return torch.tensor(stored, device=device)
    values = from_stored(stored["values"], device)
    if "layout" not in stored:
        return values.to(torch.bfloat16)
    indices = from_stored(stored["indices"], device)
    entries = torch.sparse_coo_tensor(indices, values, stored["shape"], check_invariants=True)
    layout = getattr(torch, stored["layout"])
    return entries.coalesce().to_sparse(layout=layout, blocksize=stored["blocksize"])
