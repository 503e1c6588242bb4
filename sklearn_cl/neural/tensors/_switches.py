"""torch's switches that a call needs set. Those that hold for all threads are set under a lock."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

PROCESS_LOCK = threading.RLock()


@contextmanager
def backward_in_this_thread() -> Iterator[None]:
    """torch hands a GPU's backward pass to a thread that warns if a matrix product comes first."""
    with torch.autograd.set_multithreading_enabled(False):
        yield


@contextmanager
def full_precision(device: torch.device) -> Iterator[Callable[[], AbstractContextManager[Any]]]:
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
