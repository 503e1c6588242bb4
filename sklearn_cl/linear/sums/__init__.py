"""From a call's rows to the few sums that least squares needs of them."""

from ._design import Design, apply_features
from ._jacobian import LinearJacobian
from ._model import NOT_THIS_CLASS, LinearModel, coded
from ._readout import Readout, independent_outputs
from ._row_count import RowCount
from ._summary import Summary, link_row, pooled, without
from ._summing import summarise

__all__ = [
    "NOT_THIS_CLASS",
    "Design",
    "LinearJacobian",
    "LinearModel",
    "Readout",
    "RowCount",
    "Summary",
    "apply_features",
    "coded",
    "independent_outputs",
    "link_row",
    "pooled",
    "summarise",
    "without",
]
