"""What only a regressor, or only a classifier, of the closed form can say of how sure it is."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._base import (
    BaseContinualClassifier,
    BaseContinualRegressor,
    check_coverage,
    of_targets,
    plain_label,
)
from .._utils.typing import Array, Table
from ..features import rows_ahead
from ._estimator import RidgeBase
from .holdout import N_FEATURES
from .memory import PENALTIES
from .sums import coded
from .uncertainty import noise_variance

_AFTER_NEXT_CALL = (
    "That needs leave-one-out errors, and it has none: it was stored by a release that kept none, "
    "or has too few rows. It will have them after its next partial_fit."
)


class RidgeRegressorBase(RidgeBase, BaseContinualRegressor):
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
        state, design = now._state, now._design(X)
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


def _is_calibrated(estimator: "RidgeClassifierBase") -> bool:
    return estimator._why_not("predict_proba") is None


class RidgeClassifierBase(RidgeBase, BaseContinualClassifier):
    @available_if(_is_calibrated)
    def predict_proba(self, X: Table) -> Array:
        """Estimate the probability of each class. This needs the exact penalty.

        It is a softmax of the scores, with the temperature and offsets that best fitted each row's
        label when that row was left out. Each label of a multilabel target has its own sigmoid.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Columns follow ``classes_``.
        """
        now, X = self._read_query(X, only_predicts=True)
        return now._probabilities(now._state.model, X)

    @available_if(_is_calibrated)
    def staged_predict_proba(self, X: Table) -> Iterator[Array]:
        """Yield what ``predict_proba`` gave after each task. See ``keep_snapshots``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        stages : iterator of ndarray
            One array per entry of ``tasks_``. Columns follow the final ``classes_``, and
            a class that had not yet arrived has probability 0.
        """
        now, X = self._read_query(X, only_predicts=True)
        if not all(model.temperature for model in now._state.stages):
            raise ValueError("The first snapshots are from a release that gave no probabilities.")
        return (now._probabilities(model, X) for model in now._state.stages)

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
        state = self._state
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
