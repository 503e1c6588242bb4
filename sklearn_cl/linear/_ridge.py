"""The closed-form estimators."""

from typing import Any

import numpy as np

from .._base import BaseContinualClassifier, BaseContinualRegressor, fitted
from .._memory import DEFAULT_MAX_MEMORY_BYTES, MEMORY_CONSTRAINTS
from .._storage import stored_estimator
from .._utils.sklearn_compat import HasMethods, StrOptions
from .._utils.typing import Array, Seed
from ._docs import ridge_docs
from ._responses import RidgeClassifierBase, RidgeRegressorBase
from ._state import RidgeState
from .memory import PENALTIES

_CONSTRAINTS = MEMORY_CONSTRAINTS | {
    "penalty": [StrOptions(PENALTIES.keys()), None],
    "alpha": [*MEMORY_CONSTRAINTS["alpha"], StrOptions({"auto"})],
    "fit_intercept": ["boolean"],
    "features": [HasMethods(["fit", "transform", "get_params"]), StrOptions({"auto"}), None],
}


def _squeezed(by_output: Array) -> Any:
    return by_output[0] if len(by_output) == 1 else by_output


def _by_class(state: RidgeState, by_output: Array) -> Array:
    """Sort as ``classes_``. Two classes have one entry, for the second against the first."""
    assert state.labels is not None
    values = by_output[state.labels.sorted_outputs]
    return (
        np.diff(values, axis=0) / 2 if len(values) == 2 and state.has_one_class_per_row else values
    )


def _class_coef(state: RidgeState) -> Array:
    rows = _by_class(state, state.shown_model.coef)
    return rows[0] if len(rows) < len(state.model.coef) else rows


@stored_estimator
@ridge_docs
class ContinualRidge(RidgeRegressorBase):
    """Ridge regression that learns task after task, in closed form.

    Each call minimises, over its own rows only::

        ½·Σ w·(f(x) − y)²  +  (α/2)·‖θ − c·θ*‖²  +  (λ/2)·(θ − θ*)ᵀ·H·(θ − θ*)

    θ* are the weights before the call, H sums the old rows' w·x·xᵀ, and c = min(1, λ·decay).
    With the exact H and λ = 1 the result is :class:`sklearn.linear_model.Ridge` on all rows
    so far. Memory does not depend on the number of targets.

    Parameters
    ----------
    %(parameters)s

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The weights on the features.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept.
    n_outputs_ : int
        The number of targets.
    noise_variance_ : float or ndarray of shape (n_targets,)
        The variance of the noise that ``return_std`` assumes.
    %(attributes)s

    Examples
    --------
    >>> from sklearn_cl import ContinualRidge
    >>> model = ContinualRidge(alpha=0.0)
    >>> model = model.partial_fit([[1, 0], [2, 0]], [1, 2], task_id="january")
    >>> model = model.partial_fit([[0, 1], [0, 2]], [3, 6], task_id="february")
    >>> model.coef_.round(6)
    array([1., 3.])
    """

    _parameter_constraints = BaseContinualRegressor._parameter_constraints | _CONSTRAINTS

    coef_ = fitted(lambda state: _squeezed(state.shown_model.coef))
    intercept_ = fitted(lambda state: _squeezed(state.snapshot().intercept))

    def __init__(
        self,
        *,
        penalty: str | None = "auto",
        lam: float = 1.0,
        sketch_size: int | None = None,
        sketch: str = "gaussian",
        damping: float | str = "auto",
        alpha: float | str = 1.0,
        decay: float = 1.0,
        fit_intercept: bool = True,
        features: Any = None,
        keep_snapshots: bool | str = "auto",
        max_memory_bytes: float = DEFAULT_MAX_MEMORY_BYTES,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.penalty = penalty
        self.lam = lam
        self.sketch_size = sketch_size
        self.sketch = sketch
        self.damping = damping
        self.alpha = alpha
        self.decay = decay
        self.fit_intercept = fit_intercept
        self.features = features
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose


@stored_estimator
@ridge_docs
class ContinualRidgeClassifier(RidgeClassifierBase):
    """A ridge classifier that learns task after task, new classes included, in closed form.

    It is :class:`ContinualRidge` on targets of +1 for a row's class and −1 for the others.
    A class that arrives late is held to −1 on the old rows, so with the exact H and λ = 1
    the result is :class:`sklearn.linear_model.RidgeClassifier` on all rows so far. Memory
    does not depend on the number of classes.

    Parameters
    ----------
    %(parameters)s
    %(class_weight)s

    Attributes
    ----------
    %(classes)s
    coef_ : ndarray of shape (n_classes, n_features), or (n_features,) for two classes
        The weights on the features.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The intercepts.
    %(attributes)s

    Examples
    --------
    >>> from sklearn_cl import ContinualRidgeClassifier
    >>> model = ContinualRidgeClassifier()
    >>> model = model.partial_fit([[4, 0], [0, 4]], [5, 9], task_id=0)
    >>> model = model.partial_fit([[4, 4]], [7], task_id=1)
    >>> model.classes_
    array([5, 7, 9])
    >>> model.predict([[4, 0], [4, 4], [0, 4]])
    array([5, 7, 9])
    """

    _parameter_constraints = BaseContinualClassifier._parameter_constraints | _CONSTRAINTS

    coef_ = fitted(_class_coef)
    intercept_ = fitted(lambda state: _by_class(state, state.shown_model.intercept))

    def __init__(
        self,
        *,
        penalty: str | None = "auto",
        lam: float = 1.0,
        sketch_size: int | None = None,
        sketch: str = "gaussian",
        damping: float | str = "auto",
        alpha: float | str = 1.0,
        decay: float = 1.0,
        fit_intercept: bool = True,
        features: Any = None,
        keep_snapshots: bool | str = "auto",
        max_memory_bytes: float = DEFAULT_MAX_MEMORY_BYTES,
        random_state: Seed = None,
        verbose: int = 0,
        class_weight: dict[Any, float] | str | None = None,
    ) -> None:
        self.penalty = penalty
        self.lam = lam
        self.sketch_size = sketch_size
        self.sketch = sketch
        self.damping = damping
        self.alpha = alpha
        self.decay = decay
        self.fit_intercept = fit_intercept
        self.features = features
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose
        self.class_weight = class_weight
