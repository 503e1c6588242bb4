"""Each row's gradient, from what goes into and out of a layer.

A layer may act at several positions of a row: pixels, tokens, or repeated calls. So all
that a hook records has the shape (rows, positions, width).
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..._utils.rows import block_slices
from ..tensors import FlatModule, Layer, quiet_vmap


class LayerTrace(NamedTuple):
    """One layer's part in a forward pass: an input and an output for each time it ran."""

    layer: Layer
    part: nn.Module
    n_rows: int
    dtype: torch.dtype
    """That of the weights. Under autocast, the layer may have run in another."""
    received: list[Tensor]
    returned: list[Tensor]

    def inputs(self) -> Tensor:
        """Return what the weights multiply, with a 1 for the bias, or an embedding's tokens."""
        match self.layer.kind:
            case "embedding":
                return self._by_row([tokens[..., None] for tokens in self.received])[..., 0]
            case "conv":
                values = self._by_row([_patches(self.part, x) for x in self.received])
            case _:
                values = self._by_row(self.received)
        return functional.pad(values, (0, 1), value=1.0) if self.layer.has_bias else values

    def like_outputs(self, values: Sequence[Tensor]) -> Tensor:
        """Arrange the layer's outputs, or gradients by them."""
        return self._by_row([v.movedim(1, -1) if self.layer.kind == "conv" else v for v in values])

    def squares(self, gradients: Iterable[Tensor], weight: Tensor) -> Tensor:
        """Return Σ w·(a row's gradient)² over the rows, and over several ``like_outputs``."""
        inputs, root = self.inputs(), weight.sqrt()[:, None, None]
        total = root.new_zeros(self.layer.shape)
        if self.layer.kind == "embedding":
            size = self.layer.n_outputs
            keys = inputs + size * torch.arange(self.n_rows, device=inputs.device)[:, None]
            pairs, slots = keys.flatten().unique(return_inverse=True)
            for gradient in gradients:
                sums = total.new_zeros((len(pairs), self.layer.n_inputs))
                sums.index_add_(0, slots, (gradient * root).flatten(0, 1))
                total.index_add_(0, pairs % size, sums.square())
            if isinstance(self.part.padding_idx, int):
                total[self.part.padding_idx] = 0
        elif inputs.shape[1] == 1:  # the gradient is an outer product, and so is its square
            squares = sum(gradient[:, 0].square() for gradient in gradients) * weight[:, None]
            total += squares.T @ inputs[:, 0].square()
        else:
            for gradient in gradients:
                for rows in block_slices(self.n_rows, 4 * self.layer.size):
                    total += ((gradient[rows] * root[rows]).mT @ inputs[rows]).square().sum(0)
        return total

    def _by_row(self, values: Sequence[Tensor]) -> Tensor:
        axis = self.layer.row_axis
        parts = [v.detach().movedim(axis, 0).reshape(self.n_rows, -1, v.shape[-1]) for v in values]
        joined = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        return joined.to(self.dtype) if joined.is_floating_point() else joined


def traced_forward(module: FlatModule, x: Tensor) -> tuple[Tensor, dict[int, LayerTrace]]:
    """Return the outputs, and a trace for each layer that ran, by its place in ``layers``."""
    traces = {
        depth: LayerTrace(
            layer, module.inner.get_submodule(layer.name), len(x), module.weights.dtype, [], []
        )
        for depth, layer in enumerate(module.layers)
        if layer.is_hooked
    }
    with ExitStack() as stack:
        for trace in traces.values():
            hook = partial(_record, trace)
            stack.enter_context(trace.part.register_forward_hook(hook, with_kwargs=True))
        outputs = module(x)
    return outputs, {depth: trace for depth, trace in traces.items() if trace.returned}


def output_gradients(
    outputs: Tensor, cotangent: Tensor, traces: dict[int, LayerTrace]
) -> dict[int, Tensor]:
    """Return cotangentᵀ·∂outputs by each hooked layer's outputs, and keep the graph."""
    wanted = [z for trace in traces.values() for z in trace.returned]
    if not wanted:
        return {}
    found = iter(
        torch.autograd.grad(outputs, wanted, cotangent, retain_graph=True, materialize_grads=True)
    )
    return {
        i: trace.like_outputs([next(found) for _ in trace.returned]) for i, trace in traces.items()
    }


def lone_parameter_squares(module: FlatModule, x: Tensor, cotangents: Tensor) -> dict[int, Tensor]:
    """Sum each lone parameter's squared gradient over the rows and a stack of cotangents."""
    layers = {i: layer for i, layer in enumerate(module.layers) if not layer.is_hooked}
    if not layers:
        return {}
    values = {lone.name: module.inner.get_parameter(lone.name).detach() for lone in layers.values()}
    totals = {name: torch.zeros_like(value) for name, value in values.items()}

    def overlap(values: dict[str, Tensor], row: Tensor, direction: Tensor) -> Tensor:
        return module(row[None], values)[0] @ direction

    each_row = torch.func.vmap(torch.func.grad(overlap), in_dims=(None, 0, 0))
    try:
        for rows in block_slices(len(x), 2 * sum(layer.size for layer in layers.values())):
            for cotangent in cotangents:
                with torch.no_grad(), quiet_vmap():
                    for name, gradients in each_row(values, x[rows], cotangent[rows]).items():
                        totals[name] += gradients.square().sum(0)
    except RuntimeError:  # vmap cannot run every module: a recurrent one, or one that branches
        squares = torch.zeros_like(module.weights)
        for row, directions in zip(x.split(1), cotangents.split(1, dim=1), strict=True):
            squares += module.differentiate_many(module(row), directions).square().sum(0)
        return {depth: module.matrices(squares)[depth] for depth in layers}
    return {depth: totals[layer.name].view(layer.shape) for depth, layer in layers.items()}


def _record(trace: LayerTrace, _: Any, args: Any, kwargs: Any, output: Tensor) -> Tensor | None:
    if not output.requires_grad:  # the module runs this layer under no_grad
        return None
    trace.received.append(args[0] if args else next(iter(kwargs.values())))
    trace.returned.append(output)
    return output.clone()  # what follows may work in place


def _patches(conv: Any, images: Tensor) -> Tensor:
    if conv.padding == "same":
        spans = [d * (k - 1) for d, k in zip(conv.dilation, conv.kernel_size, strict=True)]
    else:
        spans = [0, 0] if conv.padding == "valid" else [2 * size for size in conv.padding]
    margins = [margin for span in spans[::-1] for margin in (span // 2, span - span // 2)]
    mode = "constant" if conv.padding_mode == "zeros" else conv.padding_mode
    padded = functional.pad(images.detach(), margins, mode)
    return functional.unfold(padded, conv.kernel_size, conv.dilation, stride=conv.stride).mT
