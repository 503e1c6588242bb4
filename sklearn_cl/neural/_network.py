"""The weights of a net as plain arrays, and how they grow and predict."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import torch

from .._core.backend import Call
from .._core.calibration import Calibration
from .._typing import Array, Table
from ..features import NetInputs
from ._devices import CPU, Autocast, to_numpy
from ._flat_module import FlatModule, Layer
from ._rows import DeviceRows, Scaling


@dataclass(frozen=True, eq=False)
class Network(ABC):
    """A net with its trained weights in ``theta``. A trained output layer comes last."""

    theta: Array
    layers: tuple[Layer, ...]
    input_scaling: Scaling = field(default_factory=Scaling, kw_only=True)
    net_inputs: NetInputs | None = field(default=None, kw_only=True)
    """What turns a raw table into the first layer's inputs, unless X is plain numbers."""
    target_scaling: Scaling = field(default_factory=Scaling, kw_only=True)
    """From a regressor's y to the units in which the net is trained."""
    is_binary: bool = field(default=False, kw_only=True)
    """Whether the one output stands for two classes, the second on its positive side."""
    temperature: float = field(default=1.0, kw_only=True)
    """A classifier's probabilities are softmax(outputs / temperature)."""
    calibration: Calibration | None = field(default=None, kw_only=True)
    """What takes the temperature's place, once enough rows have been held out."""
    offsets: Array | None = field(default=None, kw_only=True)
    """What turns a classifier's outputs into its scores, if they are not those already."""

    codes_classes_by_sign: ClassVar[bool] = False
    """Whether targets are ±1 under every loss, with one output for two classes."""
    reads_raw_tables: ClassVar[bool] = False
    has_automatic_ridge: ClassVar[bool] = False
    """A ridge that grows with the noise would wear away weights that are pretrained."""

    @classmethod
    def count_outputs(cls, call: Call) -> int:
        """Return how many outputs such a net needs for the call's classes or targets."""
        is_binary = call.labels is not None and not call.is_multilabel and call.n_outputs <= 2
        return 1 if is_binary and cls.codes_classes_by_sign else call.n_outputs

    @property
    def n_outputs(self) -> int:
        return self.layers[-1].n_outputs

    @property
    def grows_last_layer(self) -> bool:
        """Whether the last of the ``layers`` gives the outputs, and gains a row for a new one."""
        return True

    @property
    def is_hidden(self) -> Array:
        """For each layer, whether other trained or fixed weights follow it."""
        return np.arange(len(self.layers)) < len(self.layers) - self.grows_last_layer

    @abstractmethod
    def adam_rates(self, move: float, solves_head: bool = False) -> list[float]:
        """Return each layer's rate, at which a step moves a unit by about ``move``.

        Only a user's module has other rates under a solved head.
        """

    @abstractmethod
    def to_module(self, device: torch.device) -> FlatModule:
        """Return a torch module with a copy of the weights, in eval mode."""

    def device_rows(self, X: Table, rows: Array, device: torch.device) -> DeviceRows:
        """Return what gives these rows as the net takes them. It reads none of them yet."""
        return DeviceRows(X, rows, self.input_scaling, self.theta.dtype, device)

    @property
    def is_pretrained(self) -> bool:
        return False

    @property
    def suits_rehearsal(self) -> bool:
        """Whether its rows are so simple that drawn ones pass for real."""
        return True

    @property
    def last_layer(self) -> Array:
        """Its weights, with a row for each output and any bias in the last column."""
        last = self.layers[-1]
        return self.theta[-last.size :].reshape(last.shape)

    def with_last_layer(self, matrix: Array) -> Self:
        """Replace the last layer's weights by ones for the same inputs."""
        last = self.layers[-1]
        theta = np.concatenate([self.theta[: -last.size], matrix.ravel()], dtype=self.theta.dtype)
        layers = (*self.layers[:-1], last._replace(n_outputs=len(matrix)))
        return replace(self, theta=theta, layers=layers)

    def with_last_bias(self) -> Self:
        """Give the last layer a bias, if it has none."""
        return self

    def mixed_precision(
        self, module: FlatModule, inputs: DeviceRows, batch_size: int | None
    ) -> Autocast:
        """Return the autocast under which to train, which may be none."""
        return nullcontext

    def can_have(self, n_outputs: int) -> bool:
        return True

    def device_for(self, device: torch.device) -> torch.device:
        """Return where to run, if the user asks for ``device``. MPS has no float64."""
        return CPU if device.type == "mps" and self.theta.dtype == np.float64 else device

    def grown(self, n_outputs: int, bias: float, rng: np.random.Generator) -> Self:
        """Append outputs that give the constant ``bias``."""
        if n_outputs == self.n_outputs:
            return self
        last = self.layers[-1]
        rows = np.zeros((n_outputs - self.n_outputs, last.shape[1]))
        rows[:, last.n_inputs :] = bias
        return self.with_last_layer(np.vstack([self.last_layer, rows]))

    def with_inputs(self, net_inputs: NetInputs) -> Self:
        """Give each new entry a column of zeros in the first layer, so that no output changes."""
        first = self.layers[0]
        count = len(net_inputs.entries) - first.n_inputs
        theta = np.insert(self.theta, first.places_of_new_inputs(count), 0) if count else self.theta
        layers = (first._replace(n_inputs=len(net_inputs.entries)), *self.layers[1:])
        return replace(
            self, theta=theta, layers=layers, net_inputs=net_inputs, input_scaling=Scaling()
        )

    def trained_as(self, module: FlatModule) -> Self:
        """Return the net with the weights that training has left in its module."""
        return replace(self, theta=to_numpy(module.to_theta(module.weights)))

    def outputs(self, X: Table, rows: Array, device: torch.device) -> Array:
        """Return (len(rows), n_outputs) in the net's own units, or two columns if it is binary."""
        return np.vstack(list(self.output_blocks(X, rows, device)))

    def output_blocks(self, X: Table, rows: Array, device: torch.device) -> Iterator[Array]:
        device = self.device_for(device)
        module = self.to_module(device)
        for _, x in self.device_rows(X, rows, device).blocks(module.values_per_inference):
            with torch.no_grad():
                values = to_numpy(module(x)).astype(np.float64)
            yield self.by_class(values)

    def by_class(self, values: Array) -> Array:
        """Give each of two classes an output, if they share one."""
        return values * [-0.5, 0.5] if self.is_binary else values
