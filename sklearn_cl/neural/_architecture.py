"""What an estimator's parameters say about the net that it is to build."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from .._core.backend import Call
from .._core.checks import describe
from .._core.items import ItemRows
from .._core.tables import as_table
from .._typing import Table
from ..features import NetInputs
from . import _tuned
from ._devices import CPU, RandomStream, to_numpy
from ._network import Network
from ._perceptron import NTKPerceptron, Perceptron
from ._user_net import UserNet

PARAMETRIZATIONS: dict[str, type[Perceptron]] = {"standard": Perceptron, "ntk": NTKPerceptron}

RowShape = tuple[int, ...] | None


class Architecture(ABC):
    @property
    @abstractmethod
    def network_class(self) -> type[Network]: ...

    @abstractmethod
    def structure(self) -> dict[str, str]:
        """Describe the parameters, none of which can change once learning has begun."""

    @abstractmethod
    def first_network(
        self,
        call: Call,
        n_outputs: int,
        row_shape: RowShape,
        device: torch.device,
        inputs: NetInputs | None,
    ) -> Network:
        """Return the net as it is before any training. It may still have too few outputs."""

    def weights_per_column(self, n_outputs: int) -> int:
        """Return how many weights each column of X brings, or 0 if X does not size the net."""
        return 0

    def row_shape(self, X: Table) -> RowShape:
        """Return the shape of a row, for a net that takes more than vectors."""
        return None

    def flattened(self, X: Table, row_shape: RowShape) -> Table:
        return X

    def has_fixed_outputs(self, X: Table, row_shape: RowShape, device: torch.device) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class PerceptronArchitecture(Architecture):
    hidden_layer_sizes: Any
    activation: str
    parametrization: str

    @property
    def network_class(self) -> type[Perceptron]:
        # Tags are read before the parameters are checked.
        return PARAMETRIZATIONS.get(str(self.parametrization), Perceptron)

    def structure(self) -> dict[str, str]:
        return {
            "hidden_layer_sizes": describe("auto" if self._is_automatic else self._hidden_sizes()),
            "activation": describe(self.activation),
            "parametrization": describe(self.parametrization),
        }

    def first_network(
        self,
        call: Call,
        n_outputs: int,
        row_shape: RowShape,
        device: torch.device,
        inputs: NetInputs | None,
    ) -> Network:
        width, sizes = call.X.shape[1], self._hidden_sizes()
        is_table = inputs is not None or width <= _tuned.MAX_WIDTH_OF_PLAIN_TABLE
        if self._is_automatic and is_table and self.network_class.reads_raw_tables:
            sizes = _tuned.LAYERS_FOR_TABLES
        widths = [width, *sizes, n_outputs]
        with RandomStream(CPU, call.rng("units")).installed():  # a Dataset may draw from it
            network = self.network_class.start(widths, self.activation, call, inputs is not None)
        return replace(network, net_inputs=inputs)

    def weights_per_column(self, n_outputs: int) -> int:
        return (*self._hidden_sizes(), n_outputs)[0]

    @property
    def _is_automatic(self) -> bool:
        return isinstance(self.hidden_layer_sizes, str)

    def _hidden_sizes(self) -> tuple[int, ...]:
        if self._is_automatic:
            return _tuned.LAYERS_FOR_WIDE_ROWS
        sizes = np.atleast_1d(self.hidden_layer_sizes)
        if sizes.ndim > 1 or (len(sizes) and (sizes.dtype.kind not in "iu" or sizes.min() < 1)):
            raise ValueError(
                f"hidden_layer_sizes must hold positive integers. Got {self.hidden_layer_sizes!r}."
            )
        self.network_class.check_depth(tuple(sizes.tolist()))
        return tuple(sizes.tolist())


@dataclass(frozen=True, eq=False)
class ModuleArchitecture(Architecture):
    module: Any
    options: Mapping[str, Any]

    @property
    def network_class(self) -> type[Network]:
        return UserNet

    def structure(self) -> dict[str, str]:
        return {
            "module": describe(self.module),
            "The list of module__ parameters": describe(self.options),
        }

    def first_network(
        self,
        call: Call,
        n_outputs: int,
        row_shape: RowShape,
        device: torch.device,
        inputs: NetInputs | None,
    ) -> Network:
        sample, rng = call.X[call.rows[:8]], call.rng("weights")
        network = UserNet.build(self.module, self.options, sample, row_shape or (), rng, device)
        return network.resized(n_outputs, rng)

    def row_shape(self, X: Table) -> RowShape:
        return tuple((X if hasattr(X, "shape") else as_table(X)).shape[1:])

    def flattened(self, X: Table, row_shape: RowShape) -> Table:
        """Make each row a vector. The module gets it back in its shape."""
        X = to_numpy(X) if isinstance(X, torch.Tensor) else X
        shaped = X if hasattr(X, "shape") else as_table(X)
        shape = tuple(shaped.shape[1:])
        if shape != row_shape and max(len(shape), len(row_shape or ())) > 1:
            raise ValueError(
                f"The rows of X have shape {shape}, but earlier ones had {row_shape}. "
                "Resize or pad them to that, with the rows on the first axis."
            )
        if len(shape) <= 1 or isinstance(X, ItemRows):
            return X
        return np.reshape(shaped, (len(shaped), math.prod(shape)))

    def has_fixed_outputs(self, X: Table, row_shape: RowShape, device: torch.device) -> bool:
        rng = np.random.default_rng(0)
        network = UserNet.build(self.module, self.options, X, row_shape or (), rng, device)
        return not network.grows_last_layer
