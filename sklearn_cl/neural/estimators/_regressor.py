"""What the regressing nets share."""

from ..._base import BaseContinualRegressor
from ..._utils.sklearn_compat import StrOptions
from .._heads import ValueHead
from .._losses import LOSSES
from ._common import NET_CONSTRAINTS, NetMixin


class BaseNetRegressor(NetMixin, BaseContinualRegressor):
    _parameter_constraints = {
        **BaseContinualRegressor._parameter_constraints,
        **NET_CONSTRAINTS,
        "loss": [StrOptions({name for name, loss in LOSSES.items() if loss.is_for_values})],
    }
    _head = ValueHead
