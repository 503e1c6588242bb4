"""Learning a few rows among many in a step or two, where Adam would need hundreds.

The penalty then far outweighs the rows, and the net moves so little that it is nearly linear in
its weights. The minimum for a linear net comes from a system with an equation per row and output.

Rows that are drawn for rehearsal join the call's own, with the net's present outputs as targets.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...curvature import Curvature, Kronecker, Sketch
from .. import _tuned
from .._derivatives import Jacobian, output_gradients, traced_forward
from .._devices import aligned, to_numpy
from .._flat_module import FlatModule
from ..memory import Term, WeightedRows
from ._objective import QuadraticPenalty

# This share of a factor's mean eigenvalue is added to it, or float32 could not factorise it.
_JITTER = 1e-4
_STEP_LENGTHS = (1.0, 0.5, 0.25, 0.1, 0.02)


def solve_small_call(
    jacobian: Jacobian,
    targets: Tensor,
    solver_rows: Sequence[WeightedRows],
    terms: list[Term],
    strength: float,
    alpha: float,
    anchor: float,
) -> list[float]:
    """Move the module's weights, and return the call's own mean loss after each step that helped.

    If the terms do not suit, or no step helps, the list is empty and the weights are as they were.
    """
    module, start = jacobian.module, jacobian.module.weights.clone()
    with suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
        prior = Prior.of(module, terms, strength, alpha, anchor)
        if prior is not None and (losses := _descend(jacobian, targets, solver_rows, prior)):
            return losses
    module.weights.copy_(start)
    return []


class Point(NamedTuple):
    """A step from the prior's centre."""

    step: Tensor
    pull: Tensor
    """P⁻¹·step."""


def _descend(
    jacobian: Jacobian, targets: Tensor, drawn: Sequence[WeightedRows], prior: "Prior"
) -> list[float]:
    """Step towards the minimum of the linearised net until that is near, or no step helps."""
    module, inputs, n_own = jacobian.module, jacobian.inputs, len(targets)
    total = float(jacobian.weight.sum())
    own = inputs.take(np.arange(n_own)), targets, inputs.as_tensor(jacobian.weight / total)
    x, targets, shares = map(torch.cat, zip(own, *drawn, strict=True))
    root = (shares * total).sqrt()[:, None]
    origin = module.to_theta(module.weights) + prior.centre
    offset = prior.sketch @ prior.centre

    def move_to(point: Point) -> tuple[float, float]:
        """Return twice the objective there, and twice the own rows' part of it."""
        module.assign(origin + point.step)
        with torch.no_grad():
            of_rows = ((module(x) - targets) * root).square()
        of_prior = point.step @ point.pull + (prior.sketch @ point.step + offset).square().sum()
        return float(of_rows.sum() + of_prior), float(of_rows[:n_own].sum())

    point, losses = Point(*origin.new_zeros((2, len(origin)))), list[float]()
    value, _ = move_to(point)
    for _ in range(_tuned.MAX_GAUSS_NEWTON_STEPS):
        rows, outputs = JacobianRows.of(module, x, root)
        wanted = ((targets - outputs) * root).flatten()
        if losses:
            wanted += rows.times(module.matrices(point.step[None]))[:, 0]
        goal, least = _linear_minimum(module, rows, torch.cat([wanted, -offset]), prior)
        for length in _STEP_LENGTHS:  # take the longest step that does no harm
            trial = goal if length == 1 else Point(*map(torch.lerp, point, goal, [length] * 2))
            new_value, of_rows = move_to(trial)
            if new_value <= value:
                break
        else:
            module.assign(origin + point.step)
            break
        point, value = trial, new_value
        losses.append(of_rows / 2 / total)
        if value <= least * _tuned.NEAR_ENOUGH:
            break
    return losses


def _linear_minimum(
    module: FlatModule, rows: "JacobianRows", wanted: Tensor, prior: "Prior"
) -> tuple[Point, float]:
    """Minimise ‖[J; sketch]·step − wanted‖² + stepᵀ·P⁻¹·step. Return the step and that value."""
    rows_p = rows.times_p(prior.inverses)
    kernel = rows.products(rows_p)
    count = len(kernel)
    if len(prior.sketch):
        mixed = rows.times(module.matrices(prior.sketch_p))
        below = torch.hstack([mixed.T, prior.sketch @ prior.sketch_p.T])
        kernel = torch.vstack([torch.hstack([kernel, mixed]), below])
    kernel.diagonal().add_(1)
    shares = _solve(_cholesky(kernel.T), wanted)
    step, pull = rows_p.transposed_times(shares[:count]), rows.transposed_times(shares[:count])
    if len(prior.sketch):
        step += shares[count:] @ prior.sketch_p
        pull += shares[count:] @ prior.sketch
    return Point(step, pull), float(shares @ wanted)


class JacobianRows(NamedTuple):
    """The weighted Jacobian of a perceptron. In a layer, each of its rows is an outer product."""

    gradients: list[Tensor]
    """Of shape (rows, outputs of the net, outputs of the layer)."""
    inputs: list[Tensor]
    """Of shape (rows, inputs of the layer), with the bias's 1."""

    @classmethod
    def of(cls, module: FlatModule, x: Tensor, root: Tensor) -> tuple[Self, Tensor]:
        """Return it and the net's outputs. ``root`` is a column of the roots of the weights."""
        outputs, traces = traced_forward(module, x)
        probes = torch.eye(outputs.shape[1], device=x.device, dtype=outputs.dtype)
        found = [output_gradients(outputs, root * probe, traces) for probe in probes]
        gradients = [torch.cat([each[depth] for each in found], dim=1) for depth in traces]
        return cls(gradients, [trace.inputs()[:, 0] for trace in traces.values()]), outputs.detach()

    def times_p(self, inverses: Sequence["LayerInverse"]) -> Self:
        return type(self)(
            [each.of_outputs(g) for each, g in zip(inverses, self.gradients, strict=True)],
            [each.of_inputs(a) for each, a in zip(inverses, self.inputs, strict=True)],
        )

    def products(self, other: Self) -> Tensor:
        """Return J·otherᵀ, with a row for each row and output."""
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

    def transposed_times(self, shares: Tensor) -> Tensor:
        shares = shares.view(len(self.inputs[0]), 1, -1)
        return torch.cat([((shares @ g)[:, 0].T @ a).flatten() for g, a in zip(*self, strict=True)])


class Prior(NamedTuple):
    """The quadratic terms: P⁻¹ about ``centre``, and a sketch's rows, which are to stay 0."""

    inverses: list["LayerInverse"]
    centre: Tensor
    sketch: Tensor
    sketch_p: Tensor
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
            centre = _times_p(inverses, pulls)
        sketch_p = _times_p(inverses, module.matrices(sketch)) if blocks else sketch
        return cls(inverses, centre, sketch, sketch_p)


# The inverse of a penalty that is one Kronecker product in each layer.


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
        return cls(_cholesky(outputs) if outputs.ndim else outputs.sqrt(), _cholesky(inputs))

    def of_outputs(self, values: Tensor) -> Tensor:
        if not self.outputs.ndim:
            return values / self.outputs.square()
        return _solve(self.outputs, values)

    def of_inputs(self, values: Tensor) -> Tensor:
        return _solve(self.inputs, values)


def _times_p(inverses: Sequence[LayerInverse], matrices: Sequence[Tensor]) -> Tensor:
    """Multiply a stack of vectors, given as a matrix for each layer, by P."""
    pairs = zip(inverses, matrices, strict=True)
    return torch.cat(
        [each.of_outputs(each.of_inputs(m).mT).mT.flatten(-2) for each, m in pairs], -1
    )


def _dense(factor: Curvature, width: int, like: Tensor) -> Tensor:
    """Return the factor as a new (width, width) matrix."""
    diagonal, factors, grams = factor.parts()
    matrix = aligned(grams[0], like).clone() if grams else like.new_zeros((width, width))
    for rows in (aligned(each, like) for each in factors):
        matrix.addmm_(rows.T, rows)
    matrix.diagonal().add_(torch.as_tensor(diagonal).to(like))
    return matrix


def _cholesky(matrix: Tensor) -> Tensor:
    """Older versions of torch lack these operations on Apple's MPS, so there they use the CPU."""
    placed = matrix.cpu() if matrix.device.type == "mps" else matrix
    return torch.linalg.cholesky(placed.T)  # which is the same, and in LAPACK's order


def _solve(root: Tensor, values: Tensor) -> Tensor:
    """Return values·(root·rootᵀ)⁻¹, along the last axis."""
    if values.numel() > 4 * len(root) ** 2:  # for so many, a product is quicker
        return values @ torch.cholesky_inverse(root).to(values.device)
    columns = values.reshape(-1, len(root)).T.to(root.device)
    return torch.cholesky_solve(columns, root).T.reshape(values.shape).to(values.device)


# Finishing a call that the optimizer has trained.


def solve_last_layer(jacobian: Jacobian, targets: Tensor, penalty: QuadraticPenalty) -> None:
    """Take Newton's step in the last layer, in which the squared error is exactly quadratic."""
    module, last = jacobian.module, jacobian.module.layers[-1]
    if last.size > _tuned.MAX_EQUATIONS:
        return
    gradient, hessian = (to_numpy(each).astype(np.float64) for each in penalty.in_last_layer())
    moments, shares = np.zeros((last.shape[1],) * 2), jacobian.weight / jacobian.weight.sum()
    for rows, x in jacobian.inputs.blocks(module.values_per_inference):
        with torch.no_grad():
            outputs, features = module.with_features(x)
        inputs = np.c_[to_numpy(features), np.ones((len(x), int(last.has_bias)))]
        weighted = inputs * shares[rows, None]
        moments += weighted.T @ inputs
        gradient += (to_numpy(outputs - targets[rows]).T @ weighted).ravel()
    hessian += np.kron(np.eye(last.n_outputs), moments)
    # Flatter directions than this are lost in the rounding of the penalty.
    hessian += np.diag(hessian.diagonal() * 1e-6 + 1e-12)
    theta = module.to_theta(module.weights)
    theta[-last.size :] -= jacobian.inputs.as_tensor(np.linalg.solve(hessian, gradient))
    module.assign(theta)
