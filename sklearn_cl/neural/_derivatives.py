"""What memories need of a net's Jacobian, computed without forming more of it.

Diagonals and Kronecker factors take a backward pass for each output, or on a large task one pass
with random signs. Parameters outside ``Linear``, ``Conv2d`` and ``Embedding`` take each row's
gradient through ``vmap``. A convolution's factors treat its positions as independent: patches are
averaged over them, and output gradients summed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .._core.rows import block_slices
from .._typing import Array
from ..curvature import (
    Diagonal,
    Exact,
    LowRank,
    RowAccumulator,
    StoredCurvature,
    count_buckets,
    random_signs,
)
from . import _tuned
from ._devices import CPU, backward_in_this_thread, quiet_vmap, to_numpy, to_tensor
from ._flat_module import FlatModule, Layer
from ._losses import RowLoss
from ._rows import DeviceRows

# Each row's gradient, from what goes into and out of a layer.
#
# A layer may act at several positions of a row: pixels, tokens, or repeated calls. So all
# that a hook records has the shape (rows, positions, width).


Size = Callable[[Tensor], Tensor]
"""The square or the absolute value."""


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
        """Return the layer's outputs, or gradients by them, as (rows, positions, n_outputs)."""
        return self._by_row([v.movedim(1, -1) if self.layer.kind == "conv" else v for v in values])

    def squares(
        self, gradients: Iterable[Tensor], weight: Tensor, size: Size = Tensor.square
    ) -> Tensor:
        """Return Σ size(√w · a row's gradient) over the rows, and over several ``like_outputs``."""
        inputs, root = self.inputs(), weight.sqrt()[:, None, None]
        total = root.new_zeros(self.layer.shape)
        if self.layer.kind == "embedding":
            n_tokens = self.layer.n_outputs
            keys = inputs + n_tokens * torch.arange(self.n_rows, device=inputs.device)[:, None]
            pairs, slots = keys.flatten().unique(return_inverse=True)
            for gradient in gradients:
                sums = total.new_zeros((len(pairs), self.layer.n_inputs))
                sums.index_add_(0, slots, (gradient * root).flatten(0, 1))
                total.index_add_(0, pairs % n_tokens, size(sums))
            if isinstance(self.part.padding_idx, int):
                total[self.part.padding_idx] = 0
        elif inputs.shape[1] == 1:  # the gradient is an outer product, and so is its size
            sizes = sum(size(gradient[:, 0]) for gradient in gradients) * size(root[:, 0])
            total += sizes.T @ size(inputs[:, 0])
        else:
            for gradient in gradients:
                for rows in block_slices(self.n_rows, 4 * self.layer.size):
                    total += size((gradient[rows] * root[rows]).mT @ inputs[rows]).sum(0)
        return total

    def _by_row(self, values: Sequence[Tensor]) -> Tensor:
        """Join the values of each time that the layer ran, as further positions."""
        parts = [self.layer.by_row(each.detach(), self.n_rows) for each in values]
        joined = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        return joined.to(self.dtype) if joined.is_floating_point() else joined


def traced_forward(module: FlatModule, x: Tensor) -> tuple[Tensor, dict[int, LayerTrace]]:
    """Return the outputs, and a trace for each layer that ran, by its place in ``layers``."""
    traces = {}
    with ExitStack() as stack:
        for depth, layer in enumerate(module.layers):
            if layer.is_hooked:
                part = module.inner.get_submodule(layer.name)
                traces[depth] = LayerTrace(layer, part, len(x), module.weights.dtype, [], [])
                hook = partial(_record, traces[depth])
                stack.enter_context(part.register_forward_hook(hook, with_kwargs=True))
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


def lone_parameter_squares(
    module: FlatModule, x: Tensor, cotangents: Tensor, size: Size
) -> dict[int, Tensor]:
    """Sum the size of each lone parameter's gradient over the rows and a stack of cotangents."""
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
                        totals[name] += size(gradients).sum(0)
    except RuntimeError:  # vmap cannot run every module: a recurrent one, or one that branches
        squares = torch.zeros_like(module.weights)
        for row, directions in zip(x.split(1), cotangents.split(1, dim=1), strict=True):
            squares += size(module.differentiate_many(module(row), directions)).sum(0)
        return {depth: module.matrices(squares)[depth] for depth in layers}
    return {depth: totals[layer.name].view(layer.shape) for depth, layer in layers.items()}


def _record(trace: LayerTrace, _: Any, args: Any, kwargs: Any, output: Tensor) -> Tensor | None:
    if not output.requires_grad:  # the module runs this layer under no_grad
        return None
    trace.received.append(args[0] if args else next(iter(kwargs.values())))
    trace.returned.append(output)
    return output.clone()  # what follows may work in place


def _patches(conv: Any, images: Tensor) -> Tensor:
    """Return what a convolution's kernel sees at each position: (rows, positions, n_inputs)."""
    if conv.padding == "same":
        spans = [d * (k - 1) for d, k in zip(conv.dilation, conv.kernel_size, strict=True)]
    else:
        spans = [0, 0] if conv.padding == "valid" else [2 * size for size in conv.padding]
    margins = [margin for span in spans[::-1] for margin in (span // 2, span - span // 2)]
    mode = "constant" if conv.padding_mode == "zeros" else conv.padding_mode
    padded = functional.pad(images.detach(), margins, mode)
    return functional.unfold(padded, conv.kernel_size, conv.dilation, stride=conv.stride).mT


# A net's Jacobian J on some rows: exact, sketched, as a diagonal, or times a vector.

# Each row of J costs a backward pass through its whole batch, so batches are small.
_EXACT_BATCH_ROWS = 32
# Past this many (row, output) pairs, a sum over them is as good as exact when sampled.
_MAX_EXACT_PROBES = 2**16
_PROBES_AT_ONCE = 10
# A forward and a backward pass hold about this many copies of the widest layer's values.
_COPIES_IN_A_PASS = 16
# A mean of squares over this many rows is right to a few percent, which is ample for a diagonal.
_MAX_DIAGONAL_ROWS = 2**14
# Both limits fall in a deep net, the last to this floor.
_MIN_DIAGONAL_ROWS = 2**10
# Up to this size, all rows' gradients are quicker to form than a backward pass for each bucket.
_MAX_GRADIENT_VALUES = 2**19


class Pass(NamedTuple):
    """One forward pass over a block of rows."""

    x: Tensor
    outputs: Tensor
    weight: Tensor
    traces: dict[int, LayerTrace]
    cotangents: Callable[[], Iterator[Tensor]]
    """Unweighted. Summed over these, the gradients' outer products give H."""


@dataclass(frozen=True, eq=False)
class Jacobian:
    """A module with its loss and some rows, and so the derivatives J of its outputs on them.

    J is taken times Λ^½, the root of the loss's curvature and the rows' weights, so that H = JᵀJ.
    """

    module: FlatModule
    loss: RowLoss
    inputs: DeviceRows
    weight: Array
    n_outputs: int
    on_pass: Callable[[Pass], None] | None = None
    """Is shown the forward passes of ``sketch``, ``diagonal`` and ``passes``."""

    def exact(self) -> Exact:
        accumulator = RowAccumulator()
        step = max(1, _EXACT_BATCH_ROWS // self.n_outputs)
        for start in range(0, len(self.weight), step):
            rows = np.arange(start, min(start + step, len(self.weight)))
            probes = np.eye(len(rows) * self.n_outputs).reshape(-1, len(rows), self.n_outputs)
            accumulator.add(self._pull_back(rows, self.module(self.inputs.take(rows)), probes))
        return accumulator.result(to_numpy)

    @backward_in_this_thread()
    def dot(self, vector: Array) -> Array:
        """Return H·vector. Jᵀ·u is linear in u, so its derivative by u gives J·vector."""
        direction = self.inputs.as_tensor(vector)
        product, parts = torch.zeros_like(direction), self.module.theta_views(direction)
        for rows, x in self.inputs.blocks(self._values_per_row):
            outputs = self.module(x)
            probe = torch.zeros_like(outputs, requires_grad=True)
            cotangent = self._cotangents(rows, outputs, probe)
            gradients = torch.autograd.grad(
                outputs, self.module.trained, cotangent, create_graph=True, materialize_grads=True
            )
            overlap = torch.stack(
                [(g * v).sum() for g, v in zip(gradients, parts, strict=True)]
            ).sum()
            (image,) = torch.autograd.grad(overlap, probe, retain_graph=True)
            product += self.module.differentiate(outputs, self._cotangents(rows, outputs, image))
        return to_numpy(product)

    @backward_in_this_thread()
    def sketch(self, size: int, kind: str, rng: np.random.Generator) -> Array:
        """Return S·J, of shape (size, p), for a random S of the ``kind`` "count" or "gaussian"."""
        sketch = self.module.weights.new_zeros((size, len(self.module.weights)))
        if kind == "gaussian":  # each row of S·J is a backward pass with a random cotangent
            for rows, x in self.inputs.blocks(max(4 * self.module.widest, size * self.n_outputs)):
                outputs = self._forward(rows, x)
                probes = rng.normal(scale=size**-0.5, size=(len(x), size, self.n_outputs))
                per_probe = max(len(x) * self.module.widest, sketch.shape[1])
                for part in block_slices(size, 4 * per_probe):
                    sketch[part] += self._pull_back(rows, outputs, probes[:, part].swapaxes(0, 1))
            return to_numpy(sketch)

        # Each data row joins one row of S·J, so all of them together cost one epoch.
        buckets = count_buckets(len(self.weight), size, rng)
        signs = random_signs((len(self.weight), self.n_outputs), rng)
        if self.module.is_stack and len(buckets) * sketch.shape[1] <= _MAX_GRADIENT_VALUES:
            places = to_tensor(buckets == np.arange(size)[:, None], sketch.device, sketch.dtype)
            return to_numpy(sketch.addmm_(places, self._gradient_of_each_row(signs)))
        for bucket in np.unique(buckets):
            members = np.flatnonzero(buckets == bucket)
            for block in block_slices(len(members), self._values_per_row):
                some = members[block]
                outputs = self._forward(some, self.inputs.take(some))
                cotangent = self._cotangents(some, outputs, signs[some])
                sketch[bucket] += self.module.differentiate(outputs, cotangent)
        return to_numpy(sketch)

    def _gradient_of_each_row(self, probes: Array) -> Tensor:
        """Return (n, p) for a stack of dense layers, as outer products from one backward pass."""
        rows = np.arange(len(probes))
        forward = self._pass(rows, self.inputs.take(rows))
        cotangent = self._cotangents(rows, forward.outputs, probes)
        gradients = output_gradients(forward.outputs, cotangent, forward.traces)
        parts = [(gradients[i].mT * each.inputs()).flatten(1) for i, each in forward.traces.items()]
        return torch.cat(parts, dim=1)

    def diagonal(self, rng: np.random.Generator) -> Diagonal:
        diagonal = torch.zeros_like(self.module.weights)
        matrices = self.module.matrices(diagonal)
        for forward in self.sampled(rng).passes(rng):
            for depth, squares in self.squares(forward, forward.traces):
                matrices[depth] += squares
        return Diagonal(to_numpy(diagonal))

    def sensitivities(self, rng: np.random.Generator) -> Diagonal:
        """Return Σ w·|∂‖outputs‖²/∂θ| over the rows."""
        total = torch.zeros_like(self.module.weights)
        matrices = self.module.matrices(total)
        for forward in self.sampled(rng).passes(rng):
            cotangent = 2 * forward.outputs.detach() * forward.weight.sqrt()[:, None]
            forward = forward._replace(cotangents=partial(iter, [cotangent]))
            for depth, sizes in self.squares(forward, forward.traces, Tensor.abs):
                matrices[depth] += sizes
        return Diagonal(to_numpy(total))

    def sampled(self, rng: np.random.Generator) -> Self:
        """Thin a large task by weight. Not sparse rows, in which most columns are rare."""
        most = max(_MAX_DIAGONAL_ROWS / self._heaviness, _MIN_DIAGONAL_ROWS)
        if len(self.weight) <= most or self.inputs.is_sparse:
            return self
        stride = self.weight.sum() / most
        counts = np.diff(np.floor(np.cumsum(self.weight) / stride + rng.random()), prepend=0)
        kept = np.flatnonzero(counts)
        return replace(self, inputs=self.inputs.subset(kept), weight=counts[kept] * stride)

    def squares(
        self, forward: Pass, traces: dict[int, LayerTrace], size: Size = Tensor.square
    ) -> Iterator[tuple[int, Tensor]]:
        """Yield (layer, a part of its diag(H)) for ``traces`` and for all lone parameters."""
        cotangents = forward.cotangents()
        while group := list(islice(cotangents, _PROBES_AT_ONCE)):
            gradients = [output_gradients(forward.outputs, each, traces) for each in group]
            for depth, trace in traces.items():
                own = [each[depth] for each in gradients]
                yield depth, trace.squares(own, forward.weight, size)
            weighted = torch.stack(group) * forward.weight.sqrt()[:, None]
            yield from lone_parameter_squares(self.module, forward.x, weighted, size).items()

    def passes(self, rng: np.random.Generator) -> Iterator[Pass]:
        """Run the rows through the net. A large task gets one random probe per row."""
        shape = (len(self.weight), self.n_outputs)
        is_large = np.prod(shape) * self._heaviness > _MAX_EXACT_PROBES
        signs = random_signs(shape, rng) if is_large else None
        for rows, x in self.inputs.blocks(self._values_per_row):
            yield self._pass(rows, x, None if signs is None else signs[None, rows])

    @property
    def _heaviness(self) -> float:
        """A convolution's row costs as much as many plain ones, and says as much by its pixels."""
        if self.module.is_stack:
            return 1.0
        return max(self.module.widest / _tuned.WIDTH_OF_DEEP_NET, 1.0)

    @property
    def _values_per_row(self) -> int:
        return _COPIES_IN_A_PASS * self.module.widest

    def _forward(self, rows: slice | Array, x: Tensor) -> Tensor:
        return self.module(x) if self.on_pass is None else self._pass(rows, x).outputs

    def _pass(self, rows: slice | Array, x: Tensor, probes: Array | None = None) -> Pass:
        """Trace the rows, and show ``on_pass``. Without ``probes``, each output is a probe."""
        outputs, traces = traced_forward(self.module, x)

        def cotangents() -> Iterator[Tensor]:
            stack = self.inputs.as_tensor(np.eye(self.n_outputs) if probes is None else probes)
            return (self.loss.root_curvature(outputs.detach(), p.expand_as(outputs)) for p in stack)

        forward = Pass(x, outputs, self.inputs.as_tensor(self.weight[rows]), traces, cotangents)
        if self.on_pass is not None:
            self.on_pass(forward)
        return forward

    def _pull_back(self, rows: slice | Array, outputs: Tensor, probes: Array) -> Tensor:
        """Return probeᵀ·J for each of a stack of probes, flattened as θ is."""
        return self.module.differentiate_many(outputs, self._cotangents(rows, outputs, probes))

    def _cotangents(self, rows: slice | Array, outputs: Tensor, probes: Array | Tensor) -> Tensor:
        """Return Λ^½·probe, with the rows' weights, for probes of shape (..., n, n_outputs)."""
        probes = probes if isinstance(probes, Tensor) else self.inputs.as_tensor(probes)
        root = self.inputs.as_tensor(np.sqrt(self.weight[rows, None]))
        return self.loss.root_curvature(outputs.detach(), probes) * root


# A factor: the second moments of what goes into a layer, or of the gradients that come back.

# Rows this many times wider than a full factor are summed as they come, and not held.
_VERY_WIDE = 4
_MAX_ROTATED_ROWS = 160


def empty_factor(width: int, rank: int | None, dtype: Any) -> StoredCurvature:
    if rank is None and width > _tuned.MAX_FULL_FACTOR_WIDTH:
        rank = _tuned.WIDE_FACTOR_RANK
    return Exact.empty(width, dtype) if rank is None else LowRank.empty(width, rank, dtype)


def max_factor_bytes(factor: StoredCurvature, width: int, dtype: Any) -> int:
    """Return the size to which a factor can grow, if it has no more than ``width`` columns."""
    row_bytes = width * np.dtype(dtype).itemsize
    if isinstance(factor, LowRank):
        return (min(factor.rank, width) + 1) * row_bytes
    return width * row_bytes if isinstance(factor, Exact) else factor.nbytes


class FactorSum:
    """Adds rows to one factor, on the device for as long as their sum fits."""

    def __init__(self, factor: StoredCurvature | None) -> None:
        self._factor = factor
        self._rows = RowAccumulator()
        self._diagonal: Tensor | None = None

    def add_diagonal(self, values: Tensor) -> None:
        self._diagonal = values if self._diagonal is None else self._diagonal + values

    def add_rows(self, rows: Tensor) -> None:
        if isinstance(self._factor, Diagonal):
            self.add_diagonal(rows.square().sum(dim=0))
            return
        self._rows.add(rows)
        is_very_wide = rows.shape[1] > _VERY_WIDE * _tuned.MAX_FULL_FACTOR_WIDTH
        if is_very_wide and self._rows.n_rows >= _tuned.WIDE_FACTOR_RANK:
            self.result()

    def result(self) -> Any:
        if self._factor is not None and self._diagonal is not None:
            self._factor = self._factor.plus(Diagonal(to_numpy(self._diagonal)))
        if self._factor is not None and self._rows.n_rows:
            old, new = self._factor, self._rows.result(to_numpy)
            self._factor = _exact_sum(old, new) if isinstance(old, Exact) else old.plus(new)
        self._rows, self._diagonal = RowAccumulator(), None
        return self._factor


def _exact_sum(old: Exact, new: Exact) -> Exact:
    """Keep rows only while they multiply faster than their sum, and are quick to rotate."""
    n_rows, width = len(old.matrix) + len(new.matrix), old.matrix.shape[1]
    if old.is_factor and new.is_factor and n_rows <= min(width / 2, _MAX_ROTATED_ROWS):
        # Rotated, or a first small call's rows would be kept as they are.
        rows = to_tensor(np.vstack([old.matrix, new.matrix]), CPU)
        rotation = torch.linalg.eigh((rows @ rows.T).double()).eigenvectors.to(rows.dtype)
        return Exact(to_numpy(rotation.T @ rows))
    first, second = (to_tensor(each.matrix, CPU) for each in (old, new))
    total = first.T @ first if old.is_factor else first
    total = torch.addmm(total, second.T, second) if new.is_factor else total + second
    return Exact(to_numpy(total), is_factor=False)
