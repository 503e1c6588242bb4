"""What the classifying nets share: probabilities."""

from collections.abc import Iterator

from ..._base import BaseContinualClassifier
from ..._utils.sklearn_compat import StrOptions
from ..._utils.typing import Array, Table
from .._heads import ClassHead
from .._losses import LOSSES
from ._common import NET_CONSTRAINTS, NetMixin


class BaseNetClassifier(NetMixin, BaseContinualClassifier):
    _parameter_constraints = {
        **BaseContinualClassifier._parameter_constraints,
        **NET_CONSTRAINTS,
        "loss": [StrOptions(LOSSES.keys())],
    }
    _head = ClassHead

    def predict_proba(self, X: Table) -> Array:
        """Estimate the probability of each class.

        Under ``loss="log_loss"`` this is the softmax of the outputs. Under other losses
        the outputs are first divided by the temperature that best fitted the labels of
        all calls so far. Each label of a multilabel target gets a sigmoid of its own.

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
        return (now._probabilities(model, X) for model in now._state.stages)
