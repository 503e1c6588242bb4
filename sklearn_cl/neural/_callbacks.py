"""The skorch callbacks for progress bars and loss curves."""

from collections.abc import Sequence
from typing import Any

from skorch.callbacks import Callback
from tqdm.auto import tqdm

from .._typing import Pair


class EpochBar(Callback):
    """One progress bar over a call's epochs."""

    def __init__(self, label: str) -> None:
        self.label = label

    def on_train_begin(self, net: Any, **_: Any) -> None:
        self._bar = tqdm(desc=self.label, total=net.max_epochs, unit="epoch")

    def on_train_end(self, net: Any, **_: Any) -> None:
        self._bar.close()

    def on_epoch_end(self, net: Any, **_: Any) -> None:
        self._bar.set_postfix(loss=net.history[-1, "train_loss"], refresh=False)
        self._bar.update()


class LossRecorder(Callback):
    """Measures the loss on some tasks as training goes on, from one call to the next."""

    def __init__(self, tasks: Sequence[Pair], every: int | None) -> None:
        self.tasks, self.every = tasks, every
        self.steps: list[int] = []
        self.losses: list[list[float]] = []
        self._step = 0

    def on_train_begin(self, net: Any, **_: Any) -> None:
        self._batches = [net.read_rows(X, y) for X, y in self.tasks]
        if not self.steps:
            self._record(net)

    def on_batch_end(self, net: Any, training: bool = False, **_: Any) -> None:
        self._step += training
        if self.every and self._step % self.every == 0:
            self._record(net)

    def on_epoch_end(self, net: Any, **_: Any) -> None:
        if not self.every:
            self._record(net)

    def on_train_end(self, net: Any, **_: Any) -> None:
        self._record(net)
        self._batches = []

    def _record(self, net: Any) -> None:
        if self.steps[-1:] != [self._step]:
            self.steps.append(self._step)
            self.losses.append([net.mean_loss(batches) for batches in self._batches])
