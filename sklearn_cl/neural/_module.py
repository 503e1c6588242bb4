"""A torch module whose trained parameters are views of one vector."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ._layer import Layer


class FlatModule:
    """Takes over ``inner``, so that a curvature can act on ``theta`` and ``gradient`` directly.

    ``widest`` sizes blocks of rows: a forward pass holds a few times that many values per row.
    ``scores_from`` names the submodule whose output counts, if ``inner`` goes on to a softmax.
    """

    def __init__(
        self,
        inner: nn.Module,
        theta: Tensor,
        layers: Sequence[Layer],
        widest: int,
        scores_from: str | None = None,
    ) -> None:
        self.inner, self.theta, self.layers, self.widest = inner, theta, tuple(layers), widest
        self._scores_from = scores_from
        self._is_recurrent = any(isinstance(part, nn.RNNBase) for part in inner.modules())
        self.gradient = torch.zeros_like(theta)
        self._gradient_views = self._parameter_views(self.gradient)
        self.trained = [inner.get_parameter(n) for layer in layers for n in layer.parameter_names]
        for parameter, view, gradient in zip(
            self.trained, self._parameter_views(theta), self._gradient_views, strict=True
        ):
            parameter.data = view
            parameter.grad = gradient  # for callbacks that read or clip gradients
        inner.eval()

    def __call__(self, x: Tensor, replacements: dict[str, Tensor] | None = None) -> Tensor:
        """Return (n, n_outputs) values, with some parameters replaced if they are given."""
        with ExitStack() as stack:
            if self._is_recurrent:
                stack.enter_context(_plain_recurrence())
            if not self.inner.training and torch.is_grad_enabled():
                stack.enter_context(sdpa_kernel(SDPBackend.MATH))  # differentiable twice
            scores: list[Tensor] = []
            if self._scores_from is not None:
                head = self.inner.get_submodule(self._scores_from)
                stack.enter_context(head.register_forward_hook(lambda *io: scores.append(io[2])))
            if replacements is None:
                outputs = self.inner(x)
            else:
                outputs = torch.func.functional_call(self.inner, replacements, (x,))
        return (scores[-1] if scores else first_tensor(outputs)).reshape(len(x), -1)

    def set_mode(self, training: bool, *, holds_statistics: bool = False) -> None:
        """Switch dropout and the like. A frozen normalisation always holds its statistics."""
        self.inner.train(training)
        for part in self.inner.modules():
            if getattr(part, "track_running_stats", False):
                is_free = [parameter.requires_grad for parameter in part.parameters()]
                if holds_statistics or (is_free and not any(is_free)):
                    part.eval()

    def matrices(self, vectors: Tensor) -> list[Tensor]:
        """View an array of shape (..., p) as one matrix per layer."""
        pieces = vectors.split([layer.size for layer in self.layers], dim=-1)
        return [p.unflatten(-1, layer.shape) for p, layer in zip(pieces, self.layers, strict=True)]

    def differentiate(
        self, outputs: Tensor, cotangent: Tensor | None = None, *, keep_graph: bool = False
    ) -> Tensor:
        """Overwrite ``gradient`` with cotangentᵀ·∂outputs/∂θ, and return it."""
        free = [i for i, parameter in enumerate(self.trained) if parameter.requires_grad]
        parameters = [self.trained[i] for i in free]
        gradients = torch.autograd.grad(
            outputs, parameters, cotangent, retain_graph=keep_graph, materialize_grads=True
        )
        for i, gradient in zip(free, gradients, strict=True):
            self._gradient_views[i].copy_(gradient.detach())
        return self.gradient

    def zero_frozen_gradients(self) -> None:
        for parameter, view in zip(self.trained, self._gradient_views, strict=True):
            if not parameter.requires_grad:
                view.zero_()

    def differentiate_many(self, outputs: Tensor, cotangents: Tensor) -> Tensor:
        """Return a gradient for each of a stack of cotangents, and keep the graph."""
        flat = self.theta.new_zeros((len(cotangents), len(self.theta)))
        try:
            with quiet_vmap():
                gradients = torch.autograd.grad(
                    outputs,
                    self.trained,
                    cotangents,
                    retain_graph=True,
                    allow_unused=True,
                    is_grads_batched=True,
                )
        except RuntimeError:  # not every backward pass can be batched
            for row, cotangent in zip(flat, cotangents, strict=True):
                row.copy_(self.differentiate(outputs, cotangent, keep_graph=True))
            return flat
        for view, gradient in zip(self._parameter_views(flat), gradients, strict=True):
            if gradient is not None:
                view.copy_(gradient)
        return flat

    def derivative_along(self, outputs: Tensor, cotangent: Tensor, direction: Tensor) -> Tensor:
        """Return cotangentᵀ·∂outputs/∂θ·direction, which can be differentiated again."""
        gradients = torch.autograd.grad(
            outputs, self.trained, cotangent, create_graph=True, materialize_grads=True
        )
        views = self._parameter_views(direction)
        return torch.stack(
            [(g * view).sum() for g, view in zip(gradients, views, strict=True)]
        ).sum()

    def _parameter_views(self, vectors: Tensor) -> list[Tensor]:
        views = []
        for layer, matrix in zip(self.layers, self.matrices(vectors), strict=True):
            weight = matrix[..., : layer.n_inputs]
            is_dense = layer.kind == "dense"
            views.append(weight if is_dense else weight.view((*vectors.shape[:-1], *layer.dims)))
            if layer.has_bias:
                views.append(matrix[..., -1])
        return views


def first_tensor(outputs: Any) -> Tensor:
    """Take a module's prediction from a tensor, a tuple, or an object with ``logits``."""
    outputs = outputs.get("logits", outputs) if isinstance(outputs, dict) else outputs
    outputs = getattr(outputs, "logits", outputs)
    outputs = outputs[0] if isinstance(outputs, tuple | list) else outputs
    if not isinstance(outputs, Tensor):
        raise TypeError(f"module must return a tensor, but returned {type(outputs).__name__}.")
    return outputs


@contextmanager
def quiet_vmap() -> Iterator[None]:
    """Hide torch's warning that it loops over an operation which it cannot batch."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        yield


@contextmanager
def _plain_recurrence() -> Iterator[None]:
    """Avoid the fused kernels, which move the weights out of θ and cannot do every derivative."""
    backends: list[Any] = [torch.backends.cudnn, torch.backends.mkldnn]
    before = [backend.enabled for backend in backends]
    try:
        for backend in backends:
            backend.enabled = False
        yield
    finally:
        for backend, enabled in zip(backends, before, strict=True):
            backend.enabled = enabled
