"""What the closed form's regressors and classifiers share as estimators."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_consistent_length

from .._core.checks import check_targets_present, read_weights
from .._core.docstrings import shared_docs
from .._core.drift import DriftReport
from .._core.hashing import digest_of
from .._core.learner import BaseContinualLearner
from .._core.rows import together
from .._core.state import fitted
from .._core.task_estimator import check_mergeable
from .._core.task_ids import split_by_task
from .._sklearn_compat import num_samples
from .._typing import Array, Table
from ._backend import RidgeBackend
from ._design import Design
from ._editing import Rows, check_exact, merged_states, unlearned
from ._learning import calibrated
from ._settings import RidgeSettings
from ._uncertainty import Posterior, drift_report, noise_variance

# These have no bearing on what a model has learned, or show in its features.
_FREE_IN_A_MERGE = {"features", "keep_snapshots", "max_memory_bytes", "random_state", "verbose"}


_Learner: Any = BaseContinualLearner if TYPE_CHECKING else object


class RidgeMixin(_Learner):
    penalty_ = fitted(lambda state: state.penalty)
    alpha_ = fitted(lambda state: state.alpha)
    features_ = fitted(lambda state: state.shown_features, may_be_none=True)

    def novelty_score(self, X: Table) -> Array:
        """Score how unlike the rows learned each row is.

        For a regressor this is the row's leverage: the variance of its prediction, over that of
        the noise. A classifier's is high also where no class claims the row. Choose a threshold
        on rows of your own, and again after the model has learned much more.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Higher for stranger rows.
        """
        now, X = self._read_query(X)
        blocks = now._posterior("novelty_score").blocks(now._design(X))
        return np.concatenate([now._novelty(*block[:2]) for block in blocks])

    def drift_report(self, X: Table, y: Any = None) -> DriftReport:
        """Compare a batch that has not been learned with all rows that have.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The batch, of at least 10 rows.
        y : array-like, default=None
            Its targets, if they are known yet.

        Returns
        -------
        report : DriftReport
            Whether the inputs have moved or the error has risen, and in which columns.
        """
        X, y = together(X, y)
        now, X = self._read_query(X)
        state, posterior, targets = now._state, now._posterior("drift_report"), None
        if y is not None:
            targets, _ = now._old_targets(X, y)
        noise = float(noise_variance(state, now.fit_intercept).sum())
        return drift_report(state, posterior, now._design(X), targets, noise)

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

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        X, y, task_id, sample_weight = together(X, y, task_id, sample_weight)
        with self._writers_turn():
            now, X = self._read_query(X)
            now._check_parameters(now._state)
            targets, class_weight = now._old_targets(X, y, must_be_known=True)
            weight, tasks = (
                read_weights(sample_weight, len(targets)),
                _tasks(task_id, len(targets)),
            )
            y = now._as_learned(y, targets)
            digests = [digest_of(X, rows, y, weight) for _, rows in tasks or ()]
            rows = Rows(now._design(X), targets, weight * class_weight, tasks, digests)
            settings = now._backend().settings
            self._state = calibrated(unlearned(now._state, rows, settings), settings)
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
        targets, weight = self._coded(y, must_be_known)
        check_consistent_length(np.empty(num_samples(X)), targets)
        return targets, weight

    def _as_learned(self, y: Any, targets: Array) -> Array:
        """Return y in the form in which a call took its digest."""
        if (labels := self._state.labels) is None or labels.is_multilabel:
            return targets if labels is None else targets > 0
        return labels.respelled(self._read_targets(self._state, y))

    def _coded(self, y: Any, must_be_known: bool) -> tuple[Array, Any]:
        return self._read_targets(self._state, y), 1.0

    def _why_not(self, method: str) -> str | None:
        return None


def _tasks(task_id: Any, n_rows: int) -> list[tuple[Hashable, Array]] | None:
    return None if task_id is None else split_by_task(task_id, n_rows, sort_strings=True)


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
    backend = first._backend()
    state = merged_states([learner._state for learner in learners], backend.settings)
    return clone(first)._with_state(calibrated(state, backend.settings))


# Descriptions of the parameters that the closed-form estimators share.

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


ridge_docs = shared_docs(parameters=_PARAMETERS, attributes=_ATTRIBUTES)
