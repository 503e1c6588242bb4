"""The multi-layer perceptron, in the usual parametrisation and in that of the papers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .._core.backend import Call
from .._storage import record
from .._typing import Array, Table
from ._devices import suits_bfloat16, to_tensor
from ._flat_module import FlatModule, Layer
from ._network import Network
from ._rows import Scaling
from ._tuned import MAX_PERCEPTRON_ADAM_RATE

# A perceptron as a torch module, with a training step that spares autograd's overhead.

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
    "quadratic": lambda t: t.square() / 2,
}


class _EmptyLinear(nn.Linear):
    """A ``Linear`` that draws no first weights: that would cost a small call a tenth more."""

    def __init__(self, layer: Layer, like: Tensor) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features = layer.n_inputs, layer.n_outputs
        self.weight = nn.Parameter(like.new_empty(0))
        self.register_parameter("bias", nn.Parameter(like.new_empty(0)) if layer.has_bias else None)


class _Stack(nn.Module):
    """The torch form, with empty parameters for a ``FlatModule`` to fill."""

    def __init__(
        self, like: Tensor, layers: Sequence[Layer], activation: str, readout: Array | None
    ) -> None:
        super().__init__()
        self.activation = activation
        self.readout = None if readout is None else like.new_tensor(readout)
        self.linears = nn.ModuleList(_EmptyLinear(layer, like) for layer in layers)

    def forward(self, x: Tensor) -> Tensor:
        activation = ACTIVATIONS[self.activation]
        for depth, linear in enumerate(self.linears):
            x = linear(activation(x) if depth else x)
        return x if self.readout is None else activation(x) @ self.readout.T


class FlatStack(FlatModule):
    """With ReLUs, it takes a training step by hand, and writes each gradient into its place."""

    is_stack = True

    def __init__(
        self, theta: Tensor, layers: Sequence[Layer], activation: str, readout: Array | None
    ) -> None:
        widest = max(max(layer.shape) for layer in layers)
        super().__init__(_Stack(theta, layers, activation, readout), theta, layers, widest)
        self._is_relu_stack = activation == "relu" and readout is None

    def __call__(self, x: Tensor, replacements: dict[str, Tensor] | None = None) -> Tensor:
        if self.autocast is nullcontext:  # it draws nothing, and needs none of torch's switches
            return self.inner(x)
        return super().__call__(x)

    def infer(self, x: Tensor) -> Tensor:
        return self._forward_by_hand(x)[0] if self._is_by_hand else self(x)

    def gradient_of(self, x: Tensor, slopes: Callable[[Tensor], Tensor]) -> Tensor:
        if not self._is_by_hand:
            return super().gradient_of(x, slopes)
        outputs, used = self._forward_by_hand(x)
        gradient = slopes(outputs)
        for depth, (inputs, weight) in reversed(list(enumerate(used))):
            of_weight, of_bias = self._gradient_views[2 * depth : 2 * depth + 2]
            torch.sum(gradient, dim=0, out=of_bias)
            if weight.dtype == gradient.dtype:
                torch.mm(gradient.T, inputs, out=of_weight)
            else:
                gradient = gradient.to(weight.dtype)
                of_weight.copy_(gradient.T @ inputs)
            if depth:
                gradient = torch.ops.aten.threshold_backward(gradient @ weight, inputs, 0)
                gradient = gradient.to(outputs.dtype)
        return outputs

    @property
    def _is_by_hand(self) -> bool:
        """Whether a step may bypass the module and autograd, as nothing hooks or casts them."""
        return self._is_relu_stack and not self.is_watched and self.autocast is nullcontext

    def _forward_by_hand(self, x: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Return also each layer's inputs and weights, in the precision that it has used."""
        used, last = [], len(self.layers) - 1
        for depth, layer in enumerate(self.layers):
            weight, bias = self._weight_views[2 * depth : 2 * depth + 2]
            if depth < last and suits_bfloat16(weight, len(x) * layer.size):
                weight, bias = weight.bfloat16(), bias.bfloat16()
            used.append((x := x.to(weight.dtype), weight))
            x = functional.linear(x, weight, bias)
            x = x.relu_() if depth < last else x
        return x, used


@record("perceptron")
@dataclass(frozen=True, eq=False)
class Perceptron(Network):
    """Every layer has biases and is trained, in float32."""

    activation: str

    reads_raw_tables = has_automatic_ridge = True

    @classmethod
    def start(cls, widths: Sequence[int], activation: str, call: Call, is_encoded: bool) -> Self:
        """Fix the units of X, and draw the hidden layers. The output layer starts at zero."""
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

    def adam_rates(self, move: float, solves_head: bool = False) -> list[float]:
        """Adam moves every weight by about its rate, and so a unit by that times its fan-in."""
        return [min(move / layer.n_inputs, MAX_PERCEPTRON_ADAM_RATE) for layer in self.layers]

    def to_module(self, device: torch.device) -> FlatModule:
        return FlatStack(to_tensor(self.theta, device), self.layers, self.activation, None)

    def output_blocks(self, X: Table, rows: Array, device: torch.device) -> Iterator[Array]:
        """Predict in float64, in which a row's result does not depend on its neighbours."""
        precise = replace(self, theta=self.theta.astype(np.float64))
        return Network.output_blocks(precise, X, rows, device)


def dense_layers(widths: Sequence[int], *, has_bias: bool) -> tuple[Layer, ...]:
    return tuple(
        Layer(n_outputs, n_inputs, has_bias, f"linears.{depth}")
        for depth, (n_inputs, n_outputs) in enumerate(pairwise(widths))
    )


# ``parametrization="ntk"``: the net of the two papers.


@record("ntk_net")
@dataclass(frozen=True, eq=False)
class NTKPerceptron(Perceptron):
    """One trained hidden layer without biases, on X as it is, and a fixed second layer.

    It is in float64, as the papers' effects are too small for float32.
    """

    readout: Array
    """The second layer, of ±1/√m."""

    codes_classes_by_sign = True
    reads_raw_tables = has_automatic_ridge = False

    @classmethod
    def start(cls, widths: Sequence[int], activation: str, call: Call, is_encoded: bool) -> Self:
        return cls.drawn(widths, activation, call.rng("weights"))

    @classmethod
    def drawn(cls, widths: Sequence[int], activation: str, rng: np.random.Generator) -> Self:
        n_inputs, n_hidden, n_outputs = widths
        signs = np.where(np.arange(n_hidden) < n_hidden / 2, 1.0, -1.0) / np.sqrt(n_hidden)
        theta = rng.standard_normal(n_hidden * n_inputs)
        readout = np.vstack([signs, rng.permuted(np.tile(signs, (n_outputs - 1, 1)), axis=1)])
        return cls(theta, dense_layers(widths[:2], has_bias=False), activation, readout)

    @property
    def n_outputs(self) -> int:
        return len(self.readout)

    @property
    def grows_last_layer(self) -> bool:
        return False

    def to_module(self, device: torch.device) -> FlatModule:
        return FlatStack(to_tensor(self.theta, device), self.layers, self.activation, self.readout)

    def adam_rates(self, move: float, solves_head: bool = False) -> list[float]:
        return [MAX_PERCEPTRON_ADAM_RATE]  # the weights are of size 1, whatever the width

    def grown(self, n_outputs: int, bias: float, rng: np.random.Generator) -> Self:
        if n_outputs == self.n_outputs:
            return self
        # One output stood for two classes, of which the first had the negative side.
        old = np.vstack([-self.readout, self.readout]) if self.n_outputs == 1 else self.readout
        new = rng.permuted(np.tile(old[0], (n_outputs - len(old), 1)), axis=1)
        return replace(self, readout=np.vstack([old, new]))
