"""The multi-layer perceptrons."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch

from .._base import DEFAULT_MAX_MEMORY_BYTES, Call
from .._guards import describe
from .._sklearn_compat import Interval, StrOptions
from .._typing import Seed
from ._classifier import BaseNetClassifier
from ._docs import NET_DOCS
from ._learner import BaseContinualNet
from ._perceptron import ACTIVATIONS, Perceptron
from ._regressor import BaseNetRegressor
from ._scaling import Scaling

_SHAPE_CONSTRAINTS = {
    "hidden_layer_sizes": ["array-like", Interval(Integral, 1, None, closed="left")],
    "activation": [StrOptions(set(ACTIVATIONS))],
    "parametrization": [StrOptions({"standard", "ntk"})],
}


class _OnPerceptron(BaseContinualNet):
    @property
    def _is_ntk(self) -> bool:
        return self.parametrization == "ntk"

    def _first_network(self, call: Call) -> Perceptron:
        widths = [call.X.shape[1], *self._hidden_sizes(), self._n_net_outputs(call)]
        rng = call.rng("weights")
        if self._is_ntk:
            return Perceptron.ntk(widths, self.activation, rng)
        scaling, mean = Scaling.of_inputs(call.X, call.rows, call.weight)
        return Perceptron.standard(widths, self.activation, scaling, mean, rng)

    def _hidden_sizes(self) -> tuple[int, ...]:
        sizes = np.atleast_1d(self.hidden_layer_sizes)
        if sizes.ndim > 1 or (len(sizes) and (sizes.dtype.kind not in "iu" or sizes.min() < 1)):
            raise ValueError(
                f"hidden_layer_sizes must hold positive integers. Got {self.hidden_layer_sizes!r}."
            )
        if self.parametrization == "ntk" and len(sizes) != 1:
            raise ValueError(
                "parametrization='ntk' has one hidden layer. Got "
                f"hidden_layer_sizes={self.hidden_layer_sizes!r}; give it a single width."
            )
        return tuple(sizes.tolist())

    def _structure(self) -> dict[str, str]:
        return super()._structure() | {
            "hidden_layer_sizes": describe(self._hidden_sizes()),
            "activation": describe(self.activation),
            "parametrization": describe(self.parametrization),
        }


@NET_DOCS
class ContinualMLPClassifier(BaseNetClassifier, _OnPerceptron):
    """A multi-layer perceptron that learns task after task, new classes included.

    Each call minimises, over its own rows only::

        Σ w·loss(f(x), y)  +  (α/2)·‖θ − c·θ*‖²  +  (λ/2)·(θ − θ*)ᵀ·H·(θ − θ*)

    θ* are the weights before the call, H approximates the old rows' Gauss-Newton matrix
    Σ JᵀΛJ, and c = min(1, λ·decay). A class that arrives late is held to "not this class"
    on the old rows.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(500,)
        The width of each hidden layer.
    %(net)s
    %(class_loss)s
    penalty : {"kfac", "sketch", "exact", "ewc", "layerwise", "l2", "none"} or None, \
default="kfac"
        %(options)s
    %(class_weight)s

    Attributes
    ----------
    %(classes)s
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

    _parameter_constraints = BaseNetClassifier._parameter_constraints | _SHAPE_CONSTRAINTS

    def __init__(
        self,
        *,
        hidden_layer_sizes: int | Sequence[int] = (500,),
        activation: str = "relu",
        parametrization: str = "standard",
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
        self.callbacks = callbacks
        self.device = device
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose
        self.class_weight = class_weight


@NET_DOCS
class SketchedJacobianRegressor(BaseNetRegressor, _OnPerceptron):
    """A multi-layer perceptron for regression that learns task after task.

    Each call minimises, over its own rows only::

        ½·Σ w·(f(x) − y)²  +  (α/2)·‖θ − c·θ*‖²  +  (λ/2)·Σ_tasks ‖S·J·(θ − θ*)‖²

    θ* are the weights before the call, S·J is a random sketch of an old task's Jacobian
    (Heckel, "Provable Continual Learning via Sketched Jacobian Approximations"), and
    c = min(1, λ·decay). Except under "ntk", y is standardised by the first call's mean
    and spread.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(100,)
        The width of each hidden layer.
    %(net)s
    loss : {"squared_error"}, default="squared_error"
        The other losses are for classes.
    penalty : {"sketch", "kfac", "exact", "ewc", "layerwise", "l2", "none"} or None, \
default="sketch"
        %(options)s

    Attributes
    ----------
    n_outputs_ : int
        The number of targets.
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

    _parameter_constraints = BaseNetRegressor._parameter_constraints | _SHAPE_CONSTRAINTS

    def __init__(
        self,
        *,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        parametrization: str = "standard",
        loss: str = "squared_error",
        penalty: str | None = "sketch",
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
        self.callbacks = callbacks
        self.device = device
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose
