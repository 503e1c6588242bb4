"""The multi-layer perceptron."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..._base import Call
from ..._storage import record
from ..._utils.typing import Array, Table
from .._tuned import MAX_PERCEPTRON_ADAM_RATE
from ..tensors import DeviceRows, FlatModule, Layer, Scaling, to_tensor
from ._interface import Network

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
    "quadratic": lambda t: t.square() / 2,
}


@record("perceptron")
@dataclass(frozen=True, eq=False)
class Perceptron(Network):
    """Every layer has biases and is trained, in float32."""

    activation: str

    @classmethod
    def check_depth(cls, sizes: tuple[int, ...]) -> None:
        """Any number of hidden layers will do."""

    @classmethod
    def start(cls, widths: Sequence[int], activation: str, call: Call) -> Self:
        """Random hidden layers, and an output layer of zeros."""
        input_scaling, input_mean = Scaling.of_inputs(call.X, call.rows, call.weight)
        rng = call.rng("weights")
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

    @property
    def n_outputs(self) -> int:
        return self.layers[-1].n_outputs

    @property
    def grows_last_layer(self) -> bool:
        return True

    @property
    def fixed_layer(self) -> Array | None:
        """The weights of a last layer that is not trained, if there is one."""
        return None

    @property
    def is_hidden(self) -> Array:
        return np.arange(len(self.layers)) < len(self.layers) - self.grows_last_layer

    def adam_rates(self, move: float) -> list[float]:
        """Adam moves every weight by about its rate, and so a unit by that times its fan-in."""
        return [min(move / layer.n_inputs, MAX_PERCEPTRON_ADAM_RATE) for layer in self.layers]

    def to_module(self, device: torch.device) -> FlatModule:
        theta = to_tensor(self.theta, device)
        widest = max(max(layer.shape) for layer in self.layers)
        return _FlatStack(_Stack(self, theta), theta, self.layers, widest)

    def read(self, X: Table, rows: Array, device: torch.device) -> DeviceRows:
        return DeviceRows(X, rows, self.input_scaling, self.theta.dtype, device)

    def output_blocks(self, X: Table, rows: Array, device: torch.device) -> Iterator[Array]:
        """Predict in float64, in which a row's result does not depend on its neighbours."""
        precise = replace(self, theta=self.theta.astype(np.float64))
        return Network.output_blocks(precise, X, rows, device)


def dense_layers(widths: Sequence[int], *, has_bias: bool) -> tuple[Layer, ...]:
    return tuple(
        Layer(n_outputs, n_inputs, has_bias, f"linears.{depth}")
        for depth, (n_inputs, n_outputs) in enumerate(pairwise(widths))
    )


class _Stack(nn.Module):
    """The torch form, with empty parameters for a ``FlatModule`` to fill."""

    def __init__(self, net: Perceptron, like: Tensor) -> None:
        super().__init__()
        self.activation = net.activation
        self.readout = None if net.fixed_layer is None else like.new_tensor(net.fixed_layer)
        self.trace: list[tuple[Tensor, Tensor]] = []
        """Each layer's input and output in the last forward pass."""
        self.linears = nn.ModuleList()
        for layer in net.layers:
            linear = nn.Linear(layer.n_inputs, layer.n_outputs, layer.has_bias, device="meta")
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
        if self.autocast is nullcontext:  # it draws nothing, and needs none of torch's switches
            return self.inner(x)
        return super().__call__(x)

    def backward(
        self, outputs: Tensor, cotangent: Tensor | None = None, *, keep_graph: bool = False
    ) -> None:
        trace, self.inner.trace = self.inner.trace, []
        if len(trace) < len(self.layers) or self.autocast is not nullcontext:
            return super().backward(outputs, cotangent, keep_graph=keep_graph)
        by_layer = torch.autograd.grad(outputs, [z for _, z in trace], cotangent, keep_graph)
        views = iter(self._gradient_views)
        for layer, (inputs, _), gradient in zip(self.layers, trace, by_layer, strict=True):
            torch.mm(gradient.T, inputs, out=next(views))
            if layer.has_bias:
                torch.sum(gradient, dim=0, out=next(views))
