"""What a linear model keeps of old rows: a class for each penalty, and a table of them.

Moving the weights by Δ moves the old rows' outputs. With an intercept, the weighted sum of
the squares of those moves is Δcoefᵀ·C·Δcoef + W·(Δcoef·μ + Δb)², where W is the rows' total
weight, μ their mean and C their scatter about it. W and μ are cheap and kept exactly, so a
memory only has to approximate C. It is the same for every output, so a new class adds nothing.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from .._core.backend import Call, CallSize
from .._core.checks import describe
from .._core.memory import Memory, MemorySettings, with_companions
from .._storage import record
from .._typing import Array
from ..curvature import Diagonal, Exact, Identity, Layerwise, LowRank, Sketch, StoredCurvature, Sum
from ._design import LinearJacobian
from ._model import LinearModel
from ._sums import Sums, link_row
from ._tuned import (
    DEFAULT_FACTOR_VALUES,
    DEFAULT_SKETCH_SIZE,
    FEW_ROWS,
    LOWRANK_DAMPING_FOR_NEW_CLASSES,
    MAX_DENSE_ORDER,
    ROWS_PER_COLUMN,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeSettings(MemorySettings):
    """The parameters of a ridge."""

    fit_intercept: bool
    features: Any

    def structure(self) -> dict[str, str]:
        return super().structure() | {
            "fit_intercept": describe(self.fit_intercept),
            "features": describe(self.features),
        }

    @property
    def pools_rows(self) -> bool:
        """Whether old rows count just as new ones do, given the exact penalty."""
        return self.lam == 1 and self.damping in {0, "auto"}

    def factor_rows(self, width: int) -> int:
        """Return s, the number of rows in a sketch or a low-rank factor."""
        default = np.clip(DEFAULT_FACTOR_VALUES // width, 1, DEFAULT_SKETCH_SIZE)
        return int(self.sketch_size or default)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A part of the objective: C as a sum of ``curvatures``, μ, and W."""

    curvatures: tuple[StoredCurvature, ...] = ()
    mean: Array | None = None
    intercept_curvature: float = 0.0

    def __add__(self, other: Self) -> Self:
        """The first part, which is the penalty's, gives μ."""
        weight = self.intercept_curvature + other.intercept_curvature
        return type(self)(self.curvatures + other.curvatures, self.mean, weight)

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
    penalty: "LinearMemory"
    """The first memory, as it is before the call's rows."""
    jacobian: LinearJacobian
    """The call's rows, to be read once more."""

    @property
    def width(self) -> int:
        return self.jacobian.design.width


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

    def with_rows(self, new: Sums, context: Context) -> Self:
        """Remember the rows that have just been learned."""
        return self

    def projected_bytes(self, call_size: CallSize, width: int, settings: RidgeSettings) -> int:
        """Return the most that ``nbytes`` can be at the end of the call."""
        return self.nbytes

    @property
    def old_weight(self) -> float:
        """W."""
        return 0.0

    def missed_curvature(self, label_shift: float) -> float:
        """Return the multiple of the identity that stands in for what it misses of C."""
        return 0.0


Form = TypeVar("Form", bound=StoredCurvature)


@dataclass(frozen=True, eq=False)
class ScatterMemory(LinearMemory, Generic[Form]):
    """What the penalties share: each keeps W, and some form of the scatter C."""

    curvature: Form
    mean: Array | None = None
    """μ. A diagonal penalty has none, as it is diagonal in the features themselves."""
    weight: float = 0.0

    @property
    def old_weight(self) -> float:
        return self.weight

    @property
    def nbytes(self) -> int:
        return self.curvature.nbytes + (0 if self.mean is None else self.mean.nbytes)

    def decayed(self, factor: float) -> Self:
        return replace(self, curvature=self.curvature.decayed(factor), weight=self.weight * factor)

    def quadratic(self, context: Context) -> Quadratic:
        return Quadratic((self.curvature,), self.mean, self.weight)

    def with_rows(self, new: Sums, context: Context) -> Self:
        scatter, link = new.scatter, Exact(self._link_row(new))
        if isinstance(scatter, Exact) and self.mean is not None:
            return self._pool(new, self.curvature.plus(link.plus(scatter)))
        return self._pool(new, self.curvature.plus(Sum((scatter, link))))

    def _link_row(self, new: Sums) -> Array:
        """Return the row by which the new rows add more to C than their own scatter."""
        if self.mean is None:
            return np.sqrt(new.weight) * new.mean[None]
        return link_row(self.weight, new.weight, new.mean - self.mean)

    def _pool(self, new: Sums, curvature: Form) -> Self:
        """Take the new C, and add the new rows to W and μ."""
        weight, mean = self.weight + new.weight, self.mean
        if mean is not None:
            mean = mean + (new.mean - mean) * (new.weight / weight)
        return replace(self, curvature=curvature, mean=mean, weight=weight)


@record("linear.none")
@dataclass(frozen=True, eq=False)
class NoMemory(LinearMemory):
    """Keeps nothing, and so forgets."""

    protects = False


@record("linear.l2")
@dataclass(frozen=True, eq=False)
class L2Memory(ScatterMemory[Identity]):
    """Holds every weight, and the intercept, equally near its last value."""

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(Identity(width))

    def quadratic(self, context: Context) -> Quadratic:
        return Quadratic((self.curvature,), None, self.curvature.scale)


@record("linear.layerwise")
@dataclass(frozen=True, eq=False)
class LayerwiseMemory(ScatterMemory[Layerwise]):
    """Keeps one number: the mean over the features of their sums of squares."""

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(Layerwise(((1, width, False),), np.zeros((1, 2))))


@record("linear.ewc")
@dataclass(frozen=True, eq=False)
class EWCMemory(ScatterMemory[Diagonal]):
    """Elastic weight consolidation: keeps each feature's sum of squares."""

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(Diagonal(np.zeros(width)))


@record("linear.lowrank")
@dataclass(frozen=True, eq=False)
class LowRankMemory(ScatterMemory[LowRank]):
    """Keeps the s directions in which the old rows vary most, and the diagonal of the rest."""

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(LowRank.empty(width, settings.factor_rows(width)), np.zeros(width))

    def projected_bytes(self, call_size: CallSize, width: int, settings: RidgeSettings) -> int:
        return 8 * width * (min(self.curvature.rank, width) + 2)

    def missed_curvature(self, label_shift: float) -> float:
        """The diagonal covers the rest, except against new classes, which push hardest there."""
        share = LOWRANK_DAMPING_FOR_NEW_CLASSES * label_shift**2
        return share * self.curvature.missed_trace() / len(self.curvature.cut)


@record("linear.sketch")
@dataclass(frozen=True, eq=False)
class SketchMemory(ScatterMemory[Sketch]):
    """Keeps s random combinations of each task's centred rows."""

    depends_on_row_order = True

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(Sketch(), np.zeros(width))

    def with_rows(self, new: Sums, context: Context) -> Self:
        call, settings = context.call, context.settings
        size, link = settings.factor_rows(context.width), self._link_row(new)
        block = context.jacobian.sketch(size, settings.sketch, call.rng("sketch"), link)
        sketch = self.curvature.plus((call.position, block))
        if settings.sketch == "count":  # a bucket may hold a single row
            sketch = sketch.rotated(call.position)
        elif settings.damping == "auto":
            sketch = sketch.measured()
        return self._pool(new, sketch)

    def projected_bytes(self, call_size: CallSize, width: int, settings: RidgeSettings) -> int:
        n_blocks = self.curvature.most_blocks(call_size.n_tasks)
        return 8 * width * (settings.factor_rows(width) * n_blocks + 1)

    def missed_curvature(self, label_shift: float) -> float:
        assert self.mean is not None
        return self.curvature.missed_trace() / len(self.mean)


@record("linear.exact")
@dataclass(frozen=True, eq=False)
class ExactMemory(ScatterMemory[Exact]):
    """Keeps all of the scatter, and so forgets nothing."""

    is_exact = True

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(Exact.empty(width), np.zeros(width))

    def with_rows(self, new: Sums, context: Context) -> Self:
        old, scatter = self.curvature, new.scatter
        n_rows = len(old.matrix) + len(scatter.matrix) + 1
        parts = [old, scatter, Exact(self._link_row(new))]
        rows = np.vstack([part.matrix for part in parts if part.is_factor])
        if n_rows < _most_factor_rows(context.width, context.settings):
            return self._pool(new, Exact(rows).rotated())
        gram = rows.T @ rows
        for part in (part for part in parts if not part.is_factor):
            gram += part.matrix
        return self._pool(new, Exact(gram, is_factor=False))

    def projected_bytes(self, call_size: CallSize, width: int, settings: RidgeSettings) -> int:
        n_rows = len(self.curvature.matrix) + call_size.n_rows + call_size.n_tasks
        return 8 * width * ((n_rows if n_rows < _most_factor_rows(width, settings) else width) + 1)


def _most_factor_rows(width: int, settings: RidgeSettings) -> float:
    """From this many rows on, the scatter is kept as a D × D matrix, and no longer as a factor.

    That comes sooner if α is "auto", as choosing it would otherwise form the matrix at each call.
    """
    share = ROWS_PER_COLUMN if settings.alpha == "auto" else 1
    return min(max(share * width, FEW_ROWS + 1), width)


class AutomaticMemory(LinearMemory):
    """Starts as the best of the other memories that will fit, however many rows come."""

    @classmethod
    def may_be_exact(cls, settings: RidgeSettings) -> bool:
        return settings.sketch_size is None

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> LinearMemory:
        if settings.sketch_size is not None:
            return LowRankMemory.start(width, settings)
        n_rows = settings.max_memory_bytes / (8 * width)
        if width <= MAX_DENSE_ORDER and width + 1 <= n_rows:
            return ExactMemory.start(width, settings)
        rank = int(min(settings.factor_rows(width), n_rows - 2))
        if rank >= 1:
            return LowRankMemory.start(width, replace(settings, sketch_size=rank))
        return (EWCMemory if n_rows >= 1 else L2Memory).start(width, settings)


@record("linear.damping")
@dataclass(frozen=True, eq=False)
class Damping(LinearMemory):
    """Adds a multiple of the identity, which protects the directions that the penalty misses.

    "auto" spreads what is missed evenly over all directions. So it follows the data's scale,
    and vanishes once the stored rows span the data.
    """

    @classmethod
    def is_wanted(cls, settings: RidgeSettings, penalty: LinearMemory) -> bool:
        return penalty.protects

    def quadratic(self, context: Context) -> Quadratic:
        setting, penalty = context.settings.damping, context.penalty
        if isinstance(setting, str):
            scale = penalty.missed_curvature(context.call.label_shift)
        else:
            scale = setting * penalty.old_weight
        return Quadratic((Identity(context.width, scale),))


# The one place where the closed form's ``penalty`` is looked up.

PENALTIES: dict[str, type[LinearMemory]] = {
    "auto": AutomaticMemory,
    "none": NoMemory,
    "l2": L2Memory,
    "layerwise": LayerwiseMemory,
    "ewc": EWCMemory,
    "sketch": SketchMemory,
    "lowrank": LowRankMemory,
    "exact": ExactMemory,
}
COMPANIONS: list[type[LinearMemory]] = [Damping]


def memories_for(
    memories: tuple[LinearMemory, ...], width: int, settings: RidgeSettings
) -> tuple[LinearMemory, ...]:
    """Return the penalty, which is started if there is none, and the companions that are wanted."""
    memories = memories or (PENALTIES[settings.penalty].start(width, settings),)
    return with_companions(memories, COMPANIONS, settings, lambda cls: cls.start(width, settings))


def penalty_name(memory: LinearMemory) -> str:
    return next(name for name, cls in PENALTIES.items() if type(memory) is cls)


def smaller_settings(width: int) -> list[dict[str, Any]]:
    """List what to advise when a penalty does not fit, best first."""
    sizes = range(1, min(DEFAULT_SKETCH_SIZE, width) + 1)
    return [{"penalty": "lowrank", "sketch_size": sizes}, {"penalty": "ewc"}, {"penalty": "l2"}]
