"""The estimators that train the user's own module."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._base import DEFAULT_MAX_MEMORY_BYTES, Call
from .._guards import describe
from .._tables import as_table
from .._typing import Array, Seed, Table
from ._adopted import MODULE_PREFIX, Adopted, module_options
from ._classifier import BaseNetClassifier
from ._device import to_numpy
from ._docs import NET_DOCS
from ._learner import BaseContinualNet
from ._network import Network
from ._regressor import BaseNetRegressor


class _OnModule(BaseContinualNet):
    _model: Adopted
    _extra_params: dict[str, Any]

    @property
    def module_(self) -> nn.Module:
        """A copy of the trained module, on the CPU and in eval mode."""
        check_is_fitted(self)
        return self._model.standalone()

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
        return super().get_params(deep) | self._extra_params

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
        self._extra_params = self._extra_params | options
        return self

    def _stored_params(self) -> dict[str, Any]:
        """A module that lies on a GPU would keep a pickle from opening without one."""
        params = super()._stored_params()
        if isinstance(self.module, nn.Module):
            tensors = chain(self.module.parameters(), self.module.buffers())
            if any(not tensor.is_cpu for tensor in tensors):
                params["module"] = deepcopy(self.module).cpu()
        return params

    def _adopt_params(self, params: dict[str, Any]) -> None:
        named = self._get_param_names()
        self._extra_params = {name: value for name, value in params.items() if name not in named}
        super()._adopt_params({name: params[name] for name in named})

    def _module_options(self) -> dict[str, Any]:
        for name in self._extra_params:
            if not name.startswith(MODULE_PREFIX):
                raise TypeError(
                    f"{type(self).__name__} has no parameter {name!r}. To pass it to the "
                    f"module's constructor, write {MODULE_PREFIX}{name}."
                )
        return module_options(self._extra_params)

    def _first_network(self, call: Call) -> Adopted:
        sample, rng = call.X[call.rows[:8]], call.rng("weights")
        network = Adopted.build(self.module, self._module_options(), sample, self._row_shape, rng)
        return network.cut_to(call.n_outputs)

    def _grown(self, call: Call) -> Network:
        fixed = self._model.fixed_outputs
        if fixed in {None, call.n_outputs}:
            return super()._grown(call)
        what, remedy = "targets", "Give it one output per target."
        if is_classifier(self):
            what = "classes"
            remedy = (
                "End it in a Linear, with no sigmoid. Or give it one output per class, and pass "
                "all classes to the first partial_fit."
            )
        raise ValueError(
            f"module has {fixed} outputs for {call.n_outputs} {what}, and does not end in a "
            f"trained Linear layer that could be resized. {remedy}"
        )

    def _read_rows(self, X: Table, *, reset: bool) -> Table:
        """Flatten each row. The module gets it back in its shape."""
        if isinstance(X, Tensor):
            X = to_numpy(X.float() if X.dtype == torch.bfloat16 else X)
        shaped = X if hasattr(X, "shape") else as_table(X)
        shape = tuple(shaped.shape[1:])
        if reset:
            self._row_shape = shape
        elif shape != self._row_shape and max(len(shape), len(self._row_shape)) > 1:
            raise ValueError(
                f"The rows of X have shape {shape}, but earlier ones had {self._row_shape}. "
                "Resize or pad them to that, with the rows on the first axis."
            )
        if len(shape) > 1:
            X = np.reshape(shaped, (len(shaped), int(np.prod(shape))))
        return super()._read_rows(X, reset=reset)

    def _structure(self) -> dict[str, str]:
        return super()._structure() | {
            "module": describe(self.module),
            "The list of module__ parameters": describe(self._module_options()),
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


@NET_DOCS
class ContinualNetClassifier(BaseNetClassifier, _OnModule):
    """Any torch module as a classifier that learns task after task, new classes included.

    Each call minimises, over its own rows only::

        Σ w·loss(f(x), y)  +  (α/2)·‖θ − c·θ*‖²  +  (λ/2)·(θ − θ*)ᵀ·H·(θ − θ*)

    θ* are the weights before the call, H approximates the old rows' Gauss-Newton matrix
    Σ JᵀΛJ, and c = min(1, λ·decay). A final ``Linear`` layer is resized to the classes met
    so far. "kfac" has factors for ``Linear`` and ``Conv2d``, and a diagonal for the rest.
    While a penalty protects old rows, BatchNorm keeps its statistics.

    Parameters
    ----------
    %(module)s
    %(class_loss)s
    penalty : {"kfac", "sketch", "exact", "ewc", "layerwise", "l2", "none"} or None, \
default="kfac"
        %(options)s
    %(class_weight)s
    %(module_options)s

    Attributes
    ----------
    %(classes)s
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

    _parameter_constraints = BaseNetClassifier._parameter_constraints | {"module": [callable]}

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
        alpha: float = 0.0,
        decay: float = 1.0,
        optimizer: str = "adam",
        learning_rate: float | str = "auto",
        learning_rate_schedule: str = "linear",
        max_epochs: int | str = "auto",
        batch_size: int | None = 128,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        replay_size: int = 0,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        keep_snapshots: bool | str = "auto",
        max_memory_bytes: float = DEFAULT_MAX_MEMORY_BYTES,
        random_state: Seed = None,
        verbose: int = 0,
        class_weight: dict[Any, float] | None = None,
        **module_options: Any,
    ) -> None:
        self.module = module
        self.loss = loss
        self.penalty = penalty
        self.lam = lam
        self.sketch_size = sketch_size
        self.sketch = sketch
        self.damping = damping
        self.alpha = alpha
        self.decay = decay
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.learning_rate_schedule = learning_rate_schedule
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.replay_size = replay_size
        self.callbacks = callbacks
        self.device = device
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose
        self.class_weight = class_weight
        self._extra_params = module_options

    def _preview(self, X: Table, y: Array) -> None:
        """``fit`` takes no ``classes``, so tell them all to a module that cannot grow."""
        options, rng = self._module_options(), np.random.default_rng(0)
        if not Adopted.build(self.module, options, X, self._row_shape, rng).grows_last_layer:
            self._labels = self._labels.admit(y)


@NET_DOCS
class ContinualNetRegressor(BaseNetRegressor, _OnModule):
    """Any torch module as a regressor that learns task after task.

    Each call minimises, over its own rows only::

        ½·Σ w·(f(x) − y)²  +  (α/2)·‖θ − c·θ*‖²  +  (λ/2)·(θ − θ*)ᵀ·H·(θ − θ*)

    θ* are the weights before the call, H approximates the old rows' Σ JᵀJ, and
    c = min(1, λ·decay). If the module ends in a ``Linear`` layer, that is resized to the
    number of targets, and y is standardised by the first call's mean and spread.

    Parameters
    ----------
    %(module)s
    loss : {"squared_error"}, default="squared_error"
        The other losses are for classes.
    penalty : {"kfac", "sketch", "exact", "ewc", "layerwise", "l2", "none"} or None, \
default="kfac"
        %(options)s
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

    _parameter_constraints = BaseNetRegressor._parameter_constraints | {"module": [callable]}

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
        alpha: float = 0.5,
        decay: float = 1.0,
        optimizer: str = "adam",
        learning_rate: float | str = "auto",
        learning_rate_schedule: str = "linear",
        max_epochs: int | str = "auto",
        batch_size: int | None = 128,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        replay_size: int = 0,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        keep_snapshots: bool | str = "auto",
        max_memory_bytes: float = DEFAULT_MAX_MEMORY_BYTES,
        random_state: Seed = None,
        verbose: int = 0,
        **module_options: Any,
    ) -> None:
        self.module = module
        self.loss = loss
        self.penalty = penalty
        self.lam = lam
        self.sketch_size = sketch_size
        self.sketch = sketch
        self.damping = damping
        self.alpha = alpha
        self.decay = decay
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.learning_rate_schedule = learning_rate_schedule
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.replay_size = replay_size
        self.callbacks = callbacks
        self.device = device
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose
        self._extra_params = module_options
