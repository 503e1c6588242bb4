"""What the penalties share that keep one curvature over all of θ."""

from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np

from ...curvature import Kronecker, StoredCurvature
from ..tensors import Layer
from ._input_moments import Extent, InputMoments
from ._interface import Context, NetMemory, Term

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
