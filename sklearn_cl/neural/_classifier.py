"""What the classifying nets share: coded targets, and probabilities."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.special import softmax

from .._base import BaseContinualClassifier, Call
from .._sklearn_compat import StrOptions
from .._typing import Array, Table
from ._auto import CLASSIFIER_PACE
from ._calibration import SHARPNESS_GRID, log_losses
from ._learner import BaseContinualNet
from ._losses import LOSSES
from ._network import Network

_CALIBRATION_ROWS = 2048


class BaseNetClassifier(BaseContinualClassifier, BaseContinualNet):
    _parameter_constraints = {
        **BaseContinualNet._parameter_constraints,
        "loss": [StrOptions(set(LOSSES))],
        "class_weight": [dict, None],
    }
    _pace = CLASSIFIER_PACE

    def predict_proba(self, X: Table) -> Array:
        """Estimate the probability of each class.

        Under ``loss="log_loss"`` this is the softmax of the outputs. Under other losses
        the outputs are first multiplied by the one number that best fitted the labels of
        all calls so far.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Columns follow ``classes_``.
        """
        X = self._read_query(X)
        return self._probabilities(self._model, X)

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
        X = self._read_query(X)
        return (self._probabilities(model, X) for model in self._stages())

    def _probabilities(self, model: Network, X: Table) -> Array:
        probabilities = softmax(model.sharpness * self._outputs(model, X), axis=1)
        return self._by_class(probabilities, filler=0.0)

    def _begin(self, call: Call) -> None:
        super()._begin(call)
        self._calibration_losses = np.zeros_like(SHARPNESS_GRID)

    def _conclude(self, call: Call, device: torch.device) -> None:
        self._model = replace(self._model, is_binary=call.n_outputs > self._model.n_outputs)
        if self.loss != "log_loss" and call.n_outputs > 1:
            sample = slice(_CALIBRATION_ROWS)
            outputs = self._model.outputs(call.X, call.rows[sample], device)
            losses = log_losses(outputs, call.targets[sample], call.weight[sample])
            old = call.decay * self._calibration_losses
            self._calibration_losses = old + call.weight.sum() * losses
            sharpness = float(SHARPNESS_GRID[self._calibration_losses.argmin()])
            self._model = replace(self._model, sharpness=sharpness)

    def _n_net_outputs(self, call: Call) -> int:
        return 1 if self._has_one_output(call) else call.n_outputs

    def _has_one_output(self, call: Call) -> bool:
        return self._is_ntk and call.n_outputs <= 2

    def _target_matrix(self, call: Call) -> Array:
        outputs = [1] if self._has_one_output(call) else np.arange(call.n_outputs)
        off = 0.0 if self._is_one_hot else -1.0
        return np.where(call.targets[:, None] == outputs, 1.0, off)

    @property
    def _is_one_hot(self) -> bool:
        return not self._is_ntk and self.loss in {"squared_error", "log_loss"}

    @property
    def _new_output_bias(self) -> float:
        return 0.0 if self._is_one_hot else -1.0

    def _margin(self, difference: Array) -> Array:
        return difference if self._is_one_hot or self._is_ntk else difference / 2

    def _replay_groups(self, call: Call) -> Array:
        return call.targets
