"""The torch form of a multi-layer perceptron."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
    "quadratic": lambda t: t.square() / 2,
}


class Layer(NamedTuple):
    """A trained layer, stored as one matrix with a row per output and the bias last."""

    n_outputs: int
    n_inputs: int
    has_bias: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_outputs, self.n_inputs + self.has_bias

    @property
    def size(self) -> int:
        return self.n_outputs * (self.n_inputs + self.has_bias)


class MLP(nn.Module):
    """Dense layers whose parameters and gradients are views of one vector each.

    A curvature can then act on ``theta`` and ``gradient`` without gathering them.
    ``readout`` is a last layer that is not trained.
    """

    def __init__(
        self, theta: Tensor, layers: Sequence[Layer], activation: str, readout: Tensor | None
    ) -> None:
        super().__init__()
        self.theta, self.layers, self.readout = theta, tuple(layers), readout
        self.activation = activation
        self.gradient = torch.zeros_like(theta)
        self._gradient_views = self._parameter_views(self.gradient)
        self._trained = [nn.Parameter(view) for view in self._parameter_views(theta)]
        for parameter, view in zip(self._trained, self._gradient_views, strict=True):
            parameter.grad = view  # for callbacks that read or clip gradients
        self.linears = nn.ModuleList()
        parameters = iter(self._trained)
        for layer in layers:
            linear = nn.Linear(layer.n_inputs, layer.n_outputs, layer.has_bias, device="meta")
            linear.weight = next(parameters)
            if layer.has_bias:
                linear.bias = next(parameters)
            self.linears.append(linear)

    @property
    def widest(self) -> int:
        return max(max(layer.shape) for layer in self.layers)

    def matrices(self, vectors: Tensor) -> list[Tensor]:
        """View an array of shape (..., p) as one matrix per layer."""
        pieces = vectors.split([layer.size for layer in self.layers], dim=-1)
        return [p.unflatten(-1, layer.shape) for p, layer in zip(pieces, self.layers, strict=True)]

    def differentiate(self, outputs: Tensor, cotangent: Tensor | None = None) -> Tensor:
        """Overwrite ``gradient`` with cotangentᵀ·∂outputs/∂θ, and return it."""
        free = [i for i, parameter in enumerate(self._trained) if parameter.requires_grad]
        gradients = torch.autograd.grad(outputs, [self._trained[i] for i in free], cotangent)
        for i, gradient in zip(free, gradients, strict=True):
            self._gradient_views[i].copy_(gradient)
        return self.gradient

    def zero_frozen_gradients(self) -> None:
        for parameter, view in zip(self._trained, self._gradient_views, strict=True):
            if not parameter.requires_grad:
                view.zero_()

    def differentiate_many(self, outputs: Tensor, cotangents: Tensor) -> Tensor:
        """Return a gradient for each of a stack of cotangents, and keep the graph."""
        gradients = torch.autograd.grad(
            outputs, self._trained, cotangents, retain_graph=True, is_grads_batched=True
        )
        flat = self.theta.new_empty((len(cotangents), len(self.theta)))
        for view, gradient in zip(self._parameter_views(flat), gradients, strict=True):
            view.copy_(gradient)
        return flat

    def derivative_along(self, outputs: Tensor, cotangent: Tensor, direction: Tensor) -> Tensor:
        """Return cotangentᵀ·∂outputs/∂θ·direction, which can be differentiated again."""
        gradients = torch.autograd.grad(outputs, self._trained, cotangent, create_graph=True)
        views = self._parameter_views(direction)
        return torch.stack(
            [(g * view).sum() for g, view in zip(gradients, views, strict=True)]
        ).sum()

    def _parameter_views(self, vectors: Tensor) -> list[Tensor]:
        views = []
        for layer, matrix in zip(self.layers, self.matrices(vectors), strict=True):
            views += [matrix[..., :-1], matrix[..., -1]] if layer.has_bias else [matrix]
        return views

    def forward(self, x: Tensor) -> Tensor:
        activation = ACTIVATIONS[self.activation]
        for depth, linear in enumerate(self.linears):
            x = linear(activation(x) if depth else x)
        return x if self.readout is None else activation(x) @ self.readout.T
