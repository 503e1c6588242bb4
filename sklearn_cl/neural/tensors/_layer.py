"""How a net's trained parameters lie in one vector θ."""

from typing import NamedTuple

import numpy as np

from ..._storage import record
from ..._utils.typing import Array


@record("layer")
class Layer(NamedTuple):
    """A run of θ that is one matrix, with a row per output and any bias in the last column."""

    n_outputs: int
    n_inputs: int
    has_bias: bool
    name: str = ""
    """The submodule's name, or the parameter's if this is no whole submodule."""
    kind: str = "dense"
    """A submodule ("dense", "conv", "embedding"), or a lone parameter ("matrix", "vector")."""
    dims: tuple[int, ...] = ()
    """The weight's shape in torch, unless it is dense."""
    row_axis: int = 0
    """The axis of the submodule's input that runs over the rows of X."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_outputs, self.n_inputs + self.has_bias

    @property
    def size(self) -> int:
        return self.n_outputs * (self.n_inputs + self.has_bias)

    def places_of_new_inputs(self, count: int) -> Array:
        """Return where their weights are inserted into its run: in each row, before the bias."""
        return np.repeat(np.arange(self.n_outputs) * self.shape[1] + self.n_inputs, count)

    @property
    def is_factored(self) -> bool:
        """Whether it has Kronecker factors."""
        return self.kind in {"dense", "conv"}

    @property
    def is_hooked(self) -> bool:
        """Whether each row's gradient follows from what a forward hook sees go in and out."""
        return self.kind not in {"matrix", "vector"}

    @property
    def parameter_names(self) -> list[str]:
        if not self.is_hooked:
            return [self.name]
        prefix = f"{self.name}." if self.name else ""
        return [prefix + part for part in ("weight", "bias")[: 1 + self.has_bias]]

    @property
    def parameter_shapes(self) -> list[tuple[int, ...]]:
        weight = (self.n_outputs, self.n_inputs) if self.kind == "dense" else self.dims
        return [weight, (self.n_outputs,)] if self.has_bias else [weight]
