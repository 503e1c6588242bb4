"""The closed-form estimators."""

from typing import Any

import numpy as np

from .._core.classifier import BaseContinualClassifier
from .._core.labels import plain_label
from .._core.learner import BaseContinualRegressor, check_coverage, of_targets
from .._core.memory import DEFAULT_MAX_MEMORY_BYTES, MEMORY_CONSTRAINTS
from .._core.state import fitted
from .._sklearn_compat import HasMethods, StrOptions
from .._storage import stored_estimator
from .._typing import Array, Seed, Table
from ..features import rows_ahead
from ._estimator import RidgeMixin, ridge_docs
from ._holdout import N_FEATURES
from ._memory import PENALTIES
from ._model import coded
from ._state import RidgeState
from ._uncertainty import noise_variance

_CONSTRAINTS = MEMORY_CONSTRAINTS | {
    "penalty": [StrOptions(PENALTIES.keys()), None],
    "alpha": [*MEMORY_CONSTRAINTS["alpha"], StrOptions({"auto"})],
    "fit_intercept": ["boolean"],
    "features": [HasMethods(["fit", "transform", "get_params"]), StrOptions({"auto"}), None],
}


_AFTER_NEXT_CALL = (
    "That needs leave-one-out errors, and it has none: it was stored by a release that kept none, "
    "or has too few rows. It will have them after its next partial_fit."
)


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
class ContinualRidge(RidgeMixin, BaseContinualRegressor):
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

    @property
    def noise_variance_(self) -> Any:
        now = self._as_of_now()
        if not (PENALTIES[now._state.penalty].is_exact and now._state.knows_each_noise):
            raise AttributeError("noise_variance_ needs the exact sums, as return_std does.")
        return of_targets(noise_variance(now._state, now.fit_intercept)[None])[0]

    def predict(self, X: Table, return_std: bool = False) -> Any:
        """Predict the targets, whichever task the rows come from.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        return_std : bool, default=False
            Whether to return the standard deviation of a new y too, as
            :class:`sklearn.linear_model.BayesianRidge` does. It grows away from the rows learned.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions.
        std : ndarray of the same shape
            Only under ``return_std``.
        """
        if not return_std:
            return super().predict(X)
        now, X = self._read_query(X)
        posterior = now._posterior("return_std")
        if not now._state.knows_each_noise:
            raise ValueError(
                "This model was stored by a release that kept one noise level for all its targets, "
                "so it has no return_std. Use predict_interval, after its next partial_fit."
            )
        outputs, leverage = posterior(now._design(X))
        variances = np.outer(1 + leverage, noise_variance(now._state, now.fit_intercept))
        return of_targets(outputs), of_targets(np.sqrt(variances))

    def predict_interval(self, X: Table, coverage: float = 0.9) -> Array:
        """Return intervals that hold about this share of new targets.

        Their width comes from leave-one-out residuals, which follow ``decay``, so it assumes no
        Gaussian noise. It follows the noise of each row, and grows away from the rows learned. For
        a table's rows of a later day than all those, it grows as earlier forecasts needed.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        coverage : float, default=0.9
            The share, between 0 and 1.

        Returns
        -------
        intervals : ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and the upper end.
        """
        check_coverage(coverage)
        now, X = self._read_query(X)
        posterior = now._posterior("predict_interval")
        if now._state.held_out is None:
            raise ValueError(f"This model can give no interval. {_AFTER_NEXT_CALL}")
        state: Any = now._state
        design = now._design(X)
        noise, usual = state.noise, state.held_out.quantile(coverage)
        blocks = [
            (outputs, leverage, noise.scales(features) if noise else np.ones_like(outputs))
            for outputs, leverage, features in posterior.blocks(design, N_FEATURES)
        ]
        outputs, leverage, reach = map(np.concatenate, zip(*blocks, strict=True))
        reach *= noise.residuals.quantile(coverage) if noise else usual
        if state.forecast_errors is not None:
            excess = state.forecast_errors.quantile(coverage) / usual
            reach[rows_ahead(state.features, X, design.rows)] *= np.maximum(excess, 1)
        reach *= np.sqrt(1 + leverage)[:, None]
        return of_targets(np.stack([outputs - reach, outputs + reach], axis=-1))


@stored_estimator
@ridge_docs
class ContinualRidgeClassifier(RidgeMixin, BaseContinualClassifier):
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

    def _why_not(self, method: str) -> str | None:
        if method not in {"predict_proba", "staged_predict_proba"}:
            return None
        state = self._state
        penalty = PENALTIES.get(state.penalty if state else str(self.penalty or "none"))
        if penalty and not penalty.may_be_exact(self._backend().settings):
            return (
                "Probabilities need the exact sums of the old rows, and this penalty keeps only an "
                "approximation. Learn with penalty='exact', or use decision_function."
            )
        return _AFTER_NEXT_CALL if state and not state.model.temperature else None

    def _novelty(self, outputs: Array, leverage: Array) -> Array:
        """The expected squared distance from the outputs to the nearest that a row can have."""
        if self._state.has_one_class_per_row:
            nearest = coded(outputs.argmax(axis=1), outputs.shape[1])
        else:
            nearest = coded(outputs > 0, outputs.shape[1])
        noise = noise_variance(self._state, self.fit_intercept).sum()
        return np.sum((outputs - nearest) ** 2, axis=1) + noise * leverage

    def _coded(self, y: Any, must_be_known: bool) -> tuple[Array, Any]:
        state: Any = self._state
        is_own, names = self._as_indicators(y)
        known = state.labels.by_output.tolist()
        met = [names[column] for column in np.flatnonzero(is_own.any(axis=0))]
        if must_be_known and (unknown := set(met) - {*known, *state.retired}):
            raise ValueError(
                f"These rows cannot have been learned: there is no class {sorted(unknown)}. After "
                "relabel, use the new labels."
            )
        if must_be_known and (twice := set(met) & set(known) & set(state.retired)):
            raise ValueError(
                f"The labels {sorted(twice)} belong to both a retired class and a new one. To "
                "unlearn rows of the new one, rename it first with relabel. The label then means "
                "the retired one."
            )
        weights = self.class_weight if isinstance(self.class_weight, dict) else {}
        weights = {plain_label(label): weight for label, weight in weights.items()}
        weight = is_own @ [weights.get(name, 1.0) for name in names] if weights else 1.0
        return coded(is_own[:, : len(known)], len(known)), weight
