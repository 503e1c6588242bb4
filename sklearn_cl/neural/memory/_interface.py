"""What a net asks of a memory, and the moments of layers' inputs that several share.

In a call, a memory follows the net (``widened``, ``rescaled``, ``decayed``, ``grown``), looks at
the rows (``before_training``), gives its parts of the objective (``terms``, ``extra_rows``,
``gradient``), and at last remembers the rows (``with_rows``).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..._core.backend import Call, CallSize
from ..._core.memory import Memory
from ..._storage import record
from ..._typing import Array
from ...curvature import Curvature, Diagonal, StoredCurvature
from .._derivatives import FactorSum, Jacobian, Pass, empty_factor
from .._devices import to_numpy
from .._flat_module import FlatModule, Layer
from .._losses import RowLoss
from .._network import Network
from .._settings import NetSettings

# The second moments of each layer's inputs on the old rows, which several memories share.


class Extent(IntEnum):
    """How much of the moments a memory needs. The last layer's serve only for late classes."""

    NONE = 0
    LAST_DIAGONAL = 1
    LAST = 2
    ALL = 3


@record("input_moments")
@dataclass(frozen=True, eq=False)
class InputMoments:
    inputs: tuple[StoredCurvature | None, ...]
    """Each layer's Σ w·a·aᵀ over its inputs a, if it is needed.

    A layer without factors, such as an embedding, has how much each row of its matrix was used.
    """
    activity: Array
    """Each layer's Σ w·‖z‖², the scale of its pre-activations z."""
    weight: float = 0.0
    """The old rows' Σ w."""

    @classmethod
    def empty(cls, layers: tuple[Layer, ...], dtype: Any, extent: Extent, rank: int | None) -> Self:
        """Return the moments of no rows, with a factor for each layer that ``extent`` asks for."""
        inputs: list[StoredCurvature | None] = []
        for depth, layer in enumerate(layers):
            if extent < (Extent.LAST_DIAGONAL if depth == len(layers) - 1 else Extent.ALL):
                inputs.append(None)
            elif layer.is_factored and extent > Extent.LAST_DIAGONAL:
                inputs.append(empty_factor(layer.shape[1], rank, dtype))
            else:
                inputs.append(Diagonal(np.zeros(layer.shape[layer.is_factored], dtype)))
        return cls(tuple(inputs), np.zeros(len(layers)))

    @property
    def nbytes(self) -> int:
        return sum(factor.nbytes for factor in self.inputs if factor)

    def decayed(self, factor: float) -> Self:
        inputs = tuple(each and each.scaled(factor) for each in self.inputs)
        return type(self)(inputs, self.activity * factor, self.weight * factor)


class NewRows:
    """The rows that have just been learned, at the weights that they led to.

    ``groups`` has each row's class, or in a regressor its task.
    """

    def __init__(self, jacobian: Jacobian, groups: Array, old: InputMoments, call: Call) -> None:
        self.jacobian, self.groups, self.rng = jacobian, groups, call.rng("H")
        self._old, self._sums = old, list(map(FactorSum, old.inputs))
        self._activity = jacobian.module.weights.new_zeros(len(old.inputs))
        self._needs_passes = any(old.inputs)

    def sweep(self) -> Jacobian:
        """Return the Jacobian for one ``sketch``, ``diagonal`` or run of ``passes``.

        The input moments come from the same forward passes, which spares them their own.
        """
        return replace(self.jacobian, on_pass=self._add) if self._needs_passes else self.jacobian

    def _add(self, forward: Pass) -> None:
        """Add one block of rows to the input moments.

        Where a layer acts at several positions, its inputs and z are averaged over them, as if the
        positions were independent (Grosse and Martens).
        """
        self._needs_passes = False
        for depth, trace in forward.traces.items():
            z = trace.like_outputs(trace.returned)
            share = (forward.weight / z.shape[1])[:, None].expand(z.shape[:2]).flatten()
            self._activity[depth] += torch.linalg.vector_norm(z, dim=2).flatten().square() @ share
            if self._old.inputs[depth] is None:
                continue
            values = trace.inputs().flatten(0, 1)
            if trace.layer.is_factored:
                self._sums[depth].add_rows(values * share.sqrt()[:, None])
            else:
                uses = share.new_zeros(trace.layer.n_outputs).index_add_(0, values, share)
                self._sums[depth].add_diagonal(uses)

    def total_moments(self) -> InputMoments:
        """Return the input moments of the old rows and these."""
        old, module, total = self._old, self.jacobian.module, float(self.jacobian.weight.sum())
        if not any(old.inputs):
            return replace(old, weight=old.weight + total)
        if self._needs_passes:  # no memory has made a sweep
            for forward in self.jacobian.passes(self.rng):
                self._add(forward)
        runs = module.weights.split([layer.size for layer in module.layers])
        for depth, (layer, values) in enumerate(zip(module.layers, runs, strict=True)):
            if not layer.is_hooked:
                # With no z to measure, a lone parameter's own size stands in. Gains and biases
                # may be near zero, but act on values of about 1.
                least = layer.size if layer.kind == "vector" else 0
                self._activity[depth] = total * values.square().sum().clamp(min=least)
                self._sums[depth].add_diagonal(values.new_full((layer.n_outputs,), total))
        inputs = tuple(sums.result() for sums in self._sums)
        return InputMoments(inputs, old.activity + to_numpy(self._activity), old.weight + total)


# What a net asks of a memory: terms of H, extra rows to train on, or both.


class Term(NamedTuple):
    """A part of H that acts on the entries of θ from ``start`` to ``stop``."""

    start: int
    stop: int
    curvature: Curvature


class WeightedRows(NamedTuple):
    """Rows as the net and its loss take them. A weight of 1 is that of all the call's own rows."""

    inputs: Tensor
    targets: Tensor
    weight: Tensor


ExtraRows = Callable[[int, int, np.random.Generator], Iterator[WeightedRows]]
"""Given an epoch's numbers of batches and of the call's own rows, yields rows to join each batch.

Each yield stands, by its weights, for all the old rows.
"""

Code = Callable[[Array], Array]
"""Turns targets, as a ``Call`` has them, into those of the loss."""


class Step(NamedTuple):
    """What a training step has found on its batch, beside the gradient."""

    outputs: Tensor
    loss: Tensor
    distillation: Tensor | float = 0.0
    """The part of the objective, and of the gradient, that is neither the loss nor a term of H."""


class Context(NamedTuple):
    """What a memory may look at besides itself."""

    call: Call
    settings: NetSettings
    network: Network
    moments: InputMoments
    penalty: "NetMemory"
    has_extra_rows: bool
    """Whether any of the learner's memories supplies rows."""
    covered_share: float = 0.0
    """The share of the old rows for which drawn rows stand in."""
    n_old_outputs: int = 0
    """How many of the first outputs mean what they did before the call."""
    effort: float = 1.0
    """The share of the usual steps that the call deserves."""
    n_solver_rows: int = 0
    """If the call takes Gauss-Newton steps, the drawn old rows that those have room for."""
    with_margins: bool = True
    """False when forgetting is estimated, where H must not be raised just for safety."""

    @property
    def starts(self) -> list[int]:
        """Where each layer begins in θ, and where the last ends."""
        return [0, *accumulate(layer.size for layer in self.network.layers)]


class Forecast(NamedTuple):
    """The net as it will be at the end of the call."""

    call_size: CallSize
    layers: tuple[Layer, ...]
    n_outputs: int
    dtype: Any
    row_bytes: int
    """The size of a row of X as the net takes it, with its target."""
    inherited_bytes: int
    """The size of a copy of the last layer's input moments for each task that may add outputs."""
    group_width: int | None = None
    """The width of the rows that rehearsal would sum up, or None if it would not."""

    @property
    def n_weights(self) -> int:
        return sum(layer.size for layer in self.layers)

    @property
    def theta_bytes(self) -> int:
        return self.n_weights * np.dtype(self.dtype).itemsize


@dataclass(frozen=True, eq=False)
class NetMemory(Memory):
    """Every method has a default that does nothing."""

    needs_moments: ClassVar[Extent] = Extent.NONE
    estimates_forgetting: ClassVar[bool] = True
    """Whether its terms say how far the old rows' loss has risen."""
    suits_log_loss: ClassVar[bool] = False
    """Whether ``loss="auto"`` is the log loss, as in its paper, beside a trained head too."""
    is_damped_by_default: ClassVar[bool] = False
    """Whether ``damping="auto"`` goes beside this penalty."""
    misses_directions: ClassVar[bool] = False
    """Whether damping stands in for a part of H, and is not only a margin of safety."""
    relaxes_beside_extra_rows: ClassVar[bool] = False
    """Whether it holds old classes well enough, given extra rows, for damping to be lighter."""

    # What ``before_training`` returns may set these two for the call.
    holds_statistics = False
    """Whether BatchNorm is to keep its statistics, as it does beside any term of H."""
    covered_share = 0.0
    """The share of the old rows that it holds so well that the penalty may step back."""

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        """Return the memory of no rows."""
        return cls()

    def grown(self, last: Layer, count: int, moments: InputMoments) -> Self:
        """Make room for ``count`` more outputs in the ``last`` layer, which is yet without them."""
        return self

    def widened(self, first: Layer, count: int, *, is_last: bool) -> Self:
        """Make room for ``count`` more inputs of the ``first`` layer, all zero on the old rows."""
        return self

    def rescaled(self, gain: float, last: Layer) -> Self:
        """Follow a change in a regressor's units, which multiplied the ``last`` layer by ``gain``.

        The outputs' derivatives by all other weights are multiplied by it too.
        """
        return self

    def terms(self, context: Context) -> list[Term]:
        """Return its part of H. The objective gains (λ/2)·(θ − θ*)ᵀ·H·(θ − θ*)."""
        return []

    def before_training(self, jacobian: Jacobian, context: Context) -> "NetMemory":
        """Look at the call's rows before they are learned. The result lasts until ``with_rows``."""
        return self

    def gradient(self, module: FlatModule, loss: RowLoss, batch: WeightedRows) -> Step:
        """Fill the module's gradient for one training step. Only the penalty is asked."""
        losses = []

        def weighted_slopes(outputs: Tensor) -> Tensor:
            by_row, slopes = loss.with_slopes(outputs, batch.targets)
            losses.append(by_row)
            return slopes * batch.weight[:, None]

        outputs = module.gradient_of(batch.inputs, weighted_slopes)
        return Step(outputs, losses[0] @ batch.weight)

    @property
    def has_extra_rows(self) -> bool:
        return False

    def extra_rows(self, context: Context, jacobian: Jacobian, code: Code) -> Sequence[ExtraRows]:
        """Return sources of rows on the training device, if ``has_extra_rows``."""
        raise NotImplementedError

    def solver_rows(self, context: Context, jacobian: Jacobian) -> WeightedRows | None:
        """Return old rows for Gauss-Newton steps. Their targets are the net's present outputs."""
        return None

    def measured_rise(self, context: Context, jacobian: Jacobian, code: Code) -> float | None:
        """Return how far training has raised the old rows' loss, if it knows better than H."""
        return None

    def with_rows(self, new: NewRows, context: Context) -> "NetMemory":
        """Remember the rows that have just been learned."""
        return self

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        """Return the most that ``nbytes`` can be at the end of the call."""
        return self.nbytes
