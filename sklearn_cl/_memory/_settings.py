"""The parameters that say how old rows are remembered."""

from dataclasses import MISSING, dataclass, fields
from numbers import Integral, Real
from typing import Any, Self

from .._base import Call
from .._utils.describe import describe
from .._utils.sklearn_compat import Interval, StrOptions
from ._interface import Memory

DEFAULT_MAX_MEMORY_BYTES = 8 * 2**30

MEMORY_CONSTRAINTS: dict[str, Any] = {
    "lam": [Interval(Real, 0, None, closed="left")],
    "sketch_size": [Interval(Integral, 1, None, closed="left"), None],
    "sketch": [StrOptions({"gaussian", "count"})],
    "damping": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
    "alpha": [Interval(Real, 0, None, closed="left")],
    "max_memory_bytes": [Interval(Real, 0, None, closed="right")],
}


@dataclass(frozen=True, eq=False, kw_only=True)
class MemorySettings:
    """Each field is the estimator's parameter of that name."""

    penalty: str
    lam: float
    sketch_size: int | None
    sketch: str
    damping: float | str
    alpha: Any
    max_memory_bytes: float
    verbose: int
    class_weight: Any = None

    @classmethod
    def of(cls, estimator: Any) -> Self:
        given = (f for f in fields(cls) if f.default is MISSING or hasattr(estimator, f.name))
        values = {field.name: getattr(estimator, field.name) for field in given}
        values["penalty"] = estimator.penalty or "none"
        return cls(**values)

    @property
    def is_balanced(self) -> bool:
        return self.class_weight == "balanced"

    def structure(self) -> dict[str, str]:
        return {"penalty": describe(self.penalty), "sketch_size": describe(self.sketch_size)}

    def strength(self, call: Call, penalty: Memory) -> float:
        """Return λ, or 0 where there is nothing to protect."""
        return float(self.lam) if penalty.protects and not call.is_first else 0.0

    def ridge_anchor(self, call: Call, penalty: Memory) -> float:
        """Return the c of ‖θ − c·θ*‖², which makes the ridge count once over the whole stream."""
        return min(1.0, self.strength(call, penalty) * call.decay)
