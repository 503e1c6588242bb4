"""What a family of learners supplies."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from sklearn.utils import check_array

from .._utils.tables import check_numeric_columns
from .._utils.typing import Array, Table
from ._call import Call


class Backend(ABC):
    """Takes a state and a call to the next state. It holds parameters, and nothing learned."""

    balances_by_weight: ClassVar[bool] = False
    """Whether ``class_weight="balanced"`` is to weigh a call's rows before it gets them."""

    @property
    def margin_scale(self) -> float:
        """What turns the difference of two classes' outputs, coded ±1, into one coded ±1."""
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
