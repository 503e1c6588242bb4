"""The estimators that train the user's own module."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from sklearn.utils import Tags
from torch import nn

from .._core.backend import Call
from .._core.checks import describe
from .._core.classifier import BaseContinualClassifier
from .._core.items import ItemRows
from .._core.learner import BaseContinualLearner, BaseContinualRegressor
from .._core.memory import DEFAULT_MAX_MEMORY_BYTES
from .._core.rows import gathered
from .._core.state import fitted
from .._core.tables import as_table
from .._sklearn_compat import StrOptions
from .._storage import stored_estimator
from .._typing import Seed, Table
from ..features import NetInputs
from ._backend import NetBackend
from ._devices import full_precision, resolve_device
from ._parameters import (
    CLASSIFIER_CONSTRAINTS,
    NET_DOCS,
    REGRESSOR_CONSTRAINTS,
    keep_arguments,
    with_plain_callbacks,
)
from ._settings import Method, NetSettings
from ._state import NetState
from ._tuned import DEFAULT_MAX_GROUPS, DEFAULT_MIN_GROUP_SIZE
from ._user_module import MODULE_PREFIX, copy_module, module_options
from ._user_net import UserNet

_MODULE_CONSTRAINTS = {
    "module": [callable],
    "transform": [callable, None],
    "n_jobs": [Integral, None],
}
_AUTO_CONSTRAINTS = {
    name: [*CLASSIFIER_CONSTRAINTS[name], StrOptions({"auto"})] for name in Method._fields
}
# For mypy, a mixin has the methods of the learner that it will be mixed with.
_Learner: Any = BaseContinualLearner if TYPE_CHECKING else object


@dataclass(frozen=True, eq=False)
class ModuleBackend(NetBackend):
    """Takes rows of any shape, and starts the net from the user's module."""

    module: Any
    options: Mapping[str, Any]
    """The arguments of the module's constructor."""

    def structure(self) -> dict[str, str]:
        return super().structure() | {
            "module": describe(self.module),
            "The list of module__ parameters": describe(self.options),
        }

    def first_state(self, X: Table) -> NetState:
        return NetState(row_shape=tuple((X if hasattr(X, "shape") else as_table(X)).shape[1:]))

    def read_rows(self, estimator: Any, state: NetState, X: Table) -> Table:
        """Make each row a vector. ``DeviceRows`` gives it back to the module in its shape."""
        X = gathered(X)
        table = X if hasattr(X, "shape") else as_table(X)
        shape = tuple(table.shape[1:])
        if shape != state.row_shape and max(len(shape), len(state.row_shape or ())) > 1:
            raise ValueError(
                f"The rows of X have shape {shape}, but earlier ones had {state.row_shape}. "
                "Resize or pad them to that, with the rows on the first axis."
            )
        if len(shape) > 1 and not isinstance(X, ItemRows):
            X = np.reshape(table, (len(table), math.prod(shape)))
        return super().read_rows(estimator, state, X)

    def has_fixed_outputs(self, state: NetState, X: Table) -> bool:
        device, rng = resolve_device(self.settings.device), np.random.default_rng(0)
        with torch.inference_mode(False), full_precision(device):
            trial = UserNet.build(self.module, self.options, X, state.row_shape or (), rng, device)
        return not trial.grows_last_layer

    def first_network(
        self, state: NetState, call: Call, encoder: NetInputs | None, device: torch.device
    ) -> UserNet:
        sample, rng = call.X[call.rows[:8]], call.rng("weights")
        net = UserNet.build(self.module, self.options, sample, state.row_shape or (), rng, device)
        if not net.grows_last_layer or call.n_outputs == net.n_outputs:
            return net
        # A last layer of another size is drawn anew, since its weights meant other things.
        last = net.layers[-1]
        bound = last.n_inputs**-0.5
        return net.with_last_layer(rng.uniform(-bound, bound, (call.n_outputs, last.shape[1])))


class ModuleMixin(_Learner):
    """For the nets on the parameter ``module``, and those of the form ``module__name``."""

    module: Any
    _module_params: dict[str, Any]

    alpha_ = fitted(lambda state: state.alpha)
    history_ = fitted(lambda state: state.history_with_ids())
    module_ = fitted(lambda state: state.model.standalone())
    n_jobs: int | None = None  # a stored subclass may lack it

    @property
    def transform(self) -> Any:
        """The parameter, if it is set. scikit-learn takes whatever has one for a transformer."""
        if (function := vars(self).get("transform")) is None:
            raise AttributeError(f"This {type(self).__name__} has no transform.")
        return function

    @transform.setter
    def transform(self, function: Any) -> None:
        self.__dict__["transform"] = function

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
        readable = copy(self)  # scikit-learn reads each attribute, and ``transform`` may raise
        readable.transform = False
        params = super(ModuleMixin, readable).get_params(deep)
        if "transform" in params:  # a subclass need not take it
            params["transform"] = vars(self).get("transform")
        return params | self._module_params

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
        params = with_plain_callbacks(super()._stored_params())
        if isinstance(self.module, nn.Module):
            tensors = chain(self.module.parameters(), self.module.buffers())
            if any(not tensor.is_cpu for tensor in tensors):
                params["module"] = copy_module(self.module).cpu()
        return params

    def _adopt_params(self, params: dict[str, Any]) -> None:
        self._module_params = {k: v for k, v in params.items() if k.startswith(MODULE_PREFIX)}
        super()._adopt_params({k: v for k, v in params.items() if k not in self._module_params})

    def _backend(self) -> ModuleBackend:
        for name in self._module_params:
            if not name.startswith(MODULE_PREFIX):
                raise TypeError(
                    f"{type(self).__name__} has no parameter {name!r}. To pass it to the "
                    f"module's constructor, write {MODULE_PREFIX}{name}."
                )
        options = module_options(self._module_params)
        return ModuleBackend(NetSettings.of(self), UserNet, self.module, options)

    def _takes_new_columns(self) -> bool:
        return False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


@stored_estimator
@NET_DOCS
class ContinualNetClassifier(ModuleMixin, BaseContinualClassifier):
    """Any torch module as a classifier that learns task after task, new classes included.

    Each call trains the module on its own rows only, and a final ``Linear`` layer grows with the
    classes. By default, the old classes are kept in one of two ways:

    - On colour images, tokens and other wide rows, and in a pretrained module, the net is held to
      what it gave before the call (``penalty="lwf"``). Its last layer is then worked out from each
      class's mean features (``head="solved"``). If only that layer is trained, one pass is enough.
    - On simpler rows of up to 1,024 values, it remembers as :class:`ContinualMLPClassifier` does,
      by ``penalty="kfac"`` and rehearsal. So it does for several labels a row, and if the module
      does not end in a ``Linear``.

    Parameters
    ----------
    %(module)s
    loss : {"auto", "squared_error", "log_loss", "hinge", "linear"}, default="auto"
        "auto" is the log loss under a solved head, "lwf", "si" or "mas". Otherwise it is the
        squared error on one-hot targets, which a curvature describes best. Hinge and linear
        loss, 1 − y·f, set each class against the rest.
    penalty : {"auto", "kfac", "sketch", "exact", "lwf", "ewc", "si", "mas", "layerwise", "l2", \
"none"} or None, default="auto"
        "auto" is "lwf" under a solved head, and otherwise "kfac".
        %(options)s
    head : {"auto", "solved", "trained"}, default="auto"
        %(head)s
        "auto" solves it wherever it can, up to 4,096 features, unless rehearsal takes the task.
    %(feeding)s
    %(class_weight)s
    %(module_options)s

    Attributes
    ----------
    %(classes)s
    penalty_ : str
        The penalty in use.
    head_ : str
        "solved" or "trained".
    loss_ : str
        The loss in use.
    %(trained_module)s
    %(attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from torch import nn
    >>> from sklearn_cl import ContinualNetClassifier
    >>> def cnn(channels):
    ...     return nn.Sequential(
    ...         nn.Conv2d(1, channels, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36 * channels, 1)
    ...     )
    >>> X, y = load_digits(n_class=4, return_X_y=True)
    >>> X = X.reshape(-1, 1, 8, 8) / 16
    >>> model = ContinualNetClassifier(cnn, module__channels=8, max_epochs=30, random_state=0)
    >>> model.fit(X, y, task_id=y // 2).score(X, y) > 0.95
    True
    >>> model.module_[-1]
    Linear(in_features=288, out_features=4, bias=True)
    """

    _parameter_constraints = CLASSIFIER_CONSTRAINTS | _MODULE_CONSTRAINTS | _AUTO_CONSTRAINTS

    penalty_ = fitted(lambda state: state.method.penalty)
    head_ = fitted(lambda state: state.method.head)
    loss_ = fitted(lambda state: state.method.loss)

    def __init__(
        self,
        module: nn.Module | Callable[..., nn.Module],
        *,
        loss: str = "auto",
        penalty: str | None = "auto",
        lam: float = 1.0,
        sketch_size: int | None = None,
        sketch: str = "count",
        damping: float | str = "auto",
        alpha: float | str = "auto",
        decay: float = 1.0,
        optimizer: str | Callable[..., torch.optim.Optimizer] = "adam",
        learning_rate: float | str = "auto",
        learning_rate_schedule: str = "linear",
        max_epochs: int | str = "auto",
        batch_size: int | None = 128,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        replay_size: int = 0,
        rehearsal: bool | str = "auto",
        max_groups: int = DEFAULT_MAX_GROUPS,
        min_group_size: int = DEFAULT_MIN_GROUP_SIZE,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        keep_snapshots: bool | str = "auto",
        max_memory_bytes: float = DEFAULT_MAX_MEMORY_BYTES,
        random_state: Seed = None,
        verbose: int = 0,
        head: str = "auto",
        transform: Callable[[torch.Tensor], torch.Tensor] | None = None,
        n_jobs: int | None = None,
        class_weight: dict[Any, float] | str | None = None,
        **module_options: Any,
    ) -> None:
        keep_arguments(locals())


@stored_estimator
@NET_DOCS
class ContinualNetRegressor(ModuleMixin, BaseContinualRegressor):
    """Any torch module as a regressor that learns task after task.

    Each call minimises, over its own rows only::

        ½·Σ w·(f(x) − y)²  +  (α/2)·‖θ − c·θ*‖²  +  (λ/2)·(θ − θ*)ᵀ·H·(θ − θ*)

    θ* are the weights before the call, H approximates the old rows' Σ JᵀJ, and
    c = min(1, λ·decay). If the module ends in a ``Linear`` layer, that is resized to the
    number of targets, and y is standardised, in units that follow it if it moves far.

    Parameters
    ----------
    %(module)s
    loss : {"squared_error"}, default="squared_error"
        The other losses are for classes.
    penalty : {"kfac", "sketch", "exact", "lwf", "ewc", "si", "mas", "layerwise", "l2", \
"none"} or None, default="kfac"
        %(options)s
    %(feeding)s
    %(module_options)s

    Attributes
    ----------
    n_outputs_ : int
        The number of targets.
    %(trained_module)s
    %(attributes)s

    Examples
    --------
    >>> import numpy as np
    >>> from torch import nn
    >>> from sklearn_cl import ContinualNetRegressor
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> y = X[:, 0] ** 2
    >>> module = nn.Sequential(nn.LazyLinear(100), nn.ReLU(), nn.LazyLinear(1))
    >>> model = ContinualNetRegressor(module, random_state=0).fit(X, y, task_id=X[:, 0] > 0)
    >>> model.score(X, y) > 0.9
    True
    """

    _parameter_constraints = REGRESSOR_CONSTRAINTS | _MODULE_CONSTRAINTS

    def __init__(
        self,
        module: nn.Module | Callable[..., nn.Module],
        *,
        loss: str = "squared_error",
        penalty: str | None = "kfac",
        lam: float = 1.0,
        sketch_size: int | None = None,
        sketch: str = "count",
        damping: float | str = "auto",
        alpha: float | str = "auto",
        decay: float = 1.0,
        optimizer: str | Callable[..., torch.optim.Optimizer] = "adam",
        learning_rate: float | str = "auto",
        learning_rate_schedule: str = "linear",
        max_epochs: int | str = "auto",
        batch_size: int | None = 128,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        replay_size: int = 0,
        rehearsal: bool | str = "auto",
        max_groups: int = DEFAULT_MAX_GROUPS,
        min_group_size: int = DEFAULT_MIN_GROUP_SIZE,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        keep_snapshots: bool | str = "auto",
        max_memory_bytes: float = DEFAULT_MAX_MEMORY_BYTES,
        random_state: Seed = None,
        verbose: int = 0,
        transform: Callable[[torch.Tensor], torch.Tensor] | None = None,
        n_jobs: int | None = None,
        **module_options: Any,
    ) -> None:
        keep_arguments(locals())
