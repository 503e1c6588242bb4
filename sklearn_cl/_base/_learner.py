"""The call contract that every learner shares: tasks, weights and snapshots."""

from abc import ABCMeta, abstractmethod
from collections.abc import Hashable
from copy import copy
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from .._guards import (
    all_or_nothing,
    check_structure_kept,
    check_task_weight,
    check_y_given,
    describe,
)
from .._random import draw_seed
from .._sklearn_compat import Interval, StrOptions, check_sample_weight
from .._stages import all_stages, keeps_snapshots
from .._storage import Storable
from .._tables import check_numeric_columns
from .._task_ids import find_task, split_by_task
from .._typing import Array, Table
from ._call import Call

DEFAULT_MAX_MEMORY_BYTES = 8 * 2**30


class BaseContinualLearner(Storable, BaseEstimator, metaclass=ABCMeta):
    """Validates each call and hands it, one task at a time, to ``_learn``."""

    # Task ids reach the learner through a Pipeline or a search without set_fit_request.
    __metadata_request__fit = {"task_id": True}
    __metadata_request__partial_fit = {"task_id": True}

    _parameter_constraints: dict[str, Any] = {
        "lam": [Interval(Real, 0, None, closed="left")],
        "sketch_size": [Interval(Integral, 1, None, closed="left"), None],
        "sketch": [StrOptions({"gaussian", "count"})],
        "damping": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "decay": [Interval(Real, 0, 1, closed="both")],
        "keep_snapshots": ["boolean", StrOptions({"auto"})],
        "max_memory_bytes": [Interval(Real, 0, None, closed="right")],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    tasks_: list[Hashable]
    memory_bytes_: int
    estimated_forgetting_: float
    _n_calls: int
    _seed: int
    _first_structure: dict[str, str]
    _column_names: dict[str, list[str]]
    _snapshots: tuple[Any, ...]
    _model: Any
    """The weights, immutable, so that a snapshot is just a reference."""
    _memory: Any
    """What is kept of old rows, immutable too."""

    @abstractmethod
    def _learn(self, call: Call) -> None:
        """Train on the call's rows and fold them into H. ``_model`` is None at first."""

    @abstractmethod
    def _outputs(self, model: Any, X: Table) -> Array:
        """Return a model's (n, n_outputs) values, in float64."""

    @abstractmethod
    def _jacobian_on(self, X: Table) -> Any:
        """Return the Jacobian on validated rows, as an object with ``dot`` and ``sketch``."""

    @abstractmethod
    def _read_targets(self, y: Any) -> Array:
        """Validate y."""

    @abstractmethod
    def _encode(self, y: Array, weight: Array) -> tuple[Array, Array, int]:
        """Return one task's targets and weights, and the number of outputs so far."""

    @abstractmethod
    def _encode_known(self, y: Any) -> Array | None:
        """Return targets as in a ``Call`` and learn nothing of them, or None for new labels."""

    def fit(self, X: Table, y: Any, *, task_id: Any = None, sample_weight: Any = None) -> Self:
        """Forget everything, then learn the tasks in ``task_id`` one after another.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The labels, or for a regressor one or several targets.
        task_id : scalar or array-like of shape (n_samples,), default=None
            The task of all rows or of each. Numbers and dates are learned in ascending
            order, ordered categoricals in their order, and strings as they appear.
        sample_weight : array-like of shape (n_samples,), default=None
            A row of weight 2 counts as that row twice.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        return self._learn_tasks(X, y, task_id, sample_weight, is_fit=True)

    def _learn_tasks(
        self,
        X: Table,
        y: Any,
        task_id: Any,
        sample_weight: Any,
        *,
        is_fit: bool = False,
        classes: Any = None,
    ) -> Self:
        with all_or_nothing(self):
            self._validate_params()
            reset = is_fit or not self.__sklearn_is_fitted__()
            if reset:
                self._reset()
            check_structure_kept(self._first_structure, self._structure())
            check_y_given(self, y)
            self._column_names = self._same_columns({"X": X, "y": y})
            X, y = self._read_rows(X, reset=reset), self._read_targets(y)
            check_consistent_length(X, y)
            weight = check_sample_weight(
                sample_weight, y, dtype=np.float64, ensure_non_negative=True
            )
            self._declare_classes(classes)
            keep_snapshots = keeps_snapshots(self.keep_snapshots, is_fit)
            tasks = split_by_task(task_id, len(y))
            if is_fit and len(tasks) > 1:
                self._preview(X, y)
            for task, rows in tasks:
                self._learn(self._open_call(X, y, weight, task, rows, keep_snapshots))
        return self

    def _open_call(
        self, X: Table, y: Array, weight: Array, task: Hashable, rows: Array, keep_snapshots: bool
    ) -> Call:
        """Do the bookkeeping for one task's rows."""
        rows = rows[weight[rows] > 0]
        targets, weight, n_outputs = self._encode(y[rows], weight[rows])
        counted = check_task_weight(task, weight) > 0
        position = find_task(self.tasks_, task)
        is_new = position == len(self.tasks_)
        if is_new:
            if self._model is not None:
                self._snapshots = (*self._snapshots, self._model) if keep_snapshots else ()
            self.tasks_ = [*self.tasks_, task]
        self._n_calls += 1
        is_protected = self._model is not None and self._penalty != "none"
        decay = float(self.decay) if is_new or task is None else 1.0
        return Call(
            X=X,
            rows=rows[counted],
            targets=targets[counted],
            weight=weight[counted],
            n_outputs=n_outputs,
            task=task,
            position=position,
            decay=decay,
            label_shift=self._count_classes(targets, weight, decay),
            strength=float(self.lam) if is_protected else 0.0,
            seed=(self._seed, self._n_calls),
        )

    def _reset(self) -> None:
        self.tasks_ = []
        self._model = self._memory = None
        self._snapshots = ()
        self._column_names = {}
        self._n_calls = self.memory_bytes_ = 0
        self.estimated_forgetting_ = np.nan if self._penalty == "none" else 0.0
        self._seed = draw_seed(self.random_state)
        self._first_structure = self._structure()

    def _structure(self) -> dict[str, str]:
        """The parameters that cannot change once learning has begun."""
        return {"penalty": describe(self._penalty), "sketch_size": describe(self.sketch_size)}

    def _descriptions(self) -> dict[str, dict[str, str]]:
        return {"_first_structure": self._structure()}

    def _declare_classes(self, classes: Any) -> None:
        """Only classifiers have classes."""

    def _preview(self, X: Table, y: Array) -> None:
        """Look at all rows of a ``fit`` over several tasks, before any is learned."""

    def _count_classes(self, targets: Array, weight: Array, decay: float) -> float:
        """Add a call to the weight of each class, and return its ``label_shift``."""
        return 0.0

    @property
    def _penalty(self) -> str:
        return self.penalty or "none"

    def _read_rows(self, X: Table, *, reset: bool) -> Table:
        check_numeric_columns(X)
        return validate_data(self, X, accept_sparse="csr", dtype="numeric", reset=reset)

    def _same_columns(self, tables: dict[str, Any]) -> dict[str, list[str]]:
        """Check the names that scikit-learn does not: those of y, and numbers as names of X."""
        known = dict(self._column_names)
        for role, table in tables.items():
            names = list(getattr(table, "columns", ()))
            if len(names) > 1 and not (role == "X" and isinstance(names[0], str)):
                now = list(map(str, names))
                if known.setdefault(role, now) != now and len(known[role]) == len(now):
                    raise ValueError(
                        f"The columns of {role} are {now}, but earlier they were {known[role]}. "
                        "Pass the same columns, in the same order."
                    )
        return known

    def _read_query(self, X: Table) -> Table:
        check_is_fitted(self)
        self._same_columns({"X": X})
        return self._read_rows(X, reset=False)

    def _stages(self) -> tuple[Any, ...]:
        return all_stages(self._snapshots, self._model, self.tasks_)

    def _stage_estimators(self) -> list[Self]:
        return [self._frozen(model) for model in self._stages()]

    def _frozen(self, model: Any) -> Self:
        """Return a light copy that predicts with ``model``, and is not meant to learn."""
        frozen = copy(self)
        frozen._model, frozen._memory, frozen._snapshots = model, None, ()
        return frozen

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "tasks_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
