"""The estimators that train the user's own module."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from .._core.classifier import BaseContinualClassifier
from .._core.learner import BaseContinualRegressor
from .._core.memory import DEFAULT_MAX_MEMORY_BYTES
from .._core.state import fitted
from .._storage import stored_estimator
from .._typing import Seed
from ._estimator import (
    AUTOMATIC_METHOD_CONSTRAINTS,
    CLASSIFIER_CONSTRAINTS,
    MODULE_CONSTRAINTS,
    NET_DOCS,
    REGRESSOR_CONSTRAINTS,
    ModuleMixin,
)
from ._tuned import DEFAULT_MAX_GROUPS, DEFAULT_MIN_GROUP_SIZE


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

    _parameter_constraints = (
        CLASSIFIER_CONSTRAINTS | MODULE_CONSTRAINTS | AUTOMATIC_METHOD_CONSTRAINTS
    )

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
        self.module = module
        self.loss = loss
        self.penalty = penalty
        self.head = head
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
        self.rehearsal = rehearsal
        self.max_groups = max_groups
        self.min_group_size = min_group_size
        self.transform = transform
        self.n_jobs = n_jobs
        self.callbacks = callbacks
        self.device = device
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose
        self.class_weight = class_weight
        self._module_params = module_options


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

    _parameter_constraints = REGRESSOR_CONSTRAINTS | MODULE_CONSTRAINTS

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
        self.rehearsal = rehearsal
        self.max_groups = max_groups
        self.min_group_size = min_group_size
        self.transform = transform
        self.n_jobs = n_jobs
        self.callbacks = callbacks
        self.device = device
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose
        self._module_params = module_options
