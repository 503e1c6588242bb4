"""A memory is one way of standing in for rows that are gone."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self, TypeVar

from .._sklearn_compat import Interval, StrOptions
from .backend import Call
from .checks import describe


@dataclass(frozen=True, eq=False)
class Memory:
    """One that a state holds is never changed: each method returns a new one.

    A learner holds a tuple of memories. The first is the one that ``penalty`` names. The others
    are its companions, such as damping, which parameters of their own switch on.

    One that keeps anything must write ``start``, ``decayed``, ``with_rows`` and ``nbytes``, and
    ``projected_bytes`` too if it grows, or ``max_memory_bytes`` will not hold it. A ridge's also
    writes ``old_weight`` and ``quadratic``, and a net's ``terms``, or ``has_extra_rows`` and
    ``extra_rows``. A net's follows new classes in ``grown``, new inputs in ``widened`` and new
    units of y in ``rescaled``. It sets ``needs_moments`` to get those of the layers' inputs.
    """

    protects: ClassVar[bool] = True
    """False only for the penalty that keeps nothing."""

    @classmethod
    def is_wanted(cls, settings: Any, penalty: Any) -> bool:
        """Whether this companion goes beside ``penalty`` under these settings."""
        return True

    def decayed(self, factor: float) -> Self:
        """Multiply the old rows' weight by ``factor``."""
        return self

    @property
    def nbytes(self) -> int:
        return 0


AnyMemory = TypeVar("AnyMemory", bound=Memory)


def with_companions(
    memories: tuple[AnyMemory, ...],
    companions: Iterable[type[AnyMemory]],
    settings: Any,
    start: Callable[[type[AnyMemory]], AnyMemory],
) -> tuple[AnyMemory, ...]:
    """Keep, start or drop each companion, as its parameters may change between calls."""
    penalty, held = memories[0], {type(memory): memory for memory in memories[1:]}
    wanted = (cls for cls in companions if cls.is_wanted(settings, penalty))
    return (penalty, *(held.get(cls) or start(cls) for cls in wanted))


# The parameters that say how old rows are remembered.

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


# Refusing a call that would outgrow ``max_memory_bytes``, with remedies that are known to fit.


def check_budget(
    settings: MemorySettings,
    project: Callable[[Any], int],
    subject: str,
    remedies: Iterable[Mapping[str, Any]],
) -> None:
    """Raise if ``project(settings)`` bytes are too many.

    Each of the ``remedies`` holds other values of some parameters, and the first that fits is
    advised. A value may be a ``range``, of which the largest that fits is taken.
    """
    n_bytes, limit = project(settings), settings.max_memory_bytes
    if n_bytes <= limit:
        return

    def size(changes: Mapping[str, Any]) -> int:
        return project(replace(settings, **changes))

    fitting = filter(None, (_largest_fitting(dict(each), size, limit) for each in remedies))
    changes = next(fitting, {})
    advice = ", ".join(f"{name}={value!r}" for name, value in changes.items())
    if changes and all(isinstance(value, int) for value in changes.values()):
        advice = f"a smaller {next(iter(changes))}, such as {advice}"
    raise ValueError(
        f"{subject} would take {n_bytes:,} bytes, over max_memory_bytes={int(limit):,}. "
        + (f"Use {advice}, or raise" if advice else "Raise")
        + f" max_memory_bytes to {n_bytes}."
    )


def _largest_fitting(
    changes: dict[str, Any], size: Callable[[Mapping[str, Any]], int], limit: float
) -> dict[str, Any] | None:
    for name, values in changes.items():
        if isinstance(values, range):
            count = bisect_right(values, limit, key=lambda value: size(changes | {name: value}))
            return changes | {name: values[count - 1]} if count else None
    return changes if size(changes) <= limit else None
