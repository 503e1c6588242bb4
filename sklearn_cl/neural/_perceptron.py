"""The multi-layer perceptron, in its two parametrizations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .._typing import Array, Table
from ._device import CPU, DeviceRows
from ._layer import Layer
from ._module import FlatModule
from ._network import Network
from ._scaling import Scaling

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
    "quadratic": lambda t: t.square() / 2,
}
_MAX_ADAM_RATE = 0.03


@dataclass(frozen=True, eq=False)
class Perceptron(Network):
    activation: str
    readout: Array | None = None
    """The fixed ±1/√m second layer of the "ntk" parametrization."""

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
        layers = dense_layers(widths, has_bias=True)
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
        return cls(theta, layers, activation, input_scaling=input_scaling)

    @classmethod
    def ntk(cls, widths: Sequence[int], activation: str, rng: np.random.Generator) -> Self:
        """The papers' net. It is in float64, as their effects are too small for float32."""
        n_inputs, n_hidden, n_outputs = widths
        signs = np.where(np.arange(n_hidden) < n_hidden / 2, 1.0, -1.0) / np.sqrt(n_hidden)
        theta = rng.standard_normal(n_hidden * n_inputs)
        readout = np.vstack([signs, _shuffled_rows(signs, n_outputs - 1, rng)])
        return cls(theta, dense_layers(widths[:2], has_bias=False), activation, readout)

    @property
    def n_outputs(self) -> int:
        return self.layers[-1].n_outputs if self.readout is None else len(self.readout)

    @property
    def grows_last_layer(self) -> bool:
        return self.readout is None

    @property
    def is_hidden(self) -> Array:
        return np.arange(len(self.layers)) < len(self.layers) - self.grows_last_layer

    def adam_rates(self, move: float) -> list[float]:
        """Adam moves every weight by about its rate, and so a unit by that times its fan-in."""
        if self.readout is not None:  # the weights are of size 1, whatever the width
            return [_MAX_ADAM_RATE]
        return [min(move / layer.n_inputs, _MAX_ADAM_RATE) for layer in self.layers]

    def grown(self, n_outputs: int, bias: float, rng: np.random.Generator) -> Self:
        if self.readout is None or n_outputs == self.n_outputs:
            return super().grown(n_outputs, bias, rng)
        # One output stood for two classes, of which the first had the negative side.
        old = np.vstack([-self.readout, self.readout]) if self.n_outputs == 1 else self.readout
        new = _shuffled_rows(old[0], n_outputs - len(old), rng)
        return replace(self, readout=np.vstack([old, new]))

    def to_module(self, device: torch.device) -> FlatModule:
        theta = torch.tensor(self.theta, device=device)
        widest = max(max(layer.shape) for layer in self.layers)
        return _FlatStack(_Stack(self, theta), theta, self.layers, widest)

    def read(self, X: Table, rows: Array, device: torch.device) -> DeviceRows:
        return DeviceRows(X, rows, self.input_scaling, self.theta.dtype, device)

    def outputs(self, X: Table, rows: Array, device: torch.device) -> Array:
        """Predict in float64, in which a row's result does not depend on its neighbours."""
        if device.type == "mps":  # it has no float64
            device = CPU
        return Network.outputs(replace(self, theta=self.theta.astype(np.float64)), X, rows, device)


def dense_layers(widths: Sequence[int], *, has_bias: bool) -> tuple[Layer, ...]:
    return tuple(
        Layer(n_outputs, n_inputs, has_bias, f"linears.{depth}")
        for depth, (n_inputs, n_outputs) in enumerate(pairwise(widths))
    )


class _Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        # The bias is a column of θ, and would be slow to spread over a batch from there.
        bias = self.bias
        return functional.linear(x, self.weight, bias if bias is None else bias.contiguous())


class _Stack(nn.Module):
    """The torch form, with empty parameters for a ``FlatModule`` to fill."""

    def __init__(self, net: Perceptron, like: Tensor) -> None:
        super().__init__()
        self.activation = net.activation
        self.readout = None if net.readout is None else like.new_tensor(net.readout)
        self.trace: list[tuple[Tensor, Tensor]] = []
        """Each layer's input and output in the last forward pass."""
        self.linears = nn.ModuleList()
        for layer in net.layers:
            linear = _Dense(layer.n_inputs, layer.n_outputs, layer.has_bias, device="meta")
            linear.weight = nn.Parameter(like.new_empty(0))
            if layer.has_bias:
                linear.bias = nn.Parameter(like.new_empty(0))
            self.linears.append(linear)

    def forward(self, x: Tensor) -> Tensor:
        activation = ACTIVATIONS[self.activation]
        self.trace = []
        for depth, linear in enumerate(self.linears):
            inputs = activation(x) if depth else x
            x = linear(inputs)
            if x.requires_grad:
                self.trace.append((inputs.detach(), x))
        return x if self.readout is None else activation(x) @ self.readout.T


class _FlatStack(FlatModule):
    """Writes each layer's gradient straight into its place, which spares a copy of it per step."""

    inner: _Stack

    def __call__(self, x: Tensor, replacements: dict[str, Tensor] | None = None) -> Tensor:
        return self.inner(x)

    def differentiate(
        self, outputs: Tensor, cotangent: Tensor | None = None, *, keep_graph: bool = False
    ) -> Tensor:
        trace, self.inner.trace = self.inner.trace, []
        if len(trace) < len(self.layers):
            return super().differentiate(outputs, cotangent, keep_graph=keep_graph)
        by_layer = torch.autograd.grad(outputs, [z for _, z in trace], cotangent, keep_graph)
        views = iter(self._gradient_views)
        for layer, (inputs, _), gradient in zip(self.layers, trace, by_layer, strict=True):
            torch.mm(gradient.T, inputs, out=next(views))
            if layer.has_bias:
                next(views).copy_(gradient.sum(dim=0))
        return self.gradient


def _shuffled_rows(row: Array, count: int, rng: np.random.Generator) -> Array:
    return rng.permuted(np.tile(row, (count, 1)), axis=1)
