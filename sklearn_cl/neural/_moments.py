"""Each layer's second moments on either side of it, summed over a call's rows."""

from typing import Any

import torch
from torch import Tensor

from .._typing import Array
from ..curvature import Diagonal, Exact, LowRank, RowAccumulator, StoredCurvature
from ._device import to_numpy
from ._jacobian import Jacobian, Pass
from ._taps import output_gradients

Sides = tuple[StoredCurvature | None, ...]

# A layer's side that is wider than this keeps only its leading directions.
_MAX_FULL_WIDTH = 2048
_WIDE_RANK = 256


def empty_side(width: int, rank: int | None, dtype: Any) -> StoredCurvature:
    if rank is None and width > _MAX_FULL_WIDTH:
        rank = _WIDE_RANK
    return Exact.empty(width, dtype) if rank is None else LowRank.empty(width, rank, dtype)


def max_bytes(side: StoredCurvature) -> int:
    """Return the size to which a side can grow."""
    diagonal = side.diagonal()
    if isinstance(side, LowRank):
        return (min(side.rank, len(diagonal)) + 1) * diagonal.nbytes
    return diagonal.nbytes * (len(diagonal) if isinstance(side, Exact) else 1)


class MomentSums:
    """Adds rows to both sides of each layer, one forward pass at a time.

    Where a layer acts at several positions, its inputs and z are averaged over them and its
    gradients summed, as if the positions were independent (Grosse and Martens).
    """

    def __init__(self, jacobian: Jacobian, inputs: Sides, outputs: Sides) -> None:
        self._jacobian, self._inputs, self._outputs = jacobian, inputs, outputs
        self._input_sums = list(map(_SideSum, inputs))
        self._output_sums = list(map(_SideSum, outputs))
        self._activity = jacobian.module.theta.new_zeros(len(inputs))

    def add(self, forward: Pass) -> None:
        for depth, tap in forward.taps.items():
            z = tap.like_outputs(tap.returned)
            share = (forward.weight / z.shape[1])[:, None].expand(z.shape[:2]).flatten()
            self._activity[depth] += torch.linalg.vector_norm(z, dim=2).flatten().square() @ share
            if self._inputs[depth] is None:
                continue
            values = tap.inputs().flatten(0, 1)
            if tap.layer.is_factored:
                self._input_sums[depth].add_rows(values * share.sqrt()[:, None])
            else:
                uses = share.new_zeros(tap.layer.n_outputs).index_add_(0, values, share)
                self._input_sums[depth].add_diagonal(uses)
        if any(self._outputs):
            _add_gradients(self._jacobian, forward, self._output_sums)

    def result(self) -> tuple[Sides, Sides, Array]:
        """Return both sides with the new rows in them, and those rows' Σ w·‖z‖² per layer."""
        module, total = self._jacobian.module, float(self._jacobian.weight.sum())
        for depth, matrix in enumerate(module.matrices(module.theta)):
            layer = module.layers[depth]
            if not layer.is_tapped:
                # With no z to measure, a lone parameter's own size stands in. Gains and biases
                # may be near zero, but act on values of about 1.
                least = layer.size if layer.kind == "vector" else 0
                self._activity[depth] = total * matrix.square().sum().clamp(min=least)
                self._input_sums[depth].add_diagonal(matrix.new_full((layer.n_outputs,), total))
        inputs = tuple(sums.result() for sums in self._input_sums)
        outputs = tuple(sums.result() for sums in self._output_sums)
        return inputs, outputs, to_numpy(self._activity)


def _add_gradients(jacobian: Jacobian, forward: Pass, sums: list["_SideSum"]) -> None:
    factored = {depth: tap for depth, tap in forward.taps.items() if tap.layer.is_factored}
    root = forward.weight.sqrt()[:, None]
    for cotangent in forward.cotangents():
        for depth, gradient in output_gradients(
            forward.outputs, cotangent * root, factored
        ).items():
            sums[depth].add_rows(gradient.flatten(0, 1))
    others = {depth: tap for depth, tap in forward.taps.items() if depth not in factored}
    for depth, squares in jacobian.squares(forward, others):
        sums[depth].add_diagonal(squares.flatten())


class _SideSum:
    """Adds to one side of a layer, on the device for as long as the sum fits."""

    def __init__(self, side: StoredCurvature | None) -> None:
        self._side = side
        self._rows = RowAccumulator()
        self._diagonal: Tensor | None = None

    def add_diagonal(self, values: Tensor) -> None:
        self._diagonal = values if self._diagonal is None else self._diagonal + values

    def add_rows(self, rows: Tensor) -> None:
        if isinstance(self._side, Diagonal):
            self.add_diagonal(rows.square().sum(dim=0))
            return
        self._rows.add(rows)
        if rows.shape[1] > 4 * _MAX_FULL_WIDTH and self._rows.n_rows >= _WIDE_RANK:
            self.result()

    def result(self) -> StoredCurvature | None:
        if self._side is not None and self._diagonal is not None:
            self._side = self._side.absorb(Diagonal(to_numpy(self._diagonal)))
        if self._side is not None and self._rows.n_rows:
            self._side = self._side.absorb(self._rows.result(to_numpy))
        self._rows, self._diagonal = RowAccumulator(), None
        return self._side
