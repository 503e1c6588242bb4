"""The multi-layer perceptrons."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._core.classifier import BaseContinualClassifier
from .._core.learner import BaseContinualRegressor
from .._core.memory import DEFAULT_MAX_MEMORY_BYTES
from .._core.state import fitted
from .._storage import stored_estimator
from .._typing import Seed
from ._estimator import (
    CLASSIFIER_CONSTRAINTS,
    NET_DOCS,
    REGRESSOR_CONSTRAINTS,
    SHAPE_CONSTRAINTS,
    PerceptronMixin,
)
from ._reading import column_kinds
from ._tuned import DEFAULT_MAX_GROUPS, DEFAULT_MIN_GROUP_SIZE


@stored_estimator
@NET_DOCS
class ContinualMLPClassifier(PerceptronMixin, BaseContinualClassifier):
    """A multi-layer perceptron that learns task after task, new classes included.

    Each call minimises, over its own rows only::

        Σ w·loss(f(x), y)  +  (α/2)·‖θ − c·θ*‖²  +  (λ/2)·(θ − θ*)ᵀ·H·(θ − θ*)

    θ* are the weights before the call, H approximates the old rows' Gauss-Newton matrix
    Σ JᵀΛJ, and c = min(1, λ·decay). A class that arrives late is held to "not this class"
    on the old rows. Rows drawn by ``rehearsal`` join the call's own. Except under "ntk", X may be
    a raw frame, with categories, dates, text, gaps and late columns.

    Parameters
    ----------
    hidden_layer_sizes : int, sequence of int or "auto", default="auto"
        %(hidden_layer_sizes)s
    %(net)s
    %(class_loss)s
    penalty : {"kfac", "sketch", "exact", "lwf", "ewc", "si", "mas", "layerwise", "l2", \
"none"} or None, default="kfac"
        %(options)s
    head : {"trained", "solved"}, default="trained"
        %(head)s
    %(class_weight)s

    Attributes
    ----------
    %(classes)s
    %(column_kinds)s
    %(attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_cl import ContinualMLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ContinualMLPClassifier(random_state=0)
    >>> model = model.partial_fit(X[y < 2], y[y < 2], task_id=0)
    >>> model = model.partial_fit(X[y == 2], y[y == 2], task_id=1)
    >>> model.score(X, y) > 0.9
    True
    """

    _parameter_constraints = CLASSIFIER_CONSTRAINTS | SHAPE_CONSTRAINTS

    column_kinds_ = fitted(column_kinds)

    def __init__(
        self,
        *,
        hidden_layer_sizes: int | Sequence[int] | str = "auto",
        activation: str = "relu",
        parametrization: str = "standard",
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
        head: str = "trained",
        class_weight: dict[Any, float] | str | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.parametrization = parametrization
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
        self.callbacks = callbacks
        self.device = device
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose
        self.class_weight = class_weight


@stored_estimator
@NET_DOCS
class ContinualMLPRegressor(PerceptronMixin, BaseContinualRegressor):
    """A multi-layer perceptron for regression that learns task after task.

    Each call minimises, over its own rows only::

        ½·Σ w·(f(x) − y)²  +  (α/2)·‖θ − c·θ*‖²  +  (λ/2)·(θ − θ*)ᵀ·H·(θ − θ*)

    θ* are the weights before the call, H approximates the old rows' Σ JᵀJ, and
    c = min(1, λ·decay). Rows drawn by ``rehearsal`` join the call's own. Except under "ntk",
    X may be a raw frame, and y is standardised, in units that follow it if it moves far.

    Parameters
    ----------
    hidden_layer_sizes : int, sequence of int or "auto", default="auto"
        %(hidden_layer_sizes)s
    %(net)s
    loss : {"squared_error"}, default="squared_error"
        The other losses are for classes.
    penalty : {"kfac", "sketch", "exact", "lwf", "ewc", "si", "mas", "layerwise", "l2", \
"none"} or None, default="kfac"
        %(options)s

    Attributes
    ----------
    n_outputs_ : int
        The number of targets.
    %(column_kinds)s
    %(attributes)s

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_cl import ContinualMLPRegressor
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> y = X[:, 0] ** 2
    >>> model = ContinualMLPRegressor(random_state=0).fit(X, y, task_id=X[:, 0] > 0)
    >>> model.score(X, y) > 0.95
    True
    """

    _parameter_constraints = REGRESSOR_CONSTRAINTS | SHAPE_CONSTRAINTS

    column_kinds_ = fitted(column_kinds)

    def __init__(
        self,
        *,
        hidden_layer_sizes: int | Sequence[int] | str = "auto",
        activation: str = "relu",
        parametrization: str = "standard",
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
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.parametrization = parametrization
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
        self.callbacks = callbacks
        self.device = device
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose


@stored_estimator
@NET_DOCS
class SketchedJacobianRegressor(PerceptronMixin, BaseContinualRegressor):
    """A multi-layer perceptron that remembers each task by a sketch of its Jacobian.

    Each call minimises, over its own rows only::

        ½·Σ w·(f(x) − y)²  +  (α/2)·‖θ − c·θ*‖²  +  (λ/2)·Σ_tasks ‖S·J·(θ − θ*)‖²

    θ* are the weights before the call, S·J is a random sketch of an old task's Jacobian
    (Heckel, "Provable Continual Learning via Sketched Jacobian Approximations"), and
    c = min(1, λ·decay). Except under "ntk", y is standardised, in units that follow it
    if its level or spread moves far.

    Parameters
    ----------
    hidden_layer_sizes : int, sequence of int or "auto", default=(100,)
        %(hidden_layer_sizes)s
    %(net)s
    loss : {"squared_error"}, default="squared_error"
        The other losses are for classes.
    penalty : {"sketch", "kfac", "exact", "lwf", "ewc", "si", "mas", "layerwise", "l2", \
"none"} or None, default="sketch"
        %(options)s

    Attributes
    ----------
    n_outputs_ : int
        The number of targets.
    %(column_kinds)s
    %(attributes)s

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_cl import SketchedJacobianRegressor
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> y = X[:, 0] ** 2
    >>> model = SketchedJacobianRegressor(random_state=0).fit(X, y, task_id=X[:, 0] > 0)
    >>> model.score(X, y) > 0.95
    True
    """

    _parameter_constraints = REGRESSOR_CONSTRAINTS | SHAPE_CONSTRAINTS

    column_kinds_ = fitted(column_kinds)

    def __init__(
        self,
        *,
        hidden_layer_sizes: int | Sequence[int] | str = (100,),
        activation: str = "relu",
        parametrization: str = "standard",
        loss: str = "squared_error",
        penalty: str | None = "sketch",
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
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.parametrization = parametrization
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
        self.callbacks = callbacks
        self.device = device
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose
