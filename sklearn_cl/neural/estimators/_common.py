"""What all the nets share as estimators."""

from itertools import chain
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import torch
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from torch import nn

from ..._base import BaseContinualClassifier, BaseContinualLearner, BaseContinualRegressor, fitted
from ..._memory import MEMORY_CONSTRAINTS
from ..._utils.sklearn_compat import Interval, StrOptions
from .._backend import NetBackend
from .._heads import ClassHead, ValueHead
from .._losses import LOSSES
from .._settings import NetSettings
from .._tuned import MIN_ROWS_OF_CLASS
from ..memory import PENALTIES
from ..networks import (
    ACTIVATIONS,
    MODULE_PREFIX,
    PARAMETRIZATIONS,
    Architecture,
    ModuleArchitecture,
    PerceptronArchitecture,
    copy_module,
    module_options,
)
from ..training import OPTIMIZERS, without_tensors

_NET_CONSTRAINTS = MEMORY_CONSTRAINTS | {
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


CLASSIFIER_CONSTRAINTS = {
    **BaseContinualClassifier._parameter_constraints,
    **_NET_CONSTRAINTS,
    "loss": [StrOptions(LOSSES.keys())],
}
REGRESSOR_CONSTRAINTS = {
    **BaseContinualRegressor._parameter_constraints,
    **_NET_CONSTRAINTS,
    "loss": [StrOptions({name for name, loss in LOSSES.items() if loss.is_for_values})],
}
SHAPE_CONSTRAINTS = {
    "hidden_layer_sizes": [
        "array-like",
        Interval(Integral, 1, None, closed="left"),
        StrOptions({"auto"}),
    ],
    "activation": [StrOptions(set(ACTIVATIONS))],
    "parametrization": [StrOptions(set(PARAMETRIZATIONS))],
}
_Learner: Any = BaseContinualLearner if TYPE_CHECKING else object


class PerceptronMixin(_Learner):
    """For the nets whose shape follows from their parameters."""

    alpha_ = fitted(lambda state: state.alpha)
    history_ = fitted(lambda state: state.history_with_ids())

    def _backend(self) -> NetBackend:
        shape = self.hidden_layer_sizes, self.activation, self.parametrization
        return _backend_of(self, PerceptronArchitecture(*shape))

    def _stored_params(self) -> dict[str, Any]:
        return _with_plain_callbacks(super()._stored_params())


class ModuleMixin(_Learner):
    """For the nets on the parameter ``module``, and those of the form ``module__name``."""

    module: Any
    _module_params: dict[str, Any]

    alpha_ = fitted(lambda state: state.alpha)
    history_ = fitted(lambda state: state.history_with_ids())
    module_ = fitted(lambda state: state.model.standalone())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of the form ``module__name``.

        Parameters
        ----------
        deep : bool, default=True
            Whether to list the parameters of parameters too.

        Returns
        -------
        params : dict
            The value of each.
        """
        return super().get_params(deep) | self._module_params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Any of the form ``module__name`` goes to the module's constructor.

        Parameters
        ----------
        **params
            The new values.

        Returns
        -------
        self : object
            The estimator.
        """
        options = {
            name: params.pop(name) for name in list(params) if name.startswith(MODULE_PREFIX)
        }
        super().set_params(**params)
        self._module_params = self._module_params | options
        return self

    def _stored_params(self) -> dict[str, Any]:
        """A module that lies on a GPU would keep a pickle from opening without one."""
        params = _with_plain_callbacks(super()._stored_params())
        if isinstance(self.module, nn.Module):
            tensors = chain(self.module.parameters(), self.module.buffers())
            if any(not tensor.is_cpu for tensor in tensors):
                params["module"] = copy_module(self.module).cpu()
        return params

    def _adopt_params(self, params: dict[str, Any]) -> None:
        self._module_params = {k: v for k, v in params.items() if k.startswith(MODULE_PREFIX)}
        super()._adopt_params({k: v for k, v in params.items() if k not in self._module_params})

    def _backend(self) -> NetBackend:
        for name in self._module_params:
            if not name.startswith(MODULE_PREFIX):
                raise TypeError(
                    f"{type(self).__name__} has no parameter {name!r}. To pass it to the "
                    f"module's constructor, write {MODULE_PREFIX}{name}."
                )
        options = module_options(self._module_params)
        return _backend_of(self, ModuleArchitecture(self.module, options))

    def _takes_new_columns(self) -> bool:
        return False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _backend_of(net: Any, architecture: Architecture) -> NetBackend:
    settings, kind = (
        NetSettings.of(net),
        ClassHead if isinstance(net, ClassifierMixin) else ValueHead,
    )
    head = kind(LOSSES[settings.loss], architecture.network_class.codes_classes_by_sign)
    return NetBackend(settings, architecture, head)


def _with_plain_callbacks(params: dict[str, Any]) -> dict[str, Any]:
    if isinstance(callbacks := params.get("callbacks"), list | tuple):
        return params | {"callbacks": type(callbacks)(map(without_tensors, callbacks))}
    return params


def is_net(estimator: Any) -> bool:
    return isinstance(estimator, PerceptronMixin | ModuleMixin)
