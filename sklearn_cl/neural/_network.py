"""The weights of a net as plain arrays: how they start, grow and predict."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch

from .._typing import Array, Table
from ._device import DeviceRows, to_numpy
from ._module import MLP, Layer
from ._scaling import Scaling


@dataclass(frozen=True, eq=False)
class Network:
    """A multi-layer perceptron with its trained weights in ``theta``."""

    theta: Array
    layers: tuple[Layer, ...]
    activation: str
    input_scaling: Scaling = field(default_factory=Scaling)
    readout: Array | None = None
    """The fixed ±1/√m second layer of the "ntk" parametrization."""
    is_binary: bool = False
    """Whether the one output stands for two classes, the second on its positive side."""
    sharpness: float = 1.0
    """A classifier's probabilities are softmax(sharpness·outputs)."""

    @classmethod
    def standard(
        cls,
        widths: Sequence[int],
        activation: str,
        input_scaling: Scaling,
        input_mean: Array,
        rng: np.random.Generator,
    ) -> Self:
        """Random hidden layers, and an output layer of zeros."""
        layers = tuple(Layer(n_out, n_in, True) for n_in, n_out in pairwise(widths))
        matrices = [np.zeros(layer.shape, dtype=np.float32) for layer in layers]
        for depth, matrix in enumerate(matrices[:-1]):
            weights = matrix[:, :-1]
            # An activation roughly halves the mean square of what passes through it.
            variance = (2 if depth else 1) / weights.shape[1]
            weights[:] = rng.normal(scale=variance**0.5, size=weights.shape)
            # A bias is drawn as one more weight, or with few inputs all units would bend alike.
            matrix[:, -1] = rng.normal(scale=variance**0.5, size=len(matrix))
            if depth == 0:  # bend each unit where the rows are
                matrix[:, -1] -= weights @ input_mean
        theta = np.concatenate([matrix.ravel() for matrix in matrices])
        return cls(theta, layers, activation, input_scaling)

    @classmethod
    def ntk(cls, widths: Sequence[int], activation: str, rng: np.random.Generator) -> Self:
        """The papers' net. It is in float64, as their effects are too small for float32."""
        n_inputs, n_hidden, n_outputs = widths
        signs = np.where(np.arange(n_hidden) < n_hidden / 2, 1.0, -1.0) / np.sqrt(n_hidden)
        theta = rng.standard_normal(n_hidden * n_inputs)
        readout = np.vstack([signs, _shuffled_rows(signs, n_outputs - 1, rng)])
        return cls(theta, (Layer(n_hidden, n_inputs, False),), activation, readout=readout)

    @property
    def n_outputs(self) -> int:
        return self.layers[-1].n_outputs if self.readout is None else len(self.readout)

    def grown(self, n_outputs: int, bias: float, rng: np.random.Generator) -> Self:
        """Append outputs, which give the constant ``bias`` if the last layer is trained."""
        count = n_outputs - self.n_outputs
        if not count:
            return self
        if self.readout is not None:
            # One output stood for two classes, of which the first had the negative side.
            old = np.vstack([-self.readout, self.readout]) if self.n_outputs == 1 else self.readout
            new = _shuffled_rows(old[0], n_outputs - len(old), rng)
            return replace(self, readout=np.vstack([old, new]))
        last = self.layers[-1]
        rows = np.zeros((count, last.shape[1]), dtype=self.theta.dtype)
        rows[:, -1] = bias
        layers = (*self.layers[:-1], last._replace(n_outputs=n_outputs))
        return replace(self, theta=np.concatenate([self.theta, rows.ravel()]), layers=layers)

    def to_module(self, device: torch.device, dtype: torch.dtype | None = None) -> MLP:
        """Return a torch module with a copy of the weights."""
        theta = torch.tensor(self.theta, device=device, dtype=dtype)
        readout = None if self.readout is None else theta.new_tensor(self.readout)
        return MLP(theta, self.layers, self.activation, readout)

    def read(self, X: Table, rows: Array, device: torch.device) -> DeviceRows:
        """Return rows as this net trains on them."""
        return DeviceRows(X, rows, self.input_scaling, self.theta.dtype, device)

    def outputs(self, X: Table, rows: Array, device: torch.device) -> Array:
        """Predict in float64, in which a row's result does not depend on its neighbours."""
        if device.type == "mps":  # it has no float64
            device = torch.device("cpu")
        module = self.to_module(device, torch.float64).eval()
        inputs = DeviceRows(X, rows, self.input_scaling, np.float64, device)
        with torch.no_grad():
            values = np.vstack([to_numpy(module(x)) for _, x in inputs.blocks(8 * module.widest)])
        return values * [-0.5, 0.5] if self.is_binary else values


def _shuffled_rows(row: Array, count: int, rng: np.random.Generator) -> Array:
    return rng.permuted(np.tile(row, (count, 1)), axis=1)
