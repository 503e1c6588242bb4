"""The learning rate over a call's steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from .._tuned import WARM_UP_SHARE


def warm_up_then_fall(n_steps: int, step: int) -> float:
    """Return the share of the peak rate, when ``step`` of the steps have been taken."""
    rising = (step + 1) / (WARM_UP_SHARE * n_steps)
    falling = (1 - step / n_steps) / (1 - WARM_UP_SHARE)
    return max(min(rising, falling, 1.0), 0.0)


class LinearSchedule(LambdaLR):
    """Between steps the optimizer shows its peak rates, so that a callback may set those."""

    def __init__(self, optimizer: Optimizer, n_steps: int) -> None:
        super().__init__(optimizer, partial(warm_up_then_fall, n_steps))
        self._show(self.base_lrs)

    def step_optimizer(self, closure: Callable[[], Any] | None) -> None:
        peaks = [group["lr"] for group in self.optimizer.param_groups]
        rates = zip(self.get_last_lr(), peaks, self.base_lrs, strict=True)
        self._show([rate * (peak / base) for rate, peak, base in rates])
        self.optimizer.step(closure)
        self.step()
        self._show(peaks)

    def _show(self, rates: list[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
