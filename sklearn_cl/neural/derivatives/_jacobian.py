"""A net's Jacobian J on some rows: exact, sketched, as a diagonal, or times a vector."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..._utils.rows import block_slices
from ..._utils.typing import Array
from ...curvature import Diagonal, Exact, RowAccumulator, count_buckets, random_signs
from .._losses import RowLoss
from ..tensors import DeviceRows, FlatModule, backward_in_this_thread, to_numpy, to_tensor
from ._hooks import LayerTrace, lone_parameter_squares, output_gradients, traced_forward

# Each row of J costs a backward pass through its whole batch, so batches are small.
_EXACT_BATCH_ROWS = 32
# Past this many (row, output) pairs, a sum over them is as good as exact when sampled.
_MAX_EXACT_PROBES = 2**16
_PROBES_AT_ONCE = 10
# A forward and a backward pass hold about this many copies of the widest layer's values.
_COPIES_IN_A_PASS = 16
# A mean of squares over this many rows is right to a few percent, which is ample for a diagonal.
_MAX_DIAGONAL_ROWS = 2**14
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
    """The rows Λ^½·J of a net on a task, with the rows' weights in Λ, so that H = JᵀJ."""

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
        direction = self.inputs.alongside(vector)
        product = torch.zeros_like(direction)
        for rows, x in self.inputs.blocks(self._values_per_row):
            outputs = self.module(x)
            probe = torch.zeros_like(outputs, requires_grad=True)
            overlap = self.module.derivative_along(
                outputs, self._cotangents(rows, outputs, probe), direction
            )
            (image,) = torch.autograd.grad(overlap, probe, retain_graph=True)
            product += self.module.differentiate(outputs, self._cotangents(rows, outputs, image))
        return to_numpy(product)

    @backward_in_this_thread()
    def sketch(self, size: int, kind: str, rng: np.random.Generator) -> Array:
        return (self._count_sketch if kind == "count" else self._gaussian_sketch)(size, rng)

    def _gaussian_sketch(self, size: int, rng: np.random.Generator) -> Array:
        """Each row of S·J is a backward pass with a random cotangent."""
        sketch = self.module.weights.new_zeros((size, len(self.module.weights)))
        for rows, x in self.inputs.blocks(max(4 * self.module.widest, size * self.n_outputs)):
            outputs = self._forward(rows, x)
            probes = rng.normal(scale=size**-0.5, size=(len(x), size, self.n_outputs))
            per_probe = max(len(x) * self.module.widest, sketch.shape[1])
            for part in block_slices(size, 4 * per_probe):
                sketch[part] += self._pull_back(rows, outputs, probes[:, part].swapaxes(0, 1))
        return to_numpy(sketch)

    def _count_sketch(self, size: int, rng: np.random.Generator) -> Array:
        """Each data row joins one row of S·J, so all of them together cost one epoch."""
        sketch = self.module.weights.new_zeros((size, len(self.module.weights)))
        buckets = count_buckets(len(self.weight), size, rng)
        signs = random_signs((len(self.weight), self.n_outputs), rng)
        if self.module.is_stack and len(buckets) * sketch.shape[1] <= _MAX_GRADIENT_VALUES:
            return to_numpy(self._add_each_row(sketch, buckets, signs))
        for bucket in np.unique(buckets):
            members = np.flatnonzero(buckets == bucket)
            for block in block_slices(len(members), self._values_per_row):
                rows = members[block]
                outputs = self._forward(rows, self.inputs.take(rows))
                cotangent = self._cotangents(rows, outputs, signs[rows])
                sketch[bucket] += self.module.differentiate(outputs, cotangent)
        return to_numpy(sketch)

    def _add_each_row(self, sketch: Tensor, buckets: Array, signs: Array) -> Tensor:
        """A few rows' gradients come from one backward pass, as outer products."""
        rows = np.arange(len(buckets))
        forward = self._pass(rows, self.inputs.take(rows))
        cotangent = self._cotangents(rows, forward.outputs, signs)
        gradients = output_gradients(forward.outputs, cotangent, forward.traces)
        parts = [(gradients[i].mT * each.inputs()).flatten(1) for i, each in forward.traces.items()]
        places = to_tensor(buckets == np.arange(len(sketch))[:, None], sketch.device, sketch.dtype)
        return sketch.addmm_(places, torch.cat(parts, dim=1))

    def diagonal(self, rng: np.random.Generator) -> Diagonal:
        diagonal = torch.zeros_like(self.module.weights)
        matrices = self.module.matrices(diagonal)
        for forward in self.sampled(rng).passes(rng):
            for depth, squares in self.squares(forward, forward.traces):
                matrices[depth] += squares
        return Diagonal(to_numpy(diagonal))

    def sampled(self, rng: np.random.Generator) -> Self:
        """Thin a large task by weight. Not sparse rows, in which most columns are rare."""
        if len(self.weight) <= _MAX_DIAGONAL_ROWS or self.inputs.is_sparse:
            return self
        stride = self.weight.sum() / _MAX_DIAGONAL_ROWS
        counts = np.diff(np.floor(np.cumsum(self.weight) / stride + rng.random()), prepend=0)
        kept = np.flatnonzero(counts)
        return replace(self, inputs=self.inputs.subset(kept), weight=counts[kept] * stride)

    def squares(self, forward: Pass, traces: dict[int, LayerTrace]) -> Iterator[tuple[int, Tensor]]:
        """Yield (layer, a part of its diag(H)) for ``traces`` and for all lone parameters."""
        cotangents = forward.cotangents()
        while group := list(islice(cotangents, _PROBES_AT_ONCE)):
            gradients = [output_gradients(forward.outputs, each, traces) for each in group]
            for depth, trace in traces.items():
                yield depth, trace.squares([each[depth] for each in gradients], forward.weight)
            weighted = torch.stack(group) * forward.weight.sqrt()[:, None]
            yield from lone_parameter_squares(self.module, forward.x, weighted).items()

    def passes(self, rng: np.random.Generator) -> Iterator[Pass]:
        """Run the rows through the net. A large task gets one random probe per row."""
        shape = (len(self.weight), self.n_outputs)
        signs = random_signs(shape, rng) if np.prod(shape) > _MAX_EXACT_PROBES else None
        for rows, x in self.inputs.blocks(self._values_per_row):
            yield self._pass(rows, x, None if signs is None else signs[None, rows])

    @property
    def _values_per_row(self) -> int:
        return _COPIES_IN_A_PASS * self.module.widest

    def _forward(self, rows: slice | Array, x: Tensor) -> Tensor:
        return self.module(x) if self.on_pass is None else self._pass(rows, x).outputs

    def _pass(self, rows: slice | Array, x: Tensor, probes: Array | None = None) -> Pass:
        outputs, traces = traced_forward(self.module, x)
        cotangents = partial(self._each_cotangent, outputs, probes)
        forward = Pass(x, outputs, self.inputs.alongside(self.weight[rows]), traces, cotangents)
        if self.on_pass is not None:
            self.on_pass(forward)
        return forward

    def _each_cotangent(self, outputs: Tensor, probes: Array | None) -> Iterator[Tensor]:
        """Without ``probes``, each output is one."""
        stack = self.inputs.alongside(np.eye(self.n_outputs) if probes is None else probes)
        return (self.loss.root_curvature(outputs.detach(), p.expand_as(outputs)) for p in stack)

    def _pull_back(self, rows: slice | Array, outputs: Tensor, probes: Array) -> Tensor:
        """Return probeᵀ·J for each of a stack of probes, flattened as θ is."""
        return self.module.differentiate_many(outputs, self._cotangents(rows, outputs, probes))

    def _cotangents(self, rows: slice | Array, outputs: Tensor, probes: Array | Tensor) -> Tensor:
        probes = probes if isinstance(probes, Tensor) else self.inputs.alongside(probes)
        root = self.inputs.alongside(np.sqrt(self.weight[rows, None]))
        return self.loss.root_curvature(outputs.detach(), probes) * root
