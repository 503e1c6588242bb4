"""The estimators on multi-layer perceptrons, and how they turn X into a first layer's inputs.

Plain numbers in one unit, such as pixels, go to the net as they are. Any other table goes through a
``NetInputs`` encoder. A net that has had plain numbers alone gets one when it first needs one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy import sparse

from .._core.backend import Call
from .._core.checks import describe
from .._core.classifier import BaseContinualClassifier
from .._core.items import ItemRows
from .._core.learner import BaseContinualLearner, BaseContinualRegressor
from .._core.memory import DEFAULT_MAX_MEMORY_BYTES
from .._core.rows import take_rows
from .._core.state import fitted
from .._core.tables import column_names
from .._sklearn_compat import Interval, StrOptions
from .._storage import stored_estimator
from .._typing import Array, Seed, Table
from ..features import NetInputs, as_rows, has_one_unit, has_wild_values, is_complete, plain_numbers
from . import _tuned
from ._backend import NetBackend
from ._devices import CPU, RandomStream
from ._network import Network
from ._parameters import (
    CLASSIFIER_CONSTRAINTS,
    NET_DOCS,
    REGRESSOR_CONSTRAINTS,
    keep_arguments,
    with_plain_callbacks,
)
from ._perceptron import ACTIVATIONS, NTKPerceptron, Perceptron
from ._settings import NetSettings
from ._state import NetState
from .memory import Extent, moments_needed

_PARAMETRIZATIONS: dict[str, type[Perceptron]] = {"standard": Perceptron, "ntk": NTKPerceptron}
_SHAPE_CONSTRAINTS = {
    "hidden_layer_sizes": [
        "array-like",
        Interval(Integral, 1, None, closed="left"),
        StrOptions({"auto"}),
    ],
    "activation": [StrOptions(set(ACTIVATIONS))],
    "parametrization": [StrOptions(set(_PARAMETRIZATIONS))],
}
# Training holds the weights, their gradient, the optimizer's moments, the old weights and the
# step. Finding the leading directions of wide inputs holds about as many copies of those.
_WORKING_COPIES = 8
# A small call whose values all lie within so many units needs no closer look.
_FEW_ROWS = 1024
_TAME = 10.0
# For mypy, a mixin has the methods of the learner that it will be mixed with.
_Learner: Any = BaseContinualLearner if TYPE_CHECKING else object


@dataclass(frozen=True, eq=False)
class PerceptronBackend(NetBackend):
    """Encodes a raw table, and starts the net from drawn weights."""

    network_class: type[Perceptron]
    hidden_layer_sizes: Any
    activation: str
    parametrization: str

    def structure(self) -> dict[str, str]:
        return super().structure() | {
            "hidden_layer_sizes": describe("auto" if self._is_automatic else self._hidden_sizes()),
            "activation": describe(self.activation),
            "parametrization": describe(self.parametrization),
        }

    def takes_new_columns(self) -> bool:
        return self.network_class.reads_raw_tables

    def read_rows(self, estimator: Any, state: NetState, X: Table) -> Table:
        if self.takes_new_columns() and not (isinstance(X, ItemRows) or sparse.issparse(X)):
            return as_rows(X)
        return super().read_rows(estimator, state, X)

    def encode_call(self, state: NetState, call: Call) -> tuple[Call, NetInputs | None]:
        encoded, encoder = _encode_table(state, call) if self.takes_new_columns() else (call, None)
        if not (call.is_first or encoder):
            return encoded, None
        # The first layer is dense, however sparse X is, and may be too large to train.
        n_columns, n_units = encoded.X.shape[1], (*self._hidden_sizes(), call.n_outputs)[0]
        n_directions = _tuned.WIDE_FACTOR_RANK if moments_needed(self.settings) == Extent.ALL else 0
        per_column = 4 * _WORKING_COPIES * (n_units + n_directions)
        limit = max(self.settings.max_memory_bytes, DEFAULT_MAX_MEMORY_BYTES)
        if n_columns * per_column > limit:
            raise ValueError(
                f"Training a first layer of {n_units:,} units on {n_columns:,} columns would take "
                f"about {n_columns * per_column:,} bytes, over the limit of {int(limit):,}. Reduce "
                f"X to at most {int(limit // per_column):,} columns, for example with a hashing "
                "vectoriser's n_features, or use ContinualRidgeClassifier or ContinualRidge, which "
                "keep X sparse. On a machine with that much memory, raise max_memory_bytes."
            )
        return encoded, encoder

    def encode_query(self, state: NetState, network: Network, X: Table) -> Table:
        if network.net_inputs is not None:
            return network.net_inputs.encode(X)
        if not self.takes_new_columns() or isinstance(X, ItemRows):
            return X
        if plain := _as_plain_numbers(state, network, X, np.arange(X.shape[0])):
            return plain[0]
        return network.input_scaling.invert(_encoder_of(state, network).encode(X))

    def first_network(
        self, state: NetState, call: Call, encoder: NetInputs | None, device: torch.device
    ) -> Network:
        width, sizes = call.X.shape[1], self._hidden_sizes()
        is_table = encoder is not None or width <= _tuned.MAX_WIDTH_OF_PLAIN_TABLE
        if self._is_automatic and is_table and self.takes_new_columns():
            sizes = _tuned.LAYERS_FOR_TABLES
        widths = [width, *sizes, self.network_class.count_outputs(call)]
        with RandomStream(CPU, call.rng("units")).installed():  # a Dataset may draw from it
            network = self.network_class.start(widths, self.activation, call, encoder is not None)
        return replace(network, net_inputs=encoder)

    def output_blocks(self, state: NetState, model: Network, X: Table) -> Iterator[Array]:
        # A snapshot is expected to meet columns that came after it, and has no memories.
        is_latest = self.takes_new_columns() and model is state.model and state.memories
        names = column_names(X) if is_latest and state.columns and state.columns.is_frame else None
        if names and (model.net_inputs or len(names) > model.layers[0].n_inputs):
            _encoder_of(state, model).encoder.warn_of_unknown(names, ())
        return super().output_blocks(state, model, X)

    @property
    def _is_automatic(self) -> bool:
        return isinstance(self.hidden_layer_sizes, str)

    def _hidden_sizes(self) -> tuple[int, ...]:
        """Check the parameter. Under "auto", ``first_network`` may yet choose a table's sizes."""
        if self._is_automatic:
            return _tuned.LAYERS_FOR_WIDE_ROWS
        values = np.atleast_1d(self.hidden_layer_sizes)
        if values.ndim > 1 or (len(values) and (values.dtype.kind not in "iu" or values.min() < 1)):
            raise ValueError(
                f"hidden_layer_sizes must hold positive integers. Got {self.hidden_layer_sizes!r}."
            )
        sizes = tuple(values.tolist())
        if self.network_class is NTKPerceptron and len(sizes) != 1:
            raise ValueError(
                f"parametrization='ntk' has one hidden layer. Got hidden_layer_sizes={sizes}; "
                "give it a single width."
            )
        return sizes


def _encode_table(state: NetState, call: Call) -> tuple[Call, NetInputs | None]:
    """Return the call with X as numbers, and the encoder that has learned its rows, if any has."""
    network: Network | None = state.model
    if not (network and network.net_inputs):
        if isinstance(call.X, ItemRows):
            return call, None
        plain = _as_plain_numbers(state, network, call.X, call.rows)
        if plain and not _need_encoder(network, *plain, call.weight):
            return replace(call, X=plain[0], rows=plain[1]), None
    X = call.X if len(call.rows) == call.X.shape[0] else take_rows(call.X, call.rows)
    encoder = _encoder_of(state, network) if network else NetInputs()
    encoder = encoder.learn(X, call.weight, call.mix)
    return replace(call, X=encoder.encode(X), rows=np.arange(len(call.rows))), encoder


def _encoder_of(state: NetState, network: Network) -> NetInputs:
    """Return the net's encoder, or one that gives plain numbers the units that they have had."""
    if network.net_inputs is not None:
        return network.net_inputs
    units = network.input_scaling
    centres = np.zeros(network.layers[0].n_inputs) + units.shift
    unit = None if units.is_provisional else float(units.unit)
    return NetInputs.of_one_unit(_input_names(state, network), centres, unit)


def _as_plain_numbers(
    state: NetState, network: Network | None, X: Table, rows: Array
) -> tuple[Table, Array] | None:
    """Return a matrix and the rows' places in it, or None unless they hold numbers without gaps."""
    if is_complete(X, rows):
        return X, rows
    part = X if len(rows) == X.shape[0] else take_rows(X, rows)
    values = plain_numbers(part, _input_names(state, network) if network else None)
    return None if values is None else (values, np.arange(len(rows)))


def _need_encoder(network: Network | None, X: Table, rows: Array, weight: Array) -> bool:
    """Only an encoder can give each column its own unit, or set wild values aside."""
    if network is None:
        return not has_one_unit(X, rows, weight) or has_wild_values(X, rows)
    is_few = len(rows) < _FEW_ROWS and not sparse.issparse(X)
    if is_few and np.abs(network.input_scaling.apply(X[rows])).max() < _TAME:
        return False
    return has_wild_values(X, rows)


def _input_names(state: NetState, network: Network) -> tuple[str, ...] | None:
    """Return the names of the columns that a net on plain numbers takes, if they have names."""
    columns = state.columns
    if columns is None or not (columns.is_frame and columns.labels):
        return None
    return columns.labels[: network.layers[0].n_inputs]


class PerceptronMixin(_Learner):
    """For the nets on the parameter ``hidden_layer_sizes``."""

    alpha_ = fitted(lambda state: state.alpha)
    history_ = fitted(lambda state: state.history_with_ids())
    column_kinds_ = fitted(
        lambda state: {c.name: c.kind for c in _encoder_of(state, state.model).encoder.columns}
    )

    def _backend(self) -> PerceptronBackend:
        # Tags are read before the parameters are checked.
        network_class = _PARAMETRIZATIONS.get(str(self.parametrization), Perceptron)
        shape = self.hidden_layer_sizes, self.activation, self.parametrization
        return PerceptronBackend(NetSettings.of(self), network_class, *shape)

    def _stored_params(self) -> dict[str, Any]:
        return with_plain_callbacks(super()._stored_params())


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

    _parameter_constraints = CLASSIFIER_CONSTRAINTS | _SHAPE_CONSTRAINTS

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
        max_groups: int = _tuned.DEFAULT_MAX_GROUPS,
        min_group_size: int = _tuned.DEFAULT_MIN_GROUP_SIZE,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        keep_snapshots: bool | str = "auto",
        max_memory_bytes: float = DEFAULT_MAX_MEMORY_BYTES,
        random_state: Seed = None,
        verbose: int = 0,
        head: str = "trained",
        class_weight: dict[Any, float] | str | None = None,
    ) -> None:
        keep_arguments(locals())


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

    _parameter_constraints = REGRESSOR_CONSTRAINTS | _SHAPE_CONSTRAINTS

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
        max_groups: int = _tuned.DEFAULT_MAX_GROUPS,
        min_group_size: int = _tuned.DEFAULT_MIN_GROUP_SIZE,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        keep_snapshots: bool | str = "auto",
        max_memory_bytes: float = DEFAULT_MAX_MEMORY_BYTES,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        keep_arguments(locals())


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

    _parameter_constraints = REGRESSOR_CONSTRAINTS | _SHAPE_CONSTRAINTS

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
        max_groups: int = _tuned.DEFAULT_MAX_GROUPS,
        min_group_size: int = _tuned.DEFAULT_MIN_GROUP_SIZE,
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        keep_snapshots: bool | str = "auto",
        max_memory_bytes: float = DEFAULT_MAX_MEMORY_BYTES,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        keep_arguments(locals())
