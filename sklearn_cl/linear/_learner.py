"""The training step that the closed-form regressor and classifier share."""

from abc import abstractmethod
from functools import partial

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._base import BaseContinualLearner, Call
from .._dask import RemoteRows, is_dask_array
from .._guards import check_memory, check_no_overflow, describe
from .._rows import distinct_rows, take_rows
from .._sklearn_compat import HasMethods, StrOptions, num_samples
from .._tables import as_table, is_numeric
from .._typing import Array, Table
from ._design import Design, apply_features, fit_features, looks_at_columns_only
from ._gcv import choose_alpha
from ._jacobian import LinearJacobian
from ._memory import LinearMemory
from ._model import LinearModel
from ._problem import Problem
from ._solvers import solve
from ._summary import Summary
from ._summing import MAX_DENSE_ORDER, summarise

_PENALTIES = {"auto", "none", "l2", "layerwise", "ewc", "sketch", "lowrank", "exact"}
_DEFAULT_SIZE = 400
_DEFAULT_BLOCK_VALUES = 2**24
_NOT_THIS_CLASS = -1.0


class BaseContinualRidge(BaseContinualLearner):
    """Least squares in ``features(X)``, solved at each call."""

    _parameter_constraints = {
        **BaseContinualLearner._parameter_constraints,
        "penalty": [StrOptions(_PENALTIES), None],
        "alpha": [*BaseContinualLearner._parameter_constraints["alpha"], StrOptions({"auto"})],
        "fit_intercept": ["boolean"],
        "features": [HasMethods(["fit", "transform", "get_params"]), None],
    }

    alpha_: float
    _squares: float
    _weight_squares: float
    _model: LinearModel
    _memory: LinearMemory | None

    @abstractmethod
    def _target_matrix(self, call: Call) -> Array:
        """Return what the outputs should be on the call's rows."""

    @abstractmethod
    def _original_targets(self, call: Call) -> Array:
        """Return y as a supervised ``features`` expects it."""

    def _learn(self, call: Call) -> None:
        if self._model is None:
            self._begin(call)
        self._check_memory(call)
        if self.alpha == "auto" and (self.penalty_ != "exact" or self.damping not in {0, "auto"}):
            raise ValueError(
                "alpha='auto' needs the old rows' exact statistics, but the penalty is "
                f"{self.penalty_!r} with damping={self.damping!r}. Use penalty='exact' without "
                "damping, or give alpha a number."
            )
        if self.penalty_ == "sketch" and is_numeric(call.X):
            values = call.X
            if not isinstance(values, RemoteRows):
                values = check_array(values, "csr", ensure_all_finite=False)
            call = call.select(distinct_rows(values, call.rows, call.targets, call.weight))
        label = f"task {call.task}" if self.verbose else None
        design = Design(call.X, call.rows, self.features_, self._model.coef.shape[1], label)
        start = self._model.grown(call.n_outputs, _NOT_THIS_CLASS)
        memory = None if self._memory is None else self._memory.scaled(call.decay)

        with np.errstate(over="ignore", invalid="ignore"):
            new = summarise(
                design,
                self._target_matrix(call),
                call.weight,
                start,
                must_be_exact=self.penalty_ == "exact",
                max_error=self._rounding_allowance(call, memory),
            )
            check_no_overflow(new.scatter.diagonal().sum() + new.residual_squares)
        damping = memory.damping(self.damping, call.label_shift) if memory else 0.0
        self._step(call, start, new, memory, damping)
        if memory is not None:
            self.estimated_forgetting_ = memory.predicted_rise(start, self._model, damping)
            self._memory = self._absorb(memory, new, design, call)
            self.memory_bytes_ = self._memory.nbytes

    def _rounding_allowance(self, call: Call, memory: LinearMemory | None) -> float:
        """The ridge hides errors far below α. All calls share that margin, by their weight."""
        new, old = call.weight.sum(), memory.weight if memory else 0.0
        return 0.0 if self.alpha == "auto" else self.alpha / 10 * new / (new + old)

    def _step(
        self,
        call: Call,
        start: LinearModel,
        new: Summary,
        memory: LinearMemory | None,
        damping: float,
    ) -> None:
        protected = memory.scaled(call.strength) if memory and call.strength else None
        problem = Problem.pose(start, new, protected, call.strength * damping, self.fit_intercept)
        # At θ*, the old rows pulled exactly as hard as the ridge of their own call. Only the
        # exact H can balance that against another α.
        old_alpha = self.alpha_ if self.penalty_ == "exact" else self.alpha
        old_pull = call.ridge_anchor * old_alpha * start.coef
        descent = problem.descent + old_pull
        carried = call.strength * call.decay
        squares = problem.squares + carried * self._squares
        self._weight_squares = np.sum(call.weight**2) + carried**2 * self._weight_squares
        alpha = self.alpha
        if alpha == "auto":
            alpha = choose_alpha(problem, squares, descent, self._weight_squares)
        step = solve(problem, alpha, old_pull - alpha * start.coef)
        self._model = problem.model_after(step)
        self.alpha_ = float(alpha)
        # The RSS of all rows so far. The normal equations spare a product with the Hessian.
        self._squares = squares - np.sum(step * (descent + alpha * self._model.coef))

    def _absorb(
        self, memory: LinearMemory, new: Summary, design: Design, call: Call
    ) -> LinearMemory:
        if self.penalty_ != "sketch":
            return memory.absorb(new)
        jacobian = LinearJacobian(design, call.weight, new.mean)
        draw = partial(jacobian.sketch, self._size(design.width), self.sketch, call.rng("sketch"))
        return memory.absorb_sketched(new, call.position, draw)

    def _begin(self, call: Call) -> None:
        """Fit the features on the first call's rows, and start from zero weights."""
        self.features_ = None
        if self.features is not None:
            rows = call.rows[:1] if looks_at_columns_only(self.features) else call.rows
            is_all = len(rows) == num_samples(call.X) and not isinstance(call.X, RemoteRows)
            X = call.X if is_all else take_rows(call.X, rows)
            y = self._original_targets(call)[: len(rows)]
            self.features_ = fit_features(self.features, X, y, call.rng("features"))
        width = apply_features(self.features_, take_rows(call.X, slice(1))).shape[1]

        self.penalty_: str = self._penalty
        if self.penalty_ == "auto":
            fits = width <= MAX_DENSE_ORDER and 8 * width * (width + 1) <= self.max_memory_bytes
            self.penalty_ = "exact" if fits and self.sketch_size is None else "lowrank"
        self._model = LinearModel(np.zeros((call.n_outputs, width)), np.zeros(call.n_outputs))
        if self.penalty_ != "none":
            self._memory = LinearMemory.empty(self.penalty_, width, self._size(width))
        self.alpha_ = self._squares = self._weight_squares = 0.0

    def _size(self, width: int) -> int:
        return self.sketch_size or int(np.clip(_DEFAULT_BLOCK_VALUES // width, 1, _DEFAULT_SIZE))

    def _check_memory(self, call: Call) -> None:
        width = self._model.coef.shape[1]
        n_blocks = len(self.tasks_) if self.penalty_ == "sketch" else 1
        n_rows = {
            "exact": min(self.memory_bytes_ // (8 * width) + len(call.rows), width),
            "ewc": 0,
            "lowrank": min(self._size(width), width) + 1,
            "sketch": self._size(width) * n_blocks,
        }.get(self.penalty_)
        if n_rows is not None:
            rank = int(min(self.max_memory_bytes / (8 * width) - 2, _DEFAULT_SIZE))
            check_memory(
                8 * width * (n_rows + 1),
                self.max_memory_bytes,
                what=f"penalty={self.penalty_!r} on {width:,} features",
                remedy=f"penalty='lowrank', sketch_size={rank}" if rank > 0 else "penalty='l2'",
            )

    def _outputs(self, model: LinearModel, X: Table) -> Array:
        return np.vstack([model(rows) for _, rows in self._design(X).blocks(keep_sparse=True)])

    def _jacobian_on(self, X: Table) -> LinearJacobian:
        return LinearJacobian.centred(self._design(X), np.ones(num_samples(X)))

    def _design(self, X: Table) -> Design:
        return Design(X, np.arange(num_samples(X)), self.features_, self._model.coef.shape[1])

    def _read_rows(self, X: Table, *, reset: bool) -> Table:
        """Leave frames and text as they are for ``features``, whose output is checked instead."""
        is_raw = (self.features if reset else self.features_) is None
        if is_dask_array(X):
            rows = RemoteRows(X, must_be_finite=is_raw)
            validate_data(self, X, skip_check_array=True, reset=reset)
            return rows
        if is_raw:
            return super()._read_rows(X, reset=reset)
        X = as_table(X)
        is_flat_numbers = isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "biuf"
        if is_flat_numbers or not X.shape[0]:
            check_array(X)  # raises scikit-learn's own error for each
        if len(X.shape) > 1:
            validate_data(self, X, skip_check_array=True, reset=reset)
        return X

    def _structure(self) -> dict[str, str]:
        return {
            **super()._structure(),
            "fit_intercept": describe(self.fit_intercept),
            "features": describe(self.features),
        }
