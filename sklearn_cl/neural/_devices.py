"""Devices, and torch's global switches and random generators."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._core.items import tensor_as_array
from .._typing import Array

# Choosing a device, and moving arrays to it and back.

CPU = torch.device("cpu")
_ALIGNMENT_BYTES = 64
to_numpy = tensor_as_array
Autocast = Callable[[], AbstractContextManager[Any]]
"""Makes the context in which a module runs in lower precision. ``nullcontext`` means none."""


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
    """Like ``to_tensor``, at an aligned address: how BLAS rounds can depend on where it starts."""
    tensor = to_tensor(array, like.device, like.dtype)
    return tensor.clone() if tensor.data_ptr() % _ALIGNMENT_BYTES else tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor. From pinned memory, the host need not wait for a GPU to take it."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


# A module's buffers and other tensors as numpy arrays, whatever their type and layout.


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


# Where the large products of a training step are taken in bfloat16.

# Below this many multiply-adds, converting costs as much as it saves.
_MIN_PRODUCT = 2**23
# Not measured: a smaller step waits for the host, to which the conversions only add.
_MIN_PRODUCT_ON_GPU = 2**29


def suits_bfloat16(like: Tensor, multiply_adds: float) -> bool:
    """Whether a product gains by it. A processor with instructions for it is much faster."""
    is_large = multiply_adds >= _MIN_PRODUCT and like.dtype == torch.float32
    return is_large and like.is_cpu and bool(torch.backends.mkldnn.enabled) and _has_instructions()


def suits_autocast(like: Tensor, multiply_adds: float) -> bool:
    """Whether a module's whole step gains by bfloat16. A GPU has units for it from Ampere on."""
    if not like.is_cuda:
        return suits_bfloat16(like, multiply_adds)
    is_large = multiply_adds >= _MIN_PRODUCT_ON_GPU and like.dtype == torch.float32
    return is_large and torch.cuda.is_bf16_supported(including_emulation=False)


@cache
def _has_instructions() -> bool:
    # Older versions do not tell.
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.backends.mkldnn.is_available() and bool(capabilities.get("avx512_bf16"))


# torch's switches that a call needs set. Those that hold for all threads are set under a lock.

PROCESS_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child would wait forever for a thread that it lacks
    os.register_at_fork(
        before=PROCESS_LOCK.acquire,
        after_in_parent=PROCESS_LOCK.release,
        after_in_child=PROCESS_LOCK.release,
    )


@contextmanager
def backward_in_this_thread() -> Iterator[None]:
    """torch hands a GPU's backward pass to a thread that warns if a matrix product comes first."""
    with torch.autograd.set_multithreading_enabled(False):
        yield


@contextmanager
def full_precision(device: torch.device) -> Iterator[Autocast]:
    """Switch the caller's autocast off, as sums need all their digits. Yield a way to resume it."""
    kind = device.type
    if not (torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)):
        yield nullcontext
        return
    with torch.autocast(kind, enabled=False):
        yield partial(torch.autocast, kind, torch.get_autocast_dtype(kind))


@contextmanager
def quiet_vmap() -> Iterator[None]:
    """Hide torch's warning that it loops over an operation which it cannot batch."""
    with PROCESS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        yield


@contextmanager
def plain_attention() -> Iterator[None]:
    """Use the kernel that can be differentiated twice."""
    with PROCESS_LOCK, sdpa_kernel(SDPBackend.MATH):
        yield


@contextmanager
def plain_recurrence() -> Iterator[None]:
    """Avoid the fused kernels, which move the weights elsewhere and cannot do every derivative."""
    backends: list[Any] = [torch.backends.cudnn, torch.backends.mkldnn]
    with PROCESS_LOCK:
        before = [backend.enabled for backend in backends]
        try:
            for backend in backends:
                backend.enabled = False
            yield
        finally:
            for backend, enabled in zip(backends, before, strict=True):
                backend.enabled = enabled


# Seeded randomness for code that draws from torch's global generators, such as dropout.


@dataclass(eq=False)
class _Holder:
    state: Tensor


# Who has a claim on each device's generator. The process comes first, and the last has it.
_HOLDERS: dict[torch.device, list[_Holder]] = {}


class RandomStream:
    """Borrows the generators for a moment at a time, so that threads can take turns with them."""

    def __init__(self, device: torch.device, rng: np.random.Generator) -> None:
        seed = int(rng.integers(2**63))
        self._holders = {
            each: _Holder(torch.Generator(each).manual_seed(seed).get_state())
            for each in {CPU, device}
        }

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Draw from this stream, while no other can."""
        with PROCESS_LOCK, self.installed():
            yield

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Draw from this stream, and keep no other waiting: for code that may itself wait."""
        with PROCESS_LOCK:
            for device, holder in self._holders.items():
                now = _get_state(device)
                holders = _HOLDERS.setdefault(device, [_Holder(now)])
                holders[-1].state = now
                holders.append(holder)
                _set_state(device, holder.state)
        try:
            yield
        finally:
            with PROCESS_LOCK:
                for device, holder in self._holders.items():
                    holders = _HOLDERS[device]
                    holders[-1].state = _get_state(device)
                    holders.remove(holder)
                    _set_state(device, holders[-1].state)


def _get_state(device: torch.device) -> Tensor:
    if device == CPU:
        return torch.get_rng_state()
    return torch.get_device_module(device).get_rng_state(device)


def _set_state(device: torch.device, state: Tensor) -> None:
    if device == CPU:
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)
