"""A memory is one way of standing in for rows that are gone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar


@dataclass(frozen=True, eq=False)
class Memory:
    """It is immutable: each method that changes it returns a new one.

    A learner holds a tuple of memories. The first is the one that ``penalty`` names. The others
    are its companions, such as damping, which parameters of their own switch on.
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
