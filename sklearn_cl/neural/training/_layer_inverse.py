"""The inverse of a penalty that is one Kronecker product in each layer."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ...curvature import Curvature, Kronecker
from ..tensors import aligned

# This share of a factor's mean eigenvalue is added to it, or float32 could not factorise it.
_JITTER = 1e-4


class LayerInverse(NamedTuple):
    """The Cholesky factors of the two sides. That of the outputs may be a multiple of I."""

    outputs: Tensor
    inputs: Tensor

    @classmethod
    def of(cls, term: Kronecker, strength: float, ridge: float, like: Tensor) -> Self:
        """The ridge joins the inputs' side, which is exact where the other is a multiple of I."""
        n_outputs, n_inputs = term.shape
        outputs = like.new_tensor(strength * term.damping)
        size = outputs
        if term.outputs is not None:
            outputs = _dense(term.outputs, n_outputs, like).mul_(strength)
            size = outputs.diagonal().mean() + size
            outputs.diagonal().add_(strength * term.damping + _JITTER * size)
        inputs = _dense(term.inputs, n_inputs, like)
        diagonal = inputs.diagonal()
        diagonal.add_(_JITTER * diagonal.mean())[:-1] += ridge / size  # not on the bias
        return cls(
            cholesky_root(outputs) if outputs.ndim else outputs.sqrt(), cholesky_root(inputs)
        )

    def of_outputs(self, values: Tensor) -> Tensor:
        if not self.outputs.ndim:
            return values / self.outputs.square()
        return solved(self.outputs, values)

    def of_inputs(self, values: Tensor) -> Tensor:
        return solved(self.inputs, values)


def times_inverse(inverses: Sequence[LayerInverse], matrices: Sequence[Tensor]) -> Tensor:
    """Multiply a stack of vectors, given as a matrix for each layer."""
    pairs = zip(inverses, matrices, strict=True)
    return torch.cat(
        [each.of_outputs(each.of_inputs(m).mT).mT.flatten(-2) for each, m in pairs], -1
    )


def _dense(factor: Curvature, width: int, like: Tensor) -> Tensor:
    """Return a matrix to overwrite."""
    diagonal, factors, grams = factor.parts()
    matrix = aligned(grams[0], like).clone() if grams else like.new_zeros((width, width))
    for rows in (aligned(each, like) for each in factors):
        matrix.addmm_(rows.T, rows)
    matrix.diagonal().add_(torch.as_tensor(diagonal).to(like))
    return matrix


def cholesky_root(matrix: Tensor) -> Tensor:
    """Older versions of torch lack these operations on Apple's MPS, so there they use the CPU."""
    placed = matrix.cpu() if matrix.device.type == "mps" else matrix
    return torch.linalg.cholesky(placed.T)  # which is the same, and in LAPACK's order


def solved(root: Tensor, values: Tensor) -> Tensor:
    """Along the last axis."""
    if values.numel() > 4 * len(root) ** 2:  # for so many, a product is quicker
        return values @ torch.cholesky_inverse(root).to(values.device)
    columns = values.reshape(-1, len(root)).T.to(root.device)
    return torch.cholesky_solve(columns, root).T.reshape(values.shape).to(values.device)
