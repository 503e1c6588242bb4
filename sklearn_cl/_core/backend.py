"""What a ridge or a net is handed for each task, and what it must do with that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils import check_array

from .._typing import Array, Table
from .labels import Labels
from .tables import check_numeric_columns

# Rules of thumb. Old classes are missed if chance would have put this many rows of one into the
# call, and together they have over this share of the old rows.
_EXPECTED_ROWS = 5
_ABSENT_SHARE = 0.05


class TaskRows(NamedTuple):
    """One task's share of the arguments, as every family gets it.

    X, y and ``weight`` are those of the whole call. A ridge or a net makes a ``Call`` of it.
    """

    X: Table
    y: Any
    weight: Array
    is_weighted: bool
    """Whether the user gave the weights."""
    classes: Any
    rows: Array
    """The task's rows of positive weight."""
    id: Hashable
    position: int = -1
    """The task's place in ``tasks_``. ``_start_task`` sets this and ``is_new``."""
    is_new: bool = True


class CallSize(NamedTuple):
    """Where the whole call will end, so that one that is too large is refused before it starts."""

    n_tasks: int
    n_rows: int
    """Of this task and those after it."""
    n_classes: int
    """0 unless the estimator gives classes their outputs itself."""


class ClassMix(NamedTuple):
    """How a call's classes compare with the old rows'."""

    has_new: bool = False
    lacks_old: bool = False
    """Whether an old class is absent beyond chance."""
    covers_old: bool = True
    """Whether nearly all old rows are of classes that the call has too."""

    @classmethod
    def of(cls, old: Array, counts: Array) -> "ClassMix":
        """Compare the weight of each class so far with its number of rows in the call."""
        if not old.any():
            return cls()
        absent = old[counts == 0] / old.sum()
        lacks_old = not counts[old > 0].any() or np.any(absent * counts.sum() >= _EXPECTED_ROWS)
        covers_old = absent.sum() <= _ABSENT_SHARE
        return cls(
            bool(counts[old == 0].any()), bool(lacks_old and not covers_old), bool(covers_old)
        )


SAME_CLASSES = ClassMix()


@dataclass(frozen=True, eq=False)
class Call:
    """One call of ``Backend.learn``: one task's rows of positive weight, with encoded targets.

    A ``fit`` or ``partial_fit`` of several tasks makes one for each.
    """

    X: Table
    rows: Array
    """Which rows of X belong to this call. X is never copied whole."""
    targets: Array
    """An output number per row, or an (n, n_outputs) array of values or of multilabel booleans."""
    weight: Array
    task: Hashable
    position: int
    """The task's place in ``tasks_``."""
    is_first: bool
    """Whether nothing has been learned before."""
    decay: float
    """The factor on the old rows' weight: 1 unless a task starts."""
    call_size: CallSize
    seed: tuple[int, int]
    """The estimator's seed, and the number of this call."""
    starts_named_task: bool = False
    joins_calls: bool = False
    """Whether it is several small calls that have waited."""
    n_outputs: int = 0
    labels: Labels | None = None
    """None for regression."""
    label_shift: float = 0.0
    """The total variation distance, from 0 to 1, between its mix of classes and the old rows'."""
    mix: ClassMix = SAME_CLASSES
    read_rows: Callable[[Table], Table] = NotImplemented
    read_targets: Callable[[Any], Array | None] = NotImplemented
    """These two give other rows, such as a callback's, the form of ``X`` and ``targets``.

    Unknown classes give None. A call that is kept for later has neither function.
    """

    @property
    def is_multilabel(self) -> bool:
        return self.labels is not None and self.labels.is_multilabel

    def y_of(self, positions: Array | slice) -> Array:
        """Return some of the targets as the user gave them."""
        targets = self.targets[positions]
        if self.labels is not None and self.labels.is_multilabel:
            return targets[:, self.labels.sorted_outputs].astype(int)
        if self.labels is not None:
            return self.labels.by_output[targets]
        return targets[:, 0] if self.n_outputs == 1 else targets

    def rng(self, purpose: str) -> np.random.Generator:
        """A generator of its own per purpose, so that one use never shifts another's draws."""
        return np.random.default_rng([*self.seed, *purpose.encode()])

    def select(self, positions: Array, weight: Array) -> Self:
        """Keep the rows at these positions in ``rows``, in that order, with these new weights."""
        return replace(
            self, rows=self.rows[positions], targets=self.targets[positions], weight=weight
        )


class Backend(ABC):
    """Takes a state and a call to the next state. It holds parameters, and nothing learned."""

    balances_by_weight: ClassVar[bool] = False
    """Whether ``class_weight="balanced"`` is to weigh a call's rows before it gets them."""

    @property
    def margin_scale(self) -> float:
        """The factor from the difference of two classes' outputs to their ``decision_function``.

        That is to aim at ±1, while the difference of two outputs that do so aims at ±2.
        """
        return 0.5

    @abstractmethod
    def structure(self) -> dict[str, str]:
        """Describe the parameters that cannot change once learning has begun."""

    @abstractmethod
    def first_state(self, X: Table) -> Any:
        """Return the state before any learning, given the first rows as the user passed them."""

    @abstractmethod
    def learn(self, state: Any, call: Call) -> Any:
        """Return the state after training on the call's rows and remembering them."""

    @abstractmethod
    def output_blocks(self, state: Any, model: Any, X: Table) -> Iterator[Array]:
        """Yield a model's float64 outputs, with a column for each, a block of rows at a time."""

    @abstractmethod
    def jacobian(self, state: Any, X: Table) -> Any:
        """Return the Jacobian on validated rows, as an object with ``dot`` and ``sketch``."""

    def age_factor(self, state: Any, position: int, decay: float) -> float:
        """Return by how much a task's rows have decayed, which its late ones must too."""
        return decay ** (len(state.tasks) - 1 - position)

    def relabelled(self, state: Any) -> Any:
        """Follow ``state.labels``, in which some outputs now share a class or have none."""
        return state

    def read_rows(self, estimator: Any, state: Any, X: Table) -> Table:
        """Validate the values of X. The estimator checks its columns, and is named in errors."""
        check_numeric_columns(X)
        return check_array(X, "csr", dtype="numeric", input_name="X", estimator=estimator)

    def takes_new_columns(self) -> bool:
        """Whether it matches a frame's columns by name itself, and lets new ones come."""
        return False

    def has_fixed_outputs(self, state: Any, X: Table) -> bool:
        """Whether a classifier must know all its classes from the start."""
        return False
