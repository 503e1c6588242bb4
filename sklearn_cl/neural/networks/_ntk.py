"""``parametrization="ntk"``: the net of the two papers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._base import Call
from ..._storage import record
from ..._utils.typing import Array
from .._tuned import MAX_PERCEPTRON_ADAM_RATE
from ._perceptron import Perceptron, dense_layers


@record("ntk_net")
@dataclass(frozen=True, eq=False)
class NTKPerceptron(Perceptron):
    """One trained hidden layer without biases, on X as it is, and a fixed second layer.

    It is in float64, as the papers' effects are too small for float32.
    """

    readout: Array
    """The second layer, of ±1/√m."""

    codes_classes_by_sign = True
    reads_raw_tables = has_automatic_ridge = False

    @classmethod
    def check_depth(cls, sizes: tuple[int, ...]) -> None:
        if len(sizes) != 1:
            raise ValueError(
                f"parametrization='ntk' has one hidden layer. Got hidden_layer_sizes={sizes}; "
                "give it a single width."
            )

    @classmethod
    def start(cls, widths: Sequence[int], activation: str, call: Call, is_encoded: bool) -> Self:
        return cls.drawn(widths, activation, call.rng("weights"))

    @classmethod
    def drawn(cls, widths: Sequence[int], activation: str, rng: np.random.Generator) -> Self:
        n_inputs, n_hidden, n_outputs = widths
        signs = np.where(np.arange(n_hidden) < n_hidden / 2, 1.0, -1.0) / np.sqrt(n_hidden)
        theta = rng.standard_normal(n_hidden * n_inputs)
        readout = np.vstack([signs, _shuffled_rows(signs, n_outputs - 1, rng)])
        return cls(theta, dense_layers(widths[:2], has_bias=False), activation, readout)

    @property
    def n_outputs(self) -> int:
        return len(self.readout)

    @property
    def grows_last_layer(self) -> bool:
        return False

    @property
    def fixed_layer(self) -> Array:
        return self.readout

    def adam_rates(self, move: float) -> list[float]:
        return [MAX_PERCEPTRON_ADAM_RATE]  # the weights are of size 1, whatever the width

    def grown(self, n_outputs: int, bias: float, rng: np.random.Generator) -> Self:
        if n_outputs == self.n_outputs:
            return self
        # One output stood for two classes, of which the first had the negative side.
        old = np.vstack([-self.readout, self.readout]) if self.n_outputs == 1 else self.readout
        new = _shuffled_rows(old[0], n_outputs - len(old), rng)
        return replace(self, readout=np.vstack([old, new]))


def _shuffled_rows(row: Array, count: int, rng: np.random.Generator) -> Array:
    return rng.permuted(np.tile(row, (count, 1)), axis=1)
