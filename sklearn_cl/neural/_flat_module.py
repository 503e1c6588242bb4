"""A net's trained parameters as one vector θ."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from .._storage import record
from .._typing import Array
from ._devices import Autocast, RandomStream, plain_attention, plain_recurrence, quiet_vmap


@record("layer")
class Layer(NamedTuple):
    """A run of θ that is one matrix, with a row per output and any bias in the last column."""

    n_outputs: int
    n_inputs: int
    has_bias: bool
    name: str = ""
    """The submodule's name, or the parameter's if this is no whole submodule."""
    kind: str = "dense"
    """A submodule ("dense", "conv", "embedding"), or a lone parameter ("matrix", "vector")."""
    dims: tuple[int, ...] = ()
    """The weight's shape in torch, unless it is dense."""
    row_axis: int = 0
    """The axis of the submodule's input that runs over the rows of X."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_outputs, self.n_inputs + self.has_bias

    @property
    def size(self) -> int:
        return self.n_outputs * (self.n_inputs + self.has_bias)

    def places_of_new_inputs(self, count: int) -> Array:
        """Return where their weights are inserted into its run: in each row, before the bias."""
        return np.repeat(np.arange(self.n_outputs) * self.shape[1] + self.n_inputs, count)

    def by_row(self, values: Tensor, n_rows: int) -> Tensor:
        """Reshape what goes into or out of it, channels last, to (n_rows, positions, width)."""
        return values.movedim(self.row_axis, 0).reshape(n_rows, -1, values.shape[-1])

    @property
    def is_factored(self) -> bool:
        """Whether it has Kronecker factors."""
        return self.kind in {"dense", "conv"}

    @property
    def is_hooked(self) -> bool:
        """Whether each row's gradient follows from what a forward hook sees go in and out."""
        return self.kind not in {"matrix", "vector"}

    @property
    def parameter_names(self) -> list[str]:
        if not self.is_hooked:
            return [self.name]
        prefix = f"{self.name}." if self.name else ""
        return [prefix + part for part in ("weight", "bias")[: 1 + self.has_bias]]

    @property
    def parameter_shapes(self) -> list[tuple[int, ...]]:
        weight = (self.n_outputs, self.n_inputs) if self.kind == "dense" else self.dims
        return [weight, (self.n_outputs,)] if self.has_bias else [weight]


# A stack's ``widest`` is that of one layer, of whose values a pass holds about so many copies.
_COPIES_IN_A_STACK = 8


class FlatModule:
    """Takes over ``inner``, so that its weights and its gradient are each one vector.

    The same numbers come in two orders. In θ, on which curvatures act, each bias stands beside
    its row of weights. In ``weights`` and ``gradient`` each parameter is one contiguous run, as
    some kernels silently misread any other. A layer has the same place in both.

    ``widest`` sizes blocks of rows: a forward pass holds a few times that many values per row.
    ``scores_from`` names the submodule whose output counts, if ``inner`` goes on to a softmax.
    """

    random_stream: RandomStream | None = None
    autocast: Autocast = nullcontext
    is_channels_last = False
    """Whether to store images pixel by pixel, in which layout convolutions are quicker."""
    is_stack = False
    """Whether it is known to be dense layers alone, each of which acts once on each row."""
    is_watched = False
    """Whether callbacks may have hooked the module, which must then run as it is written."""

    def __init__(
        self,
        inner: nn.Module,
        theta: Tensor,
        layers: Sequence[Layer],
        widest: int,
        scores_from: str | None = None,
    ) -> None:
        self.inner, self.layers, self.widest = inner, tuple(layers), widest
        self._scores_from = scores_from
        self._is_recurrent = any(isinstance(part, nn.RNNBase) for part in inner.modules())
        self.weights, self.gradient = self.from_theta(theta), torch.zeros_like(theta)
        self._gradient_views = self.parameter_views(self.gradient)
        self._weight_views = self.parameter_views(self.weights)
        self.trained = [inner.get_parameter(n) for layer in layers for n in layer.parameter_names]
        for parameter, view in zip(self.trained, self._weight_views, strict=True):
            parameter.data = view
        self.attach_gradients()
        inner.eval()

    def __call__(self, x: Tensor, replacements: dict[str, Tensor] | None = None) -> Tensor:
        """Return (n, n_outputs) values, with some parameters replaced if they are given."""
        with ExitStack() as stack:
            if self.random_stream is not None:
                stack.enter_context(self.random_stream.alone())
            if self._is_recurrent:
                stack.enter_context(plain_recurrence())
            if not self.inner.training and torch.is_grad_enabled():
                stack.enter_context(plain_attention())
            # Autocast keeps its copies of the weights until its outermost block ends.
            stack.callback(torch.clear_autocast_cache)
            stack.enter_context(self.autocast())
            scores: list[Tensor] = []
            if self._scores_from is not None:
                head = self.inner.get_submodule(self._scores_from)
                stack.enter_context(head.register_forward_hook(lambda *io: scores.append(io[2])))
            if replacements is None:
                is_laid_out = self.is_channels_last and x.ndim == 4
                outputs = self.inner(x.to(memory_format=torch.channels_last) if is_laid_out else x)
            else:
                outputs = torch.func.functional_call(self.inner, replacements, (x,))
        outputs = scores[-1] if scores else first_tensor(outputs)
        return outputs.reshape(len(x), -1).to(self.weights.dtype)

    @property
    def values_per_inference(self) -> int:
        """The values that a pass without gradients holds of a row. It frees each layer's."""
        return self.widest * (_COPIES_IN_A_STACK if self.is_stack else 1)

    def hook_input(self, layer: Layer, note: Callable[[Tensor], None]) -> RemovableHandle:
        """Return a context in which ``note`` is shown the layer's input each time that it runs."""
        return self.inner.get_submodule(layer.name).register_forward_pre_hook(
            lambda _, args, kwargs: note((*args, *kwargs.values())[0]), with_kwargs=True
        )

    def with_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs, and the (n, n_inputs) inputs of a last layer that gives them."""
        received: list[Tensor] = []
        with self.hook_input(self.layers[-1], received.append):
            outputs = self(x)
        return outputs, received[-1].reshape(len(x), -1).to(self.weights.dtype)

    def infer(self, x: Tensor) -> Tensor:
        """Return outputs that are not differentiated, to the precision of a training step."""
        return self(x)

    def gradient_of(self, x: Tensor, slopes: Callable[[Tensor], Tensor]) -> Tensor:
        """Fill ``gradient`` for a loss with these slopes by the outputs. Return the outputs."""
        outputs = self(x)
        self.backward(outputs, slopes(outputs.detach()))
        return outputs

    def set_mode(self, training: bool, *, holds_statistics: bool = False) -> None:
        """Switch dropout and the like. A frozen normalisation always holds its statistics."""
        self.inner.train(training)
        for part in self.inner.modules():
            if getattr(part, "track_running_stats", False):
                is_free = [parameter.requires_grad for parameter in part.parameters()]
                if holds_statistics or (is_free and not any(is_free)):
                    part.eval()

    def attach_gradients(self) -> None:
        """Show ``gradient`` to optimizers and callbacks, except where a parameter is frozen."""
        for parameter, view in zip(self.trained, self._gradient_views, strict=True):
            parameter.grad = view if parameter.requires_grad else None

    def backward(
        self, outputs: Tensor, cotangent: Tensor | None = None, *, keep_graph: bool = False
    ) -> None:
        """Overwrite ``gradient`` with cotangentᵀ·∂outputs/∂weights."""
        free = [i for i, parameter in enumerate(self.trained) if parameter.requires_grad]
        parameters = [self.trained[i] for i in free]
        gradients = torch.autograd.grad(
            outputs, parameters, cotangent, retain_graph=keep_graph, materialize_grads=True
        )
        for i, gradient in zip(free, gradients, strict=True):
            self._gradient_views[i].copy_(gradient.detach())

    def differentiate(
        self, outputs: Tensor, cotangent: Tensor | None = None, *, keep_graph: bool = False
    ) -> Tensor:
        """Return cotangentᵀ·∂outputs/∂θ."""
        self.backward(outputs, cotangent, keep_graph=keep_graph)
        return self.to_theta(self.gradient)

    def differentiate_many(self, outputs: Tensor, cotangents: Tensor) -> Tensor:
        """Return a gradient by θ for each of a stack of cotangents, and keep the graph."""
        flat = self.weights.new_zeros((len(cotangents), len(self.weights)))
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
        for view, gradient in zip(self.theta_views(flat), gradients, strict=True):
            if gradient is not None:
                view.copy_(gradient)
        return flat

    def to_theta(self, vector: Tensor) -> Tensor:
        """Copy a vector from the order of ``weights`` into that of θ."""
        theta = torch.empty_like(vector)
        for view, values in zip(self.theta_views(theta), self.parameter_views(vector), strict=True):
            view.copy_(values)
        return theta

    def from_theta(self, theta: Tensor) -> Tensor:
        """Copy a vector from the order of θ into that of ``weights``."""
        return torch.cat([view.flatten() for view in self.theta_views(theta)])

    def assign(self, theta: Tensor) -> None:
        for view, values in zip(self._weight_views, self.theta_views(theta), strict=True):
            view.copy_(values)

    def matrices(self, vectors: Tensor) -> list[Tensor]:
        """View an array of shape (..., p), in the order of θ, as one matrix per layer."""
        pieces = vectors.split([layer.size for layer in self.layers], dim=-1)
        return [p.unflatten(-1, layer.shape) for p, layer in zip(pieces, self.layers, strict=True)]

    def theta_views(self, vectors: Tensor) -> list[Tensor]:
        """View an array of shape (..., p), in the order of θ, as one tensor per parameter."""
        pairs = zip(self.layers, self.matrices(vectors), strict=True)
        return [view for layer, matrix in pairs for view in split_matrix(layer, matrix)]

    def parameter_views(self, vector: Tensor) -> list[Tensor]:
        """View a vector in the order of ``weights`` as one tensor per parameter."""
        shapes = [shape for layer in self.layers for shape in layer.parameter_shapes]
        pieces = vector.split([torch.Size(shape).numel() for shape in shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def split_matrix(layer: Layer, matrix: Tensor) -> list[Tensor]:
    """View a layer's part of θ as its weight, and its bias if it has one."""
    weight = matrix[..., : layer.n_inputs].view((*matrix.shape[:-2], *layer.parameter_shapes[0]))
    return [weight, matrix[..., -1]] if layer.has_bias else [weight]


def first_tensor(outputs: Any) -> Tensor:
    """Take a module's prediction from a tensor, a tuple, or an object with ``logits``."""
    outputs = outputs.get("logits", outputs) if isinstance(outputs, dict) else outputs
    outputs = getattr(outputs, "logits", outputs)
    outputs = outputs[0] if isinstance(outputs, tuple | list) else outputs
    if not isinstance(outputs, Tensor):
        raise TypeError(f"module must return a tensor, but returned {type(outputs).__name__}.")
    return outputs
