"""Learning a few rows among many in a step or two, where Adam would need hundreds.

The penalty then far outweighs the rows, and the net moves so little that it is nearly linear in
its weights. The minimum for a linear net comes from a system with an equation per row and output.

Rows that are drawn for rehearsal join the call's own, with the net's present outputs as targets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...curvature import Curvature, Kronecker, Sketch
from .. import _tuned
from .._derivatives import Jacobian, output_gradients, traced_forward
from .._devices import aligned
from .._flat_module import FlatModule
from ..memory import Rows, Term

# The inverse of a penalty that is one Kronecker product in each layer.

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


# The steps

_STEP_LENGTHS = (1.0, 0.5, 0.25, 0.1, 0.02)


class JacobianRows(NamedTuple):
    """The weighted Jacobian of a perceptron. In a layer, each of its rows is an outer product."""

    gradients: list[Tensor]
    """Of shape (rows, outputs of the net, outputs of the layer)."""
    inputs: list[Tensor]

    @classmethod
    def of(cls, module: FlatModule, x: Tensor, root: Tensor) -> tuple[Self, Tensor]:
        """Return also the outputs."""
        outputs, traces = traced_forward(module, x)
        probes = torch.eye(outputs.shape[1], device=x.device, dtype=outputs.dtype)
        found = [output_gradients(outputs, root * probe, traces) for probe in probes]
        gradients = [torch.cat([each[depth] for each in found], dim=1) for depth in traces]
        return cls(gradients, [trace.inputs()[:, 0] for trace in traces.values()]), outputs.detach()

    def under(self, inverses: Sequence[LayerInverse]) -> Self:
        return type(self)(
            [each.of_outputs(g) for each, g in zip(inverses, self.gradients, strict=True)],
            [each.of_inputs(a) for each, a in zip(inverses, self.inputs, strict=True)],
        )

    def products(self, other: Self) -> Tensor:
        n_rows, n_outputs, _ = self.gradients[0].shape
        total = self.inputs[0].new_zeros((n_rows, n_outputs, n_rows, n_outputs))
        for g, a, other_g, other_a in zip(*self, *other, strict=True):
            of_outputs = (g.flatten(0, 1) @ other_g.flatten(0, 1).T).view(total.shape)
            total.addcmul_(of_outputs, (a @ other_a.T)[:, None, :, None])
        return total.view(n_rows * n_outputs, -1)

    def times(self, matrices: Sequence[Tensor]) -> Tensor:
        """Return J·v for a stack of vectors, as a column each."""
        total = self.inputs[0].new_zeros((*self.gradients[0].shape[:2], len(matrices[0])))
        for g, a, m in zip(*self, matrices, strict=True):
            total.baddbmm_(g, (a @ m.flatten(0, 1).T).view(len(a), len(m), -1).mT)
        return total.flatten(0, 1)

    def combined(self, shares: Tensor) -> Tensor:
        """Return Jᵀ·shares."""
        shares = shares.view(len(self.inputs[0]), 1, -1)
        return torch.cat([((shares @ g)[:, 0].T @ a).flatten() for g, a in zip(*self, strict=True)])


@dataclass(frozen=True, eq=False)
class Prior:
    """The quadratic terms: P⁻¹ about ``centre``, and a sketch's rows, which are to stay 0."""

    inverses: list[LayerInverse]
    centre: Tensor
    sketch: Tensor
    sketch_under: Tensor
    """The sketch times P."""

    @classmethod
    def of(
        cls, module: FlatModule, terms: list[Term], strength: float, ridge: float, anchor: float
    ) -> Self | None:
        """Return None unless the terms have these forms, and are small enough."""
        like = module.weights
        layers = [t.curvature for t in terms if isinstance(t.curvature, Kronecker)]
        sketches = [t.curvature for t in terms if isinstance(t.curvature, Sketch)]
        shapes = [layer.shape for layer in module.layers]
        if [each.shape for each in layers] != shapes or len(layers) + len(sketches) < len(terms):
            return None
        blocks = [block for sketch in sketches for block in sketch.blocks]
        n_rows = sum(map(len, blocks))
        cost = n_rows * len(like) * (n_rows + max(shape[1] for shape in shapes))
        if cost > _tuned.MAX_COST_OF_SKETCH:
            return None
        inverses = [LayerInverse.of(each, strength, ridge, like) for each in layers]
        sketch = torch.cat([like.new_empty((0, len(like))), *(aligned(b, like) for b in blocks)])
        sketch, centre = sketch * strength**0.5, torch.zeros_like(like)
        if ridge and anchor < 1:
            pulls = module.matrices(module.to_theta(like) * (ridge * (anchor - 1)))
            for pull in pulls:
                pull[:, -1] = 0
            centre = times_inverse(inverses, pulls)
        under = times_inverse(inverses, module.matrices(sketch)) if blocks else sketch
        return cls(inverses, centre, sketch, under)


class Point(NamedTuple):
    """A step from the prior's centre."""

    step: Tensor
    pull: Tensor
    """P⁻¹·step."""


def descend(jacobian: Jacobian, targets: Tensor, held: Sequence[Rows], prior: Prior) -> list[float]:
    """Move the module's weights. Return the call's own mean loss after each step that helped."""
    module, inputs, n_own = jacobian.module, jacobian.inputs, len(targets)
    total = float(jacobian.weight.sum())
    own = Rows(inputs.take(np.arange(n_own)), targets, inputs.alongside(jacobian.weight / total))
    x, targets, shares = map(torch.cat, zip(own, *held, strict=True))
    root = (shares * total).sqrt()[:, None]
    origin = module.to_theta(module.weights) + prior.centre
    offset = prior.sketch @ prior.centre

    def squares_at(point: Point) -> tuple[float, float]:
        """Go there. Return twice the objective, and twice the own rows' part of it."""
        module.assign(origin + point.step)
        with torch.no_grad():
            of_rows = ((module(x) - targets) * root).square()
        of_prior = point.step @ point.pull + (prior.sketch @ point.step + offset).square().sum()
        return float(of_rows.sum() + of_prior), float(of_rows[:n_own].sum())

    point, losses = Point(*origin.new_zeros((2, len(origin)))), list[float]()
    value, _ = squares_at(point)
    for _ in range(_tuned.MAX_GAUSS_NEWTON_STEPS):
        rows, outputs = JacobianRows.of(module, x, root)
        wanted = ((targets - outputs) * root).flatten()
        if losses:
            wanted += rows.times(module.matrices(point.step[None]))[:, 0]
        goal, least = _linear_minimum(module, rows, torch.cat([wanted, -offset]), prior)
        for length in _STEP_LENGTHS:
            trial = goal if length == 1 else Point(*map(torch.lerp, point, goal, [length] * 2))
            if (found := squares_at(trial))[0] <= value:
                break
        else:
            module.assign(origin + point.step)
            break
        point, (value, of_rows) = trial, found
        losses.append(of_rows / 2 / total)
        if value <= least * _tuned.NEAR_ENOUGH:
            break
    return losses


def _linear_minimum(
    module: FlatModule, rows: JacobianRows, wanted: Tensor, prior: Prior
) -> tuple[Point, float]:
    """Return it, and twice the objective that a linear net would have there."""
    under = rows.under(prior.inverses)
    kernel = rows.products(under)
    count = len(kernel)
    if len(prior.sketch):
        mixed = rows.times(module.matrices(prior.sketch_under))
        below = torch.hstack([mixed.T, prior.sketch @ prior.sketch_under.T])
        kernel = torch.vstack([torch.hstack([kernel, mixed]), below])
    kernel.diagonal().add_(1)
    shares = solved(cholesky_root(kernel.T), wanted)
    step, pull = under.combined(shares[:count]), rows.combined(shares[:count])
    if len(prior.sketch):
        step, pull = (
            step + shares[count:] @ prior.sketch_under,
            pull + shares[count:] @ prior.sketch,
        )
    return Point(step, pull), float(shares @ wanted)
