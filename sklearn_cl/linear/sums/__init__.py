"""From a call's rows to the few sums that least squares needs of them."""

from ._design import Design, apply_features
from ._jacobian import LinearJacobian
from ._model import LinearModel
from ._row_count import RowCount
from ._summary import Summary, link_row
from ._summing import summarise

__all__ = [
    "Design",
    "LinearJacobian",
    "LinearModel",
    "RowCount",
    "Summary",
    "apply_features",
    "link_row",
    "summarise",
]
