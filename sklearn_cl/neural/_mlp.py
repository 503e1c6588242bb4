"""The multi-layer perceptrons."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from .._base import DEFAULT_MAX_MEMORY_BYTES, BaseContinualClassifier, BaseContinualRegressor, Call
from .._docstrings import shared_docs
from .._sklearn_compat import StrOptions
from .._typing import Array, Seed, Table
from ._auto import CLASSIFIER_PACE, REGRESSOR_PACE
from ._calibration import SHARPNESS_GRID, log_losses
from ._learner import BaseContinualMLP
from ._losses import LOSSES
from ._network import Network
from ._scaling import Scaling

_CALIBRATION_ROWS = 2048

_DOCS = shared_docs(
    net="""
    activation : {"relu", "gelu", "tanh", "quadratic"}, default="relu"
        "quadratic" is t²/2.
    parametrization : {"standard", "ntk"}, default="standard"
        "standard" has biases, trains every layer in float32, and measures X in units
        frozen at the first call. "ntk" is the papers' net, in float64 on X as it is: one
        hidden layer of m units with N(0, 1) weights, no biases, and a fixed second layer
        of ±1/√m.
    """,
    options="""
        How H is stored. For p weights, "kfac" keeps in² + out² floats per layer, "sketch"
        s·p per task, "exact" min(n·n_outputs, p)·p, "ewc" p and the others next to none.
    %(lam)s
    sketch_size : int, default=None
        s. For "sketch", None takes 100. For "kfac" it caps the rank of each factor, and
        None caps only those wider than 2,048, at 256.
    sketch : {"count", "gaussian"}, default="count"
        The kind of random matrix, for "sketch". A count sketch takes one backward pass over
        the rows, and a Gaussian one s of them.
    damping : float or "auto", default="auto"
        ν, the cost of moving a hidden layer's pre-activations on the old rows. It keeps
        that layer's input second moments. "auto" follows the size of the pre-activations,
        and is 0 for "l2", "layerwise" and "ewc". It grows as the mix of classes shifts.
        Then, and under "sketch", it also holds the output layer.
    alpha : float, default=0.0 for the classifier and 0.5 for the regressor
        α, the ridge on all weights but the biases.
    %(decay)s
    optimizer : {"adam", "sgd"}, default="adam"
        It starts afresh at each call. "sgd" has no momentum.
    learning_rate : float or "auto", default="auto"
        The peak step size on the objective divided by the call's total weight. "auto"
        follows each layer's width for Adam, and the largest curvature for SGD.
    learning_rate_schedule : {"linear", "constant"}, default="linear"
        "linear" warms up over the first 5%% of a call's steps, then falls to zero.
    max_epochs : int or "auto", default="auto"
        Passes over each call's rows. "auto" takes at least 4, and more on small tasks: up
        to 200 to make 1,000 steps in the classifier, up to 100 to make 400 in the regressor.
    batch_size : int or None, default=128
        The most rows in a step. None takes them all.
    early_stopping : bool, default=False
        Whether to stop, and go back to the best epoch, once the penalty plus the loss on
        rows held out of the call stops falling. Those rows are protected like the rest.
    validation_fraction : float, default=0.1
        The share of rows held out. A call too small to spare a row trains on all.
    n_iter_no_change : int, default=10
        The epochs without progress after which to stop early.
    callbacks : list of skorch callbacks, default=None
        They see a fresh skorch net at each call, whose targets are coded as for the loss.
    device : str or torch.device, default="auto"
        "auto" is CUDA where there is one, and otherwise the CPU. The fitted state always
        lives in numpy arrays.
    %(bookkeeping)s
    """,
    attributes="""
    history_ : list of dict
        A record per epoch, with "task", "epoch", "train_loss" (without the penalty) and,
        under early stopping, "valid_loss" (with it). It holds each task's last call, and
        up to 1,000 epochs before that.
    %(fitted)s
    """,
)


@_DOCS
class ContinualMLPClassifier(BaseContinualClassifier, BaseContinualMLP):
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
    loss : {"squared_error", "log_loss", "hinge", "linear"}, default="squared_error"
        The squared error is on one-hot targets (±1 under "ntk"). It forgets least, as it
        stays quadratic however far the outputs move. Hinge and linear loss, 1 − y·f, set
        each class against the rest.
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

    _parameter_constraints = {
        **BaseContinualMLP._parameter_constraints,
        "loss": [StrOptions(set(LOSSES))],
        "class_weight": [dict, None],
    }
    _pace = CLASSIFIER_PACE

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
        self.callbacks = callbacks
        self.device = device
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose
        self.class_weight = class_weight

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
        return self.parametrization == "ntk" and call.n_outputs <= 2

    def _target_matrix(self, call: Call) -> Array:
        outputs = [1] if self._has_one_output(call) else np.arange(call.n_outputs)
        off = 0.0 if self._is_one_hot else -1.0
        return np.where(call.targets[:, None] == outputs, 1.0, off)

    @property
    def _is_one_hot(self) -> bool:
        return self.parametrization == "standard" and self.loss in {"squared_error", "log_loss"}

    @property
    def _new_output_bias(self) -> float:
        return 0.0 if self._is_one_hot else -1.0

    def _margin(self, difference: Array) -> Array:
        is_one_output = self.parametrization == "ntk"
        return difference if self._is_one_hot or is_one_output else difference / 2


@_DOCS
class SketchedJacobianRegressor(BaseContinualRegressor, BaseContinualMLP):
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

    _parameter_constraints = {
        **BaseContinualMLP._parameter_constraints,
        "loss": [StrOptions({"squared_error"})],
    }
    _pace = REGRESSOR_PACE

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
        self.callbacks = callbacks
        self.device = device
        self.keep_snapshots = keep_snapshots
        self.max_memory_bytes = max_memory_bytes
        self.random_state = random_state
        self.verbose = verbose

    def _begin(self, call: Call) -> None:
        super()._begin(call)
        is_raw = self.parametrization == "ntk"
        self._target_scaling = (
            Scaling() if is_raw else Scaling.of_targets(call.targets, call.weight)
        )

    def _n_net_outputs(self, call: Call) -> int:
        return call.n_outputs

    def _target_matrix(self, call: Call) -> Array:
        return self._target_scaling.apply(call.targets)

    def _outputs(self, model: Network, X: Table) -> Array:
        return self._target_scaling.invert(super()._outputs(model, X))
