"""The weights of a net as plain arrays, and how they grow and predict."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch

from .._typing import Array, Table
from ._device import DeviceRows, to_numpy
from ._layer import Layer
from ._module import FlatModule
from ._scaling import Scaling


@dataclass(frozen=True, eq=False)
class Network(ABC):
    """A net with its trained weights in ``theta``. A trained output layer comes last."""

    theta: Array
    layers: tuple[Layer, ...]
    input_scaling: Scaling = field(default_factory=Scaling, kw_only=True)
    is_binary: bool = field(default=False, kw_only=True)
    """Whether the one output stands for two classes, the second on its positive side."""
    sharpness: float = field(default=1.0, kw_only=True)
    """A classifier's probabilities are softmax(sharpness·outputs)."""

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @property
    @abstractmethod
    def grows_last_layer(self) -> bool:
        """Whether new outputs become new rows of the last layer."""

    @property
    @abstractmethod
    def is_hidden(self) -> Array:
        """For each layer, whether other trained or fixed weights follow it."""

    @abstractmethod
    def adam_rates(self, move: float) -> list[float]:
        """Return each layer's rate, at which a step moves a unit by about ``move``."""

    @abstractmethod
    def to_module(self, device: torch.device) -> FlatModule:
        """Return a torch module with a copy of the weights, in eval mode."""

    @abstractmethod
    def read(self, X: Table, rows: Array, device: torch.device) -> DeviceRows:
        """Return rows as this net takes them."""

    def grown(self, n_outputs: int, bias: float, rng: np.random.Generator) -> Self:
        """Append outputs that give the constant ``bias``."""
        if n_outputs == self.n_outputs:
            return self
        last = self.layers[-1]
        rows = np.zeros((n_outputs - self.n_outputs, last.shape[1]), dtype=self.theta.dtype)
        rows[:, last.n_inputs :] = bias
        layers = (*self.layers[:-1], last._replace(n_outputs=n_outputs))
        return replace(self, theta=np.concatenate([self.theta, rows.ravel()]), layers=layers)

    def trained_as(self, module: FlatModule) -> Self:
        return replace(self, theta=to_numpy(module.theta).copy())

    def outputs(self, X: Table, rows: Array, device: torch.device) -> Array:
        module = self.to_module(device)
        blocks = self.read(X, rows, device).blocks(8 * module.widest)
        with torch.no_grad():
            values = np.vstack([to_numpy(module(x)) for _, x in blocks], dtype=np.float64)
        return values * [-0.5, 0.5] if self.is_binary else values
