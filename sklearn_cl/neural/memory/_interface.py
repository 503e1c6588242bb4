"""What a net asks of a memory: terms of H, extra rows to train on, or both."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from torch import Tensor

from ..._base import Call, Outlook
from ..._memory import Memory
from ..._utils.typing import Array
from ...curvature import Curvature
from .._settings import NetSettings
from ..derivatives import Jacobian
from ..networks import Network
from ..tensors import Layer
from ._input_moments import Extent, InputMoments, InputSums


class Term(NamedTuple):
    """A part of H that acts on the entries of θ from ``start`` to ``stop``."""

    start: int
    stop: int
    curvature: Curvature


class Rows(NamedTuple):
    """Rows as the net and its loss take them. A weight of 1 is that of all the call's own rows."""

    inputs: Tensor
    targets: Tensor
    weight: Tensor


class ExtraRows(Protocol):
    def __call__(self, n_batches: int, n_rows: int, rng: np.random.Generator) -> Iterator[Rows]:
        """Yield the rows that join each batch of an epoch over ``n_rows`` of the call's own.

        Each yield stands, by its weights, for all the old rows.
        """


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
    n_held_rows: int = 0
    """If the call is solved, and not trained on batches, the old rows that it has room for."""
    with_margins: bool = True
    """False when forgetting is estimated, where H must not be raised just for safety."""

    @property
    def starts(self) -> list[int]:
        """Where each layer begins in θ, and where the last ends."""
        return [0, *accumulate(layer.size for layer in self.network.layers)]


class Forecast(NamedTuple):
    """The net as it will be at the end of the call."""

    outlook: Outlook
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


class NewRows:
    """The rows that have just been learned, at the weights that they led to."""

    def __init__(self, jacobian: Jacobian, groups: Array, sums: InputSums, call: Call) -> None:
        self.jacobian, self._sums = jacobian, sums
        self.groups = groups
        """Each row's class, or in a regressor its task."""
        self.rng = call.rng("H")

    def sweep(self) -> Jacobian:
        """Return the Jacobian for one ``sketch``, ``diagonal`` or run of ``passes``.

        The input moments come from the same forward passes, which spares them their own.
        """
        if not self._sums.needs_rows:
            return self.jacobian
        return replace(self.jacobian, on_pass=self._sums.add)


@dataclass(frozen=True, eq=False)
class NetMemory(Memory):
    """Every method has a default that does nothing."""

    needs_moments: ClassVar[Extent] = Extent.NONE
    is_damped_by_default: ClassVar[bool] = False
    """Whether ``damping="auto"`` goes beside this penalty."""
    misses_directions: ClassVar[bool] = False
    """Whether damping stands in for a part of H, and is not only a margin of safety."""
    relaxes_beside_extra_rows: ClassVar[bool] = False
    """Whether it holds old classes well enough, given extra rows, for damping to be lighter."""

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        """Return the memory of no rows."""
        return cls()

    @classmethod
    def rank_of_moments(cls, settings: NetSettings) -> int | None:
        """Return a cap on the rank of the input moments, if this penalty sets one."""
        return None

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

    def previewed(self, jacobian: Jacobian, context: Context) -> "NetMemory":
        """Look at the call's rows before they are learned. The result lasts until ``absorbed``."""
        return self

    @property
    def has_extra_rows(self) -> bool:
        return False

    @property
    def covered_share(self) -> float:
        """The share of the old rows that it holds so well that the penalty may step back."""
        return 0.0

    def extra_rows(
        self, context: Context, jacobian: Jacobian, code: Callable[[Array], Array]
    ) -> Sequence[ExtraRows]:
        """Return sources of rows on the training device, if ``has_extra_rows``.

        ``code`` turns targets, as a ``Call`` has them, into those of the loss.
        """
        raise NotImplementedError

    def held_rows(self, context: Context, jacobian: Jacobian) -> Rows | None:
        """Return rows for a call that is solved. Their targets are the net's present outputs."""
        return None

    def measured_rise(
        self, context: Context, jacobian: Jacobian, code: Callable[[Array], Array]
    ) -> float | None:
        """Return how far training has raised the old rows' loss, if it knows better than H."""
        return None

    def absorbed(self, new: NewRows, context: Context) -> "NetMemory":
        """Remember the rows that have just been learned."""
        return self

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        """Return the most that ``nbytes`` can be at the end of the call."""
        return self.nbytes
