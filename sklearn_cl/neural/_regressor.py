"""What the regressing nets share: targets in units that the first call fixes."""

import numpy as np

from .._base import BaseContinualRegressor, Call
from .._sklearn_compat import StrOptions
from .._typing import Array, Table
from ._auto import REGRESSOR_PACE
from ._learner import BaseContinualNet
from ._network import Network
from ._scaling import Scaling


class BaseNetRegressor(BaseContinualRegressor, BaseContinualNet):
    _parameter_constraints = {
        **BaseContinualNet._parameter_constraints,
        "loss": [StrOptions({"squared_error"})],
    }
    _pace = REGRESSOR_PACE

    def _begin(self, call: Call) -> None:
        super()._begin(call)
        self._target_scaling = Scaling()
        if self._model.grows_last_layer:  # any other ending, such as a sigmoid, has its own range
            self._target_scaling = Scaling.of_targets(call.targets, call.weight)

    def _n_net_outputs(self, call: Call) -> int:
        return call.n_outputs

    def _target_matrix(self, call: Call) -> Array:
        return self._target_scaling.apply(call.targets)

    def _outputs(self, model: Network, X: Table) -> Array:
        return self._target_scaling.invert(super()._outputs(model, X))

    def _replay_groups(self, call: Call) -> Array:
        return np.full(len(call.rows), call.position)
