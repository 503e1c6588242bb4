"""The penalties of the nets, one class each, and the damping that may go with them.

Damping charges ν·‖Δz‖² for each old row and each hidden layer's pre-activations z. Under "auto",
ν = (DAMPING + DAMPING_FOR_NEW_CLASSES·t²) / mean ‖z‖², where t is the total variation distance
between the call's mix of classes and the old rows'. ``_tuned.py`` has the lighter values that hold
beside drawn or stored rows. An embedding is damped by how often each token was seen, and any other
parameter without factors relative to its own size.

A late class's output has no part in the old H, so nothing would stop it from firing on old inputs.
It starts at zero weights, and inherits the last layer's input second moments as its curvature:
only their diagonal under "ewc", and none under "l2" or "layerwise". Those three have no automatic
damping.
"""

from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..._storage import record
from ..._typing import Array
from ...curvature import (
    Curvature,
    Diagonal,
    Exact,
    Identity,
    Kronecker,
    Layerwise,
    Sketch,
    StoredCurvature,
)
from .. import _tuned
from .._derivatives import FactorSum, Jacobian, empty_factor, max_factor_bytes, output_gradients
from .._devices import to_numpy
from .._flat_module import FlatModule, Layer
from .._losses import RowLoss
from .._network import Network
from .._settings import NetSettings
from ._interface import (
    Context,
    Extent,
    Forecast,
    InputMoments,
    NetMemory,
    NewRows,
    Step,
    Term,
    WeightedRows,
)

# What the penalties share that keep one curvature over all of θ.

Form = TypeVar("Form", bound=StoredCurvature)


@dataclass(frozen=True, eq=False)
class WholeMemory(NetMemory, Generic[Form]):
    curvature: Form

    @property
    def nbytes(self) -> int:
        return self.curvature.nbytes

    def decayed(self, factor: float) -> Self:
        return replace(self, curvature=self.curvature.decayed(factor))

    def grown(self, last: Layer, count: int, moments: InputMoments) -> Self:
        return replace(self, curvature=self.curvature.padded(count * last.shape[1]))

    def widened(self, first: Layer, count: int, *, is_last: bool) -> Self:
        return replace(self, curvature=self.curvature.with_zeros(first.places_of_new_inputs(count)))

    def rescaled(self, gain: float, last: Layer) -> Self:
        return replace(self, curvature=self.curvature.stretched(gain, last.size))

    def terms(self, context: Context) -> list[Term]:
        return [Term(0, context.starts[-1], self.curvature)] if context.moments.weight else []


@dataclass(frozen=True, eq=False)
class DiagonalMemory(WholeMemory[Diagonal]):
    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        return cls(Diagonal(np.zeros(len(network.theta), network.theta.dtype)))

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        return forecast.theta_bytes


@dataclass(frozen=True, eq=False)
class JacobianMemory(WholeMemory[Form]):
    """Keeps rows of the Jacobian, which say nothing of an output that comes later.

    On the old rows such an output is linear in the last layer's inputs, so their moments at the
    time of its arrival are its curvature.
    """

    inherited: tuple[tuple[int, int, StoredCurvature], ...] = ()
    """The first late output, the number that came with it, and their curvature."""

    needs_moments = Extent.LAST
    is_damped_by_default = True

    @property
    def nbytes(self) -> int:
        return self.curvature.nbytes + self.inherited_bytes

    @property
    def inherited_bytes(self) -> int:
        return sum(inputs.nbytes for *_, inputs in self.inherited)

    def decayed(self, factor: float) -> Self:
        inherited = tuple((i, n, inputs.scaled(factor)) for i, n, inputs in self.inherited)
        return replace(super().decayed(factor), inherited=inherited)

    def grown(self, last: Layer, count: int, moments: InputMoments) -> Self:
        assert moments.inputs[-1] is not None
        inherited = (*self.inherited, (last.n_outputs, count, moments.inputs[-1]))
        return replace(super().grown(last, count, moments), inherited=inherited)

    def widened(self, first: Layer, count: int, *, is_last: bool) -> Self:
        places = np.full(count * is_last, first.n_inputs)
        inherited = tuple((i, n, inputs.with_zeros(places)) for i, n, inputs in self.inherited)
        return replace(super().widened(first, count, is_last=is_last), inherited=inherited)

    def terms(self, context: Context) -> list[Term]:
        terms, width = super().terms(context), context.network.layers[-1].shape[1]
        for first, count, inputs in self.inherited if terms else ():
            start = context.starts[-2] + first * width
            block = Kronecker((count, width), None, inputs, 1.0)
            terms.append(Term(start, start + count * width, block))
        return terms


@record("net.none")
@dataclass(frozen=True, eq=False)
class NoMemory(NetMemory):
    """Keeps nothing, and so forgets."""

    protects = False


@record("net.l2")
@dataclass(frozen=True, eq=False)
class L2Memory(WholeMemory[Identity]):
    """Holds every weight equally near its last value, whatever the old rows were."""

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        return cls(Identity(len(network.theta)))

    def terms(self, context: Context) -> list[Term]:
        return [Term(0, self.curvature.size, self.curvature)]

    def with_rows(self, new: NewRows, context: Context) -> Self:
        return replace(self, curvature=self.curvature.plus(new))


@record("net.layerwise")
@dataclass(frozen=True, eq=False)
class LayerwiseMemory(WholeMemory[Layerwise]):
    """Keeps the mean of the diagonal of H over each layer's weights, and over its biases."""

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        shapes = tuple(layer[:3] for layer in network.layers)
        return cls(Layerwise(shapes, np.zeros((len(shapes), 2), network.theta.dtype)))

    def terms(self, context: Context) -> list[Term]:
        spelled_out = Diagonal(self.curvature.diagonal())  # once, and not at each step
        return [term._replace(curvature=spelled_out) for term in super().terms(context)]

    def with_rows(self, new: NewRows, context: Context) -> Self:
        return replace(self, curvature=self.curvature.plus(new.sweep().diagonal(new.rng)))


@record("net.ewc")
@dataclass(frozen=True, eq=False)
class EWCMemory(DiagonalMemory):
    """Elastic weight consolidation: keeps the diagonal of H."""

    needs_moments = Extent.LAST_DIAGONAL

    def grown(self, last: Layer, count: int, moments: InputMoments) -> Self:
        """On the old rows, a new output's weights multiply the last layer's inputs."""
        assert moments.inputs[-1] is not None
        new = np.tile(moments.inputs[-1].diagonal(), count)
        return replace(self, curvature=Diagonal(np.concatenate([self.curvature.values, new])))

    def with_rows(self, new: NewRows, context: Context) -> Self:
        return replace(self, curvature=self.curvature.plus(new.sweep().diagonal(new.rng)))


@record("net.exact")
@dataclass(frozen=True, eq=False)
class ExactMemory(JacobianMemory[Exact]):
    """Keeps all of H."""

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        return cls(Exact.empty(len(network.theta), network.theta.dtype))

    def with_rows(self, new: NewRows, context: Context) -> Self:
        return replace(self, curvature=self.curvature.plus(new.jacobian.exact()))

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        n_rows = len(self.curvature.matrix) + forecast.call_size.n_rows * forecast.n_outputs
        n_rows = min(n_rows, forecast.n_weights) if self.curvature.is_factor else forecast.n_weights
        return n_rows * forecast.theta_bytes + self.inherited_bytes + forecast.inherited_bytes


@record("net.sketch")
@dataclass(frozen=True, eq=False)
class SketchMemory(JacobianMemory[Sketch]):
    """Keeps s random combinations of the rows of each task's Jacobian (Heckel)."""

    misses_directions = True

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        return cls(Sketch())

    def with_rows(self, new: NewRows, context: Context) -> Self:
        block = new.sweep().sketch(_sketch_size(context.settings), context.settings.sketch, new.rng)
        return replace(self, curvature=self.curvature.plus((context.call.position, block)))

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        n_blocks = self.curvature.most_blocks(forecast.call_size.n_tasks)
        blocks = _sketch_size(settings) * n_blocks * forecast.theta_bytes
        return blocks + self.inherited_bytes + forecast.inherited_bytes


def _sketch_size(settings: NetSettings) -> int:
    return int(settings.sketch_size or _tuned.DEFAULT_SKETCH_SIZE)


@record("net.kfac")
@dataclass(frozen=True, eq=False)
class KFACMemory(NetMemory):
    """Takes each layer's part of H for a Kronecker product of two small factors.

    One factor is the layer's input moments. The other is kept here.
    """

    outputs: tuple[StoredCurvature, ...]
    """Each layer's Σ w·g·gᵀ over the gradients g by its outputs, or without factors its diag(H)."""

    needs_moments = Extent.ALL
    is_damped_by_default = True
    relaxes_beside_extra_rows = True

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        factors = (
            empty_factor(layer.n_outputs, settings.sketch_size, network.theta.dtype)
            if layer.is_factored
            else Diagonal(np.zeros(layer.size, network.theta.dtype))
            for layer in network.layers
        )
        return cls(tuple(factors))

    @property
    def nbytes(self) -> int:
        return sum(factor.nbytes for factor in self.outputs)

    def decayed(self, factor: float) -> Self:
        return replace(self, outputs=tuple(each.scaled(factor) for each in self.outputs))

    def grown(self, last: Layer, count: int, moments: InputMoments) -> Self:
        """A new output's gradient by itself was 1 on every old row."""
        rows = np.eye(last.n_outputs + count, dtype=np.float32)[last.n_outputs :]
        factor = self.outputs[-1].padded(count).plus(Exact(rows * moments.weight**0.5))
        return replace(self, outputs=(*self.outputs[:-1], factor))

    def rescaled(self, gain: float, last: Layer) -> Self:
        *hidden, output = self.outputs
        return replace(self, outputs=(*(factor.scaled(gain**2) for factor in hidden), output))

    def terms(self, context: Context) -> list[Term]:
        moments, network, starts = context.moments, context.network, context.starts
        if not moments.weight:
            return []
        # Beside extra rows, H is raised for new classes, and steps back where rows are drawn.
        gain = last_gain = 1.0
        if context.with_margins and context.has_extra_rows and context.settings.damping == "auto":
            covered = context.covered_share
            gain += _tuned.KFAC_GAIN_BESIDE_EXTRA_ROWS * context.call.label_shift**2
            gain += covered * (_tuned.KFAC_BESIDE_DRAWN_ROWS - gain)
            last_gain += covered * (_tuned.KFAC_BESIDE_DRAWN_ROWS - 1)
        terms = []
        for depth, (layer, inputs) in enumerate(zip(network.layers, moments.inputs, strict=True)):
            assert inputs is not None
            outputs = self.outputs[depth].scaled(gain if network.is_hidden[depth] else last_gain)
            block: Curvature = outputs
            if layer.is_factored:
                block = Kronecker(layer.shape, outputs.scaled(1 / moments.weight), inputs)
            terms.append(Term(starts[depth], starts[depth + 1], block))
        return terms

    def with_rows(self, new: NewRows, context: Context) -> Self:
        """Where a layer acts at several positions, their gradients count as independent."""
        sums = list(map(FactorSum, self.outputs))
        for forward in new.sweep().sampled(new.rng).passes(new.rng):
            factored = {i: each for i, each in forward.traces.items() if each.layer.is_factored}
            root = forward.weight.sqrt()[:, None]
            for cotangent in forward.cotangents():
                gradients = output_gradients(forward.outputs, cotangent * root, factored)
                for depth, gradient in gradients.items():
                    sums[depth].add_rows(gradient.flatten(0, 1))
            others = {i: each for i, each in forward.traces.items() if i not in factored}
            for depth, squares in new.jacobian.squares(forward, others):
                sums[depth].add_diagonal(squares.flatten())
        return replace(self, outputs=tuple(each.result() for each in sums))

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        pairs = zip(self.outputs, forecast.layers, strict=True)
        return sum(max_factor_bytes(f, layer.n_outputs, forecast.dtype) for f, layer in pairs)


@record("net.damping")
@dataclass(frozen=True, eq=False)
class Damping(NetMemory):
    """Charges ν for each squared unit by which a layer's pre-activations move on the old rows.

    H describes the net only near the old weights, and this keeps it near them.
    """

    needs_moments = Extent.ALL

    @classmethod
    def is_wanted(cls, settings: NetSettings, penalty: Any) -> bool:
        is_on = penalty.is_damped_by_default if settings.damping == "auto" else settings.damping
        return bool(is_on) and penalty.protects

    def terms(self, context: Context) -> list[Term]:
        is_counted = context.with_margins or context.penalty.misses_directions
        if not (context.moments.weight and is_counted):
            return []
        network, setting = context.network, context.settings.damping
        nus = _auto_damping(context) if setting == "auto" else float(setting) * network.is_hidden
        terms, starts = [], context.starts
        for depth in np.flatnonzero(nus):
            layer, nu = network.layers[depth], float(nus[depth])
            inputs = context.moments.inputs[depth]
            assert inputs is not None
            block: Curvature = Kronecker(layer.shape, None, inputs, nu)
            if not layer.is_factored:
                block = Diagonal(np.repeat(nu * inputs.diagonal(), layer.n_inputs))
            terms.append(Term(starts[depth], starts[depth + 1], block))
        return terms


def _auto_damping(context: Context) -> Array:
    """Return each layer's ν, given how far the mix of classes has moved.

    Rows of the old classes hold the hidden layers in place by themselves. Without them,
    nothing else stops new outputs from reshaping units that the old outputs ignored. The
    shift is squared, so that the sampling noise of a small call counts for little.
    """
    network, moments, penalty = context.network, context.moments, context.penalty
    is_relaxed = context.has_extra_rows and penalty.relaxes_beside_extra_rows
    covered = context.covered_share if is_relaxed else 0.0
    shift = (context.call.label_shift * (1 - covered)) ** 2
    has_stored_rows = is_relaxed and not covered
    added = _tuned.DAMPING_BESIDE_EXTRA_ROWS if has_stored_rows else _tuned.DAMPING_FOR_NEW_CLASSES
    usual = _tuned.DAMPING + covered * (_tuned.DAMPING_BESIDE_DRAWN_ROWS - _tuned.DAMPING)
    squared_length = moments.activity / moments.weight
    widths = [layer.n_outputs for layer in network.layers]
    hidden = (usual + added * shift) / np.where(squared_length > 0, squared_length, widths)
    # Training finds the directions that a sketch misses, in the output layer too.
    output = _tuned.OUTPUT_DAMPING_OF_SKETCH if penalty.misses_directions else 0.0
    output = max(output, _tuned.OUTPUT_DAMPING_FOR_NEW_CLASSES * shift)
    return np.where(network.is_hidden, hidden, output)


# Two diagonal baselines that score each weight's importance Ω without a curvature.
#
# Their papers add λ·Σ Ω·(θ − θ*)² to a mean loss. The loss is summed here, so a call of total
# weight W adds 2·W·Ω to H, and ``lam`` is the papers' factor between tasks of equal size. The
# weights of a late class start with no importance.


@record("net.mas")
@dataclass(frozen=True, eq=False)
class MASMemory(DiagonalMemory):
    """Memory aware synapses (Aljundi et al., 2018): Ω is the rows' mean |∂‖outputs‖²/∂θ|."""

    estimates_forgetting = False
    suits_log_loss = True

    def with_rows(self, new: NewRows, context: Context) -> Self:
        importance = new.sweep().sensitivities(new.rng)
        return replace(self, curvature=self.curvature.plus(importance.scaled(2)))


@record("net.si")
@dataclass(frozen=True, eq=False)
class SIMemory(DiagonalMemory):
    """Synaptic intelligence (Zenke et al., 2017): Ω = ω / (Δ² + ξ).

    Δ is a weight's whole move in the call, and ω its share in the fall of the loss: the sum over
    the steps of −gradient × step. A negative ω counts as 0, or the penalty would have no minimum.
    """

    estimates_forgetting = False
    suits_log_loss = True

    def before_training(self, jacobian: Jacobian, context: Context) -> NetMemory:
        weights = jacobian.module.weights
        zeros = torch.zeros_like(weights)
        return _SIInTraining(self.curvature, weights.clone(), weights.clone(), zeros, zeros.clone())


@dataclass(frozen=True, eq=False)
class _SIInTraining(SIMemory):
    """Sums ω during one call. Its tensors are in the order of the module's ``weights``."""

    first_weights: Tensor
    last_weights: Tensor
    last_gradient: Tensor
    shares: Tensor

    def gradient(self, module: FlatModule, loss: RowLoss, batch: WeightedRows) -> Step:
        self._add_step_to(module.weights)
        step = super().gradient(module, loss, batch)
        self.last_gradient.copy_(module.gradient)  # which has none of the penalty yet
        return step

    def with_rows(self, new: NewRows, context: Context) -> NetMemory:
        module = new.jacobian.module
        self._add_step_to(module.weights)
        moved = (module.weights - self.first_weights).square()
        importance = module.to_theta(self.shares.clamp(min=0) / (moved + _tuned.SI_DAMPING))
        added = Diagonal(to_numpy(importance * (2 * context.call.weight.sum())))
        return SIMemory(self.curvature.plus(added))

    def _add_step_to(self, weights: Tensor) -> None:
        self.shares.addcmul_(self.last_gradient, self.last_weights.sub_(weights))
        self.last_weights.copy_(weights)
