"""All that an estimator has learned. A state is never changed, only replaced by the next."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from .._storage import storable_id
from .._typing import Array
from .calibration import Calibration, MarginCounts
from .columns import Columns
from .hashing import Digests
from .labels import Labels


@dataclass(frozen=True, eq=False, kw_only=True)
class State:
    columns: Columns | None = None

    def settled(self) -> Any:
        """Return the state once it has done any work that it has put off."""
        return self

    def ready_to_predict(self) -> Any:
        """Return one whose model is up to date, though its memories may not be."""
        return self


@dataclass(frozen=True, eq=False, kw_only=True)
class TaskState(State):
    structure: dict[str, str] = field(default_factory=dict)
    """A description of each parameter that cannot change once learning has begun."""
    target_names: tuple[str, ...] | None = None
    tasks: tuple[Hashable, ...] = ()
    model: Any = None
    """What predicts. It is None until a task has been learned."""
    snapshots: tuple[Any, ...] = ()
    """The model as it was when each task gave way to the next."""
    digests: Digests = ()

    @property
    def stages(self) -> tuple[Any, ...]:
        if len(self.snapshots) + 1 != len(self.tasks):
            raise ValueError(
                "The weights after earlier tasks were not kept. Set keep_snapshots=True before "
                "the first call, or learn all tasks in one fit(X, y, task_id=...). merge and "
                "unlearn drop them."
            )
        return (*self.snapshots, self.model)

    def snapshot(self) -> Any:
        return self.model

    @classmethod
    def for_file(cls, plain: dict[str, Any], cache: dict[Any, Any]) -> dict[str, Any]:
        return plain | {"tasks": tuple(map(storable_id, plain["tasks"]))}


@dataclass(frozen=True, eq=False, kw_only=True)
class LearnerState(TaskState):
    seed: int = 0
    n_calls: int = 0
    labels: Labels | None = None
    class_totals: Array | None = None
    """The weight of each output's rows, after decay."""
    unbalanced_totals: Array | None = None
    """The same before ``class_weight="balanced"``, where that weighs the rows."""
    retired: tuple[Any, ...] = ()
    """The labels that ``relabel`` has retired."""
    total_weight: float = 0.0
    """Of a classifier's rows, after decay."""
    margins: MarginCounts | None = None
    n_targets: int | None = None
    memories: tuple[Any, ...] = ()
    """What is kept in place of the old rows. Each has a size, ``nbytes``."""
    estimated_forgetting: float = 0.0

    @property
    def memory_bytes(self) -> int:
        return sum(memory.nbytes for memory in self.memories)

    def calibration(self, temperature: float, is_balanced: bool) -> Calibration | None:
        """Fit each class's offset to ``margins``. Balanced classes get none, to stay so."""
        if is_balanced or self.margins is None or self.labels is None or self.class_totals is None:
            return None
        if self.margins.sums.shape[1] != len(self.class_totals):
            return None
        shares = None if self.labels.is_multilabel else self.class_totals / self.class_totals.sum()
        return self.margins.calibration(temperature, shares)

    def for_predicting(self) -> Self:
        """Drop what is needed only to go on learning."""
        return replace(self, memories=(), snapshots=())


# Fitted attributes, as read-only views of the state.


class fitted:
    """Like ``property``, on a function of the state. None means that the attribute is absent."""

    def __init__(self, read: Callable[[Any], Any], *, may_be_none: bool = False) -> None:
        self._read, self._may_be_none = read, may_be_none

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        state, owner_name = estimator._state, type(estimator).__name__
        if state is None:
            raise NotFittedError(f"{owner_name} has no {self._name} yet. Call fit or partial_fit.")
        value = self._read(state)
        if value is None and not self._may_be_none:
            raise AttributeError(f"{owner_name!r} object has no attribute {self._name!r}")
        return read_only(value)

    def __set__(self, estimator: Any, value: object) -> NoReturn:
        raise AttributeError(
            f"{self._name} is read-only: it shows what the model has learned, and the model would "
            "not follow a change. Learn with fit or partial_fit, or work on a copy of the value."
        )


def read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        view = value.view()
        view.flags.writeable = False
        return view
    if type(value) is list:
        return ReadOnlyList(map(read_only, value))
    return ReadOnlyDict(value) if type(value) is dict else value


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("A fitted attribute is read-only. Change a copy of it instead.")


class ReadOnlyList(list[Any]):
    """Equals a list, and its copies are plain lists."""

    append = clear = extend = insert = pop = remove = reverse = sort = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> Any:
        return list, (self[:],)


class ReadOnlyDict(dict[Any, Any]):
    """Equals a dict, and its copies are plain dicts."""

    clear = pop = popitem = setdefault = update = _refuse
    __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> Any:
        return dict, (list(self.items()),)
