"""What all the nets share as estimators."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import torch

from ..._base import fitted
from ..._memory import MEMORY_CONSTRAINTS
from ..._utils.sklearn_compat import Interval, StrOptions
from .._backend import NetBackend
from .._heads import Head
from .._losses import LOSSES
from .._settings import NetSettings
from .._tuned import MIN_ROWS_OF_CLASS
from ..memory import PENALTIES
from ..networks import Architecture
from ..training import OPTIMIZERS, without_tensors

NET_CONSTRAINTS = MEMORY_CONSTRAINTS | {
    "penalty": [StrOptions(PENALTIES.keys()), None],
    "alpha": [*MEMORY_CONSTRAINTS["alpha"], StrOptions({"auto"})],
    "optimizer": [StrOptions(OPTIMIZERS.keys()), callable],
    "learning_rate": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
    "learning_rate_schedule": [StrOptions({"linear", "constant"})],
    "max_epochs": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
    "batch_size": [Interval(Integral, 1, None, closed="left"), None],
    "early_stopping": ["boolean"],
    "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
    "replay_size": [Interval(Integral, 0, None, closed="left")],
    "rehearsal": ["boolean", StrOptions({"auto"})],
    "max_groups": [Interval(Integral, 1, None, closed="left")],
    "min_group_size": [Interval(Integral, MIN_ROWS_OF_CLASS, None, closed="left")],
    "callbacks": [list, tuple, None],
    "device": [str, torch.device],
}


class NetMixin:
    """Composes a backend of the estimator's ``_architecture`` and its ``_head``."""

    _architecture: Callable[[], Architecture]
    _head: type[Head]

    alpha_ = fitted(lambda state: state.alpha)
    history_ = fitted(lambda state: state.history_with_ids())

    def _backend(self) -> NetBackend:
        settings, architecture = NetSettings.of(self), self._architecture()
        head = self._head(LOSSES[settings.loss], architecture.network_class.codes_classes_by_sign)
        return NetBackend(settings, architecture, head)

    def _stored_params(self) -> dict[str, Any]:
        params = super()._stored_params()  # type: ignore[misc]
        callbacks = params.get("callbacks")
        if isinstance(callbacks, list | tuple):
            params["callbacks"] = type(callbacks)(map(without_tensors, callbacks))
        return params


def is_net(estimator: Any) -> bool:
    return isinstance(estimator, NetMixin)
