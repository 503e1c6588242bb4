"""What the closed form asks of a memory.

Moving the weights by Δ moves the old rows' outputs. With an intercept, the weighted sum of
the squares of those moves is Δcoefᵀ·C·Δcoef + W·(Δcoef·μ + Δb)², where W is the rows' total
weight, μ their mean and C their scatter about it. W and μ are cheap and kept exactly, so a
memory only has to approximate C. It is the same for every output, so a new class adds nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ..._base import Call, Outlook
from ..._memory import Memory
from ..._utils.typing import Array
from ...curvature import StoredCurvature
from .._settings import RidgeSettings
from ..sums import LinearJacobian, LinearModel, Summary


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A part of the objective: C as a sum of ``curvatures``, μ, and W."""

    curvatures: tuple[StoredCurvature, ...] = ()
    mean: Array | None = None
    intercept_curvature: float = 0.0

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        """Add up the parts. The first, which is the penalty's, gives μ."""
        first, *others = parts
        return cls(
            tuple(curvature for part in (first, *others) for curvature in part.curvatures),
            first.mean,
            sum(part.intercept_curvature for part in (first, *others)),
        )

    def scaled(self, factor: float) -> Self:
        if factor == 1:
            return self
        curvatures = tuple(curvature.scaled(factor) for curvature in self.curvatures)
        return type(self)(curvatures, self.mean, self.intercept_curvature * factor)

    def rise(self, before: LinearModel, after: LinearModel) -> float:
        """Return half the sum of squares by which the old rows' outputs have moved."""
        step, shift = after.coef - before.coef, after.intercept - before.intercept
        shift = shift if self.mean is None else shift + step @ self.mean
        spread = sum(np.sum(step * curvature.dot(step)) for curvature in self.curvatures)
        return float(spread + self.intercept_curvature * (shift @ shift)) / 2


class Context(NamedTuple):
    """What a memory may look at besides itself."""

    call: Call
    settings: RidgeSettings
    width: int
    """The number of features."""
    penalty: "LinearMemory"


class NewRows(NamedTuple):
    """A call's rows: summed up, and readable once more."""

    summary: Summary
    jacobian: LinearJacobian


@dataclass(frozen=True, eq=False)
class LinearMemory(Memory):
    is_exact: ClassVar[bool] = False
    """Whether it gives the old rows' loss exactly, so that α may change between calls."""
    depends_on_row_order: ClassVar[bool] = False
    """If so, the rows are first put in an order that follows from their content."""

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> "LinearMemory":
        """Return the memory of no rows."""
        return cls()

    @classmethod
    def may_be_exact(cls, settings: RidgeSettings) -> bool:
        return cls.is_exact

    def quadratic(self, context: Context) -> Quadratic:
        """Return its part of the objective, before that is multiplied by λ."""
        return Quadratic()

    def absorbed(self, new: NewRows, context: Context) -> Self:
        """Remember the rows that have just been learned."""
        return self

    def projected_bytes(self, outlook: Outlook, width: int, settings: RidgeSettings) -> int:
        """Return the most that ``nbytes`` can be at the end of the call."""
        return self.nbytes

    @property
    def old_weight(self) -> float:
        """W."""
        return 0.0

    def missed_curvature(self, label_shift: float) -> float:
        """Return the multiple of the identity that stands in for what it misses of C."""
        return 0.0
