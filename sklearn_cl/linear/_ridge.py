"""The closed-form estimators.

They inherit ``fit`` and ``partial_fit`` from ``_core/learner.py`` and ``_core/classifier.py``,
which hand each task to ``RidgeBackend.learn``, in ``_backend.py``.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_consistent_length

from .._core.checks import check_targets_present, read_weights
from .._core.classifier import BaseContinualClassifier
from .._core.docstrings import documented, shared_docs
from .._core.drift import DriftReport
from .._core.hashing import digest_of
from .._core.labels import is_multilabel, plain_label, read_indicators, read_labels
from .._core.learner import BaseContinualLearner, BaseContinualRegressor, check_coverage, of_targets
from .._core.memory import DEFAULT_MAX_MEMORY_BYTES, MEMORY_CONSTRAINTS
from .._core.rows import together
from .._core.state import fitted
from .._core.task_estimator import check_mergeable
from .._core.task_ids import split_by_task
from .._sklearn_compat import HasMethods, StrOptions, num_samples
from .._storage import stored_estimator
from .._typing import Array, Seed, Table
from ..features import rows_ahead
from ._backend import RidgeBackend
from ._design import Design
from ._editing import GivenTask, check_exact, merge_states, unlearn_rows
from ._memory import PENALTIES, RidgeSettings
from ._model import code_classes
from ._state import N_NOISE_FEATURES, shown_coef, shown_features, shown_intercept
from ._uncertainty import Posterior, calibrate, noise_variance, report_drift

_CONSTRAINTS = MEMORY_CONSTRAINTS | {
    "penalty": [StrOptions(PENALTIES.keys()), None],
    "alpha": [*MEMORY_CONSTRAINTS["alpha"], StrOptions({"auto"})],
    "fit_intercept": ["boolean"],
    "features": [HasMethods(["fit", "transform", "get_params"]), StrOptions({"auto"}), None],
}
# These have no bearing on what a model has learned, or show in its features.
_FREE_IN_A_MERGE = {"features", "keep_snapshots", "max_memory_bytes", "random_state", "verbose"}
_AFTER_NEXT_CALL = (
    "That needs leave-one-out errors, and it has none: it was stored by a release that kept none, "
    "or has too few rows. It will have them after its next partial_fit."
)
_PARAMETERS = """
    penalty : {"auto", "exact", "lowrank", "sketch", "ewc", "layerwise", "l2", "none"} or None, \
default="auto"
        How H is stored. For D features, "exact" keeps at most D² floats, "lowrank"
        (s + 1)·D, "sketch" s·D per task, "ewc" D and the others next to none. "auto" is
        "exact", or "lowrank" if ``sketch_size`` is set or D exceeds 16,384. If that would
        exceed ``max_memory_bytes``, it takes the best form that does not.
    %(lam)s
    sketch_size : int, default=None
        s, for "sketch" and "lowrank". None takes 400, or fewer if s·D floats would
        exceed 128 MiB.
    sketch : {"gaussian", "count"}, default="gaussian"
        The kind of random matrix, for "sketch".
    damping : float or "auto", default="auto"
        Each old row adds ``damping``·I to H, which protects the directions that a sketch
        misses. "auto" spreads evenly what "sketch" left out, and a part of what "lowrank"
        left out when new classes arrive. It is 0 for the other penalties.
    alpha : float or "auto", default=1.0
        α, the ridge, as in :class:`sklearn.linear_model.Ridge`. Under the exact penalty,
        "auto" chooses it from the sums of all rows so far, by a guarded form of
        cross-validation. Small calls keep the last choice until a fifth of the rows are new.
        With :class:`TableFeatures` or :class:`TextFeatures` it goes by the evidence instead,
        and for a table learns which columns and kinds of feature matter. A classifier's outputs
        are then read as a linear discriminant, except for a table of more than 20 classes.
    %(decay)s
    fit_intercept : bool, default=True
        Whether to fit an intercept, on which there is no ridge.
    features : "auto" or transformer, default=None
        Maps X to the features. "auto" is :class:`TextFeatures` for a sequence of strings, and
        otherwise :class:`TableFeatures`, which goes on taking new categories and columns. A copy
        of any other transformer is fitted on the first call and frozen. It gets frames and text
        as they are, in blocks of rows. Where its ``random_state`` is None it is seeded from the
        estimator's. None takes X as it is.
    %(bookkeeping)s
    """
_ATTRIBUTES = """
    penalty_ : str
        The penalty in use, with "auto" resolved.
    alpha_ : float
        The α of the last call.
    features_ : transformer or None
        The fitted copy of ``features``. Table features are scaled by how much they matter, so
        that ``coef_`` and ``alpha_`` apply to them.
    %(fitted)s
    """
_with_docs = shared_docs(parameters=_PARAMETERS, attributes=_ATTRIBUTES)


# Only the type checker is told the base, which the estimators get through their other parent.
_Learner: Any = BaseContinualLearner if TYPE_CHECKING else object


class RidgeMixin(_Learner):
    """What the regressor and the classifier share."""

    coef_ = fitted(shown_coef)
    intercept_ = fitted(shown_intercept)
    penalty_ = fitted(lambda state: state.penalty)
    alpha_ = fitted(lambda state: state.alpha)
    features_ = fitted(shown_features, may_be_none=True)

    @documented("novelty")
    def novelty_score(self, X: Table) -> Array:
        """Score how unlike the rows learned each row is.

        For a regressor this is the row's leverage: the variance of its prediction, over that of
        the noise. A classifier's is high also where no class claims the row. Choose a threshold
        on rows of your own, and again after the model has learned much more.
        """
        now, X = self._read_query(X)
        blocks = now._posterior("novelty_score").blocks(now._design(X))
        return np.concatenate([now._novelty(*block[:2]) for block in blocks])

    @documented("report")
    def drift_report(self, X: Table, y: Any = None) -> DriftReport:
        """Compare a batch that has not been learned with all rows that have.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The batch, of at least 10 rows.
        y : array-like, default=None
            Its targets, if they are known yet.
        """
        X, y = together(X, y)
        now, X = self._read_query(X)
        state, posterior, targets = now._state, now._posterior("drift_report"), None
        if y is not None:
            targets, _ = now._old_targets(X, y)
        noise = noise_variance(state, now.fit_intercept)
        return report_drift(state, posterior, now._design(X), targets, noise)

    @documented("self")
    def unlearn(self, X: Table, y: Any, task_id: Any = None, *, sample_weight: Any = None) -> Self:
        """Take rows out of the sums, so that the weights are as if they had never been learned.

        Rows that cannot have been learned are refused, where the sums can tell. All snapshots
        are dropped. The guide lists the traces that remain, such as the units of the columns. Files
        and copies that were made earlier still hold the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, as they were learned.
        y : array-like
            Their targets. After ``relabel``, use the new labels, and a retired class's old one.
        task_id : scalar or array-like of shape (n_samples,), default=None
            The task with which they were learned. It is needed under ``decay``.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights with which they were learned.
        """
        X, y, task_id, sample_weight = together(X, y, task_id, sample_weight)
        with self._writers_turn():
            now, X = self._read_query(X)
            now._check_parameters(now._state)
            targets, class_weight = now._old_targets(X, y, must_be_known=True)
            weight, tasks = read_weights(sample_weight, len(targets)), []
            if task_id is not None:
                # A call took its digest of y in this form.
                if (labels := now._state.labels) is None or labels.is_multilabel:
                    y = targets if labels is None else targets > 0
                else:
                    y = labels.respelled(read_labels(y))
                for task, rows in split_by_task(task_id, len(targets), sort_strings=True):
                    tasks.append(GivenTask(task, rows, digest_of(X, rows, y, weight)))
            weight, settings = weight * class_weight, RidgeSettings.of(now)
            state = unlearn_rows(now._state, now._design(X), targets, weight, tasks, settings)
            self._state = calibrate(state, settings)
        return self

    def _backend(self) -> RidgeBackend:
        return RidgeBackend(RidgeSettings.of(self))

    def _design(self, X: Table) -> Design:
        return self._backend().design(self._state, X)

    def _posterior(self, method: str) -> Posterior:
        check_exact(self._state, method)
        return Posterior.kept(self._state, self.fit_intercept)

    def _novelty(self, outputs: Array, leverage: Array) -> Array:
        return leverage

    def _old_targets(self, X: Table, y: Any, must_be_known: bool = False) -> tuple[Array, Any]:
        """Return y with a column for each output, and the rows' class weights."""
        check_targets_present(y)
        self._with_target_names(self._state, y)
        targets, weight = self._code_targets(y, must_be_known)
        check_consistent_length(np.empty(num_samples(X)), targets)
        return targets, weight

    def _code_targets(self, y: Any, must_be_known: bool) -> tuple[Any, Any]:
        return self._encode_known(self._state, y), 1.0

    def _why_not(self, method: str) -> str | None:
        return None


@stored_estimator
@_with_docs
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
        outputs, leverage, _ = posterior.predict(now._design(X))
        variances = np.outer(1 + leverage, noise_variance(now._state, now.fit_intercept))
        return of_targets(outputs), of_targets(np.sqrt(variances))

    @documented("intervals")
    def predict_interval(self, X: Table, coverage: float = 0.9) -> Array:
        """Return intervals that hold about this share of new targets.

        Their width comes from leave-one-out residuals, which follow ``decay``, so it assumes no
        Gaussian noise. It follows the noise of each row, and grows away from the rows learned. For
        a table's rows of a later day than all those, it grows as earlier forecasts needed.
        """
        check_coverage(coverage)
        now, X = self._read_query(X)
        posterior = now._posterior("predict_interval")
        if now._state.held_out is None:
            raise ValueError(f"This model can give no interval. {_AFTER_NEXT_CALL}")
        state: Any = now._state
        design, usual = now._design(X), state.held_out.quantile(coverage)
        blocks = []
        for outputs, leverage, features in posterior.blocks(design, N_NOISE_FEATURES):
            scales = state.noise.scales(features) if state.noise else np.ones_like(outputs)
            blocks.append((outputs, leverage, scales))
        outputs, leverage, reach = map(np.concatenate, zip(*blocks, strict=True))
        reach *= state.noise.residuals.quantile(coverage) if state.noise else usual
        if state.forecast_errors is not None:
            excess = state.forecast_errors.quantile(coverage) / usual
            reach[rows_ahead(state.features, X, design.rows)] *= np.maximum(excess, 1)
        reach *= np.sqrt(1 + leverage)[:, None]
        return of_targets(np.stack([outputs - reach, outputs + reach], axis=-1))


@stored_estimator
@_with_docs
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
            nearest = code_classes(outputs.argmax(axis=1), outputs.shape[1])
        else:
            nearest = code_classes(outputs > 0, outputs.shape[1])
        noise = noise_variance(self._state, self.fit_intercept).sum()
        return np.sum((outputs - nearest) ** 2, axis=1) + noise * leverage

    def _code_targets(self, y: Any, must_be_known: bool) -> tuple[Array, Any]:
        state: Any = self._state
        # Get a column of booleans for each output, and then for each label that is unknown.
        labels = replace(state.labels, is_declared=False)
        if is_multilabel(labels, y):
            labels, is_own = read_indicators(labels, y)
        else:
            labels = labels.admit(y := labels.respelled(read_labels(y)))
            is_own = labels.encode(y)[:, None] == np.arange(len(labels.by_output))
        names, known = labels.by_output.tolist(), state.labels.by_output.tolist()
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
        return code_classes(is_own[:, : len(known)], len(known)), weight


def merged_learners(learners: Sequence[Any]) -> Any:
    """Return a new learner that has the rows of all."""
    for learner in learners:
        if not isinstance(learner, RidgeMixin):
            raise TypeError(
                f"merge needs stand-ins or exact sums, and a {type(learner).__name__} has neither. "
                "Use ContinualClassifier, ContinualRegressor or a ridge."
            )
    first, *_ = learners = [learner._as_of_now() for learner in learners]
    check_mergeable(learners, _FREE_IN_A_MERGE)
    settings = RidgeSettings.of(first)
    state = merge_states([learner._state for learner in learners], settings)
    return clone(first)._with_state(calibrate(state, settings))
