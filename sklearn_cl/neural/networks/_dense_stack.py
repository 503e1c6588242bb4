"""A perceptron as a torch module, with a training step that spares autograd's overhead."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..._utils.typing import Array
from ..tensors import FlatModule, Layer, suits_bfloat16

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
    "quadratic": lambda t: t.square() / 2,
}


class _EmptyLinear(nn.Linear):
    """Drawing first weights would cost a small call a tenth of its time."""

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
        self.trace: list[tuple[Tensor, Tensor]] = []
        """Each layer's input and output in the last forward pass."""
        self.linears = nn.ModuleList(_EmptyLinear(layer, like) for layer in layers)

    def forward(self, x: Tensor) -> Tensor:
        activation = ACTIVATIONS[self.activation]
        self.trace = []
        for depth, linear in enumerate(self.linears):
            inputs = activation(x) if depth else x
            x = linear(inputs)
            if x.requires_grad:
                self.trace.append((inputs.detach(), x))
        return x if self.readout is None else activation(x) @ self.readout.T


class FlatStack(FlatModule):
    """Writes each layer's gradient straight into its place, which spares a copy of it per step."""

    inner: _Stack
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
