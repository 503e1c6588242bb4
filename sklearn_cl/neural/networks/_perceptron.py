"""The multi-layer perceptron."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch

from ..._base import Call
from ..._storage import record
from ..._utils.typing import Array, Table
from .._tuned import MAX_PERCEPTRON_ADAM_RATE
from ..tensors import DeviceRows, FlatModule, Layer, Scaling, to_tensor
from ._dense_stack import FlatStack
from ._interface import Network


@record("perceptron")
@dataclass(frozen=True, eq=False)
class Perceptron(Network):
    """Every layer has biases and is trained, in float32."""

    activation: str

    reads_raw_tables = has_automatic_ridge = True

    @classmethod
    def check_depth(cls, sizes: tuple[int, ...]) -> None:
        """Any number of hidden layers will do."""

    @classmethod
    def start(cls, widths: Sequence[int], activation: str, call: Call, is_encoded: bool) -> Self:
        """Random hidden layers, and an output layer of zeros."""
        input_scaling, input_mean = Scaling.of_inputs(call.X, call.rows, call.weight)
        if is_encoded:  # each column has its units already
            input_scaling, input_mean = Scaling(), input_scaling.invert(input_mean)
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
        return FlatStack(theta, self.layers, self.activation, self.fixed_layer)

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
