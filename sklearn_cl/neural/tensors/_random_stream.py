"""Seeded randomness for code that draws from torch's global generators, such as dropout."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ._device import CPU
from ._switches import PROCESS_LOCK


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
