"""What each penalty needs of a net's Jacobian J, computed without forming more of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .._rows import block_slices
from .._typing import Array
from ..curvature import Diagonal, Exact, RowAccumulator, count_buckets, random_signs
from ._device import DeviceRows, to_numpy, to_tensor
from ._losses import RowLoss
from ._module import MLP

# Each row of J costs a backward pass through its whole batch, so batches are small.
_EXACT_BATCH_ROWS = 32
# Past this many (row, output) pairs, a sum over them is as good as exact when sampled.
_MAX_EXACT_PROBES = 2**16


class Pass(NamedTuple):
    """One forward pass over a block of rows."""

    rows: slice | Array
    outputs: Tensor
    layer_inputs: list[Tensor]
    """Weighted by √w, with a column for the bias."""
    layer_outputs: list[Tensor]


@dataclass(frozen=True, eq=False)
class Jacobian:
    """The rows Λ^½·J of a net on a task, with the rows' weights in Λ, so that H = JᵀJ."""

    module: MLP
    loss: RowLoss
    inputs: DeviceRows
    weight: Array
    n_outputs: int

    def exact(self) -> Exact:
        accumulator = RowAccumulator()
        step = max(1, _EXACT_BATCH_ROWS // self.n_outputs)
        for start in range(0, len(self.weight), step):
            rows = np.arange(start, min(start + step, len(self.weight)))
            probes = np.eye(len(rows) * self.n_outputs).reshape(-1, len(rows), self.n_outputs)
            accumulator.add(self._pull_back(rows, self.module(self._take(rows)), probes))
        return accumulator.result(to_numpy)

    def dot(self, vector: Array) -> Array:
        """Return H·vector. Jᵀ·u is linear in u, so its derivative by u gives J·vector."""
        direction = self.inputs.alongside(vector)
        product = torch.zeros_like(direction)
        for rows, x in self.inputs.blocks(16 * self.module.widest):
            outputs = self.module(x)
            probe = torch.zeros_like(outputs, requires_grad=True)
            overlap = self.module.derivative_along(
                outputs, self._cotangents(rows, outputs, probe), direction
            )
            (image,) = torch.autograd.grad(overlap, probe, retain_graph=True)
            product += self.module.differentiate(outputs, self._cotangents(rows, outputs, image))
        return to_numpy(product)

    def sketch(self, size: int, kind: str, rng: np.random.Generator) -> Array:
        return (self._count_sketch if kind == "count" else self._gaussian_sketch)(size, rng)

    def _gaussian_sketch(self, size: int, rng: np.random.Generator) -> Array:
        """Each row of S·J is a backward pass with a random cotangent."""
        sketch = self.module.theta.new_zeros((size, len(self.module.theta)))
        for rows, x in self.inputs.blocks(max(4 * self.module.widest, size * self.n_outputs)):
            outputs = self.module(x)
            probes = rng.normal(scale=size**-0.5, size=(len(x), size, self.n_outputs))
            per_probe = max(len(x) * self.module.widest, sketch.shape[1])
            for part in block_slices(size, 4 * per_probe):
                sketch[part] += self._pull_back(rows, outputs, probes[:, part].swapaxes(0, 1))
        return to_numpy(sketch)

    def _count_sketch(self, size: int, rng: np.random.Generator) -> Array:
        """Each data row joins one row of S·J, so all of them together cost one epoch."""
        sketch = self.module.theta.new_zeros((size, len(self.module.theta)))
        buckets = count_buckets(len(self.weight), size, rng)
        signs = random_signs((len(self.weight), self.n_outputs), rng)
        for bucket in np.unique(buckets):
            members = np.flatnonzero(buckets == bucket)
            for block in block_slices(len(members), 4 * self.module.widest):
                rows = members[block]
                outputs = self.module(self._take(rows))
                cotangent = self._cotangents(rows, outputs, signs[rows])
                sketch[bucket] += self.module.differentiate(outputs, cotangent)
        return to_numpy(sketch)

    def diagonal(self) -> Diagonal:
        """A row's gradient is an outer product, so its square is that of the squares."""
        diagonal = torch.zeros_like(self.module.theta)
        for forward in self.passes():
            squares = [torch.zeros_like(z) for z in forward.layer_outputs]
            for gradients in self.output_gradients(forward, None):
                for square, gradient in zip(squares, gradients, strict=True):
                    square.addcmul_(gradient, gradient)
            matrices = self.module.matrices(diagonal)
            for matrix, square, inputs in zip(matrices, squares, forward.layer_inputs, strict=True):
                matrix += square.T @ inputs.square()
        return Diagonal(to_numpy(diagonal))

    def passes(self) -> Iterator[Pass]:
        """Run the rows through the net, recording what goes into and out of each layer."""
        for rows, x in self.inputs.blocks(16 * self.module.widest):
            outputs, seen = self._record(x)
            root = self.root_weight(rows)
            inputs = [
                functional.pad(values.detach(), (0, int(layer.has_bias)), value=1.0) * root
                for layer, (values, _) in zip(self.module.layers, seen, strict=True)
            ]
            yield Pass(rows, outputs, inputs, [z for _, z in seen])

    def output_gradients(self, forward: Pass, signs: Array | None) -> Iterator[tuple[Tensor, ...]]:
        """Yield each layer's unweighted output gradients, for each output or for ``signs``."""
        outputs = forward.outputs
        probes = np.eye(self.n_outputs) if signs is None else signs[None, forward.rows]
        for probe in self.inputs.alongside(probes):
            cotangent = self.loss.root_curvature(outputs.detach(), probe.expand_as(outputs))
            yield torch.autograd.grad(outputs, forward.layer_outputs, cotangent, retain_graph=True)

    def probe_signs(self, rng: np.random.Generator) -> Array | None:
        """One random probe per row if the task is large, or None to probe every output."""
        shape = (len(self.weight), self.n_outputs)
        return random_signs(shape, rng) if np.prod(shape) > _MAX_EXACT_PROBES else None

    def root_weight(self, rows: slice | Array) -> Tensor:
        return self.inputs.alongside(np.sqrt(self.weight[rows, None]))

    def _record(self, x: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        seen: list[tuple[Tensor, Tensor]] = []
        hooks = [
            linear.register_forward_hook(lambda _, args, z: seen.append((args[0], z)))
            for linear in self.module.linears
        ]
        try:
            return self.module(x), seen
        finally:
            for hook in hooks:
                hook.remove()

    def _pull_back(self, rows: slice | Array, outputs: Tensor, probes: Array) -> Tensor:
        """Return probeᵀ·J for each of a stack of probes, flattened as θ is."""
        return self.module.differentiate_many(outputs, self._cotangents(rows, outputs, probes))

    def _cotangents(self, rows: slice | Array, outputs: Tensor, probes: Array | Tensor) -> Tensor:
        probes = probes if isinstance(probes, Tensor) else self.inputs.alongside(probes)
        return self.loss.root_curvature(outputs.detach(), probes) * self.root_weight(rows)

    def _take(self, rows: Array) -> Tensor:
        return self.inputs[to_tensor(rows, self.inputs.index_device)]
