"""From a call's rows to the few sums that least squares needs of them."""

from ._design import Design, apply_features, fit_features, looks_at_columns_only
from ._jacobian import LinearJacobian
from ._model import LinearModel
from ._summary import Summary, link_row
from ._summing import summarise

__all__ = [
    "Design",
    "LinearJacobian",
    "LinearModel",
    "Summary",
    "apply_features",
    "fit_features",
    "link_row",
    "looks_at_columns_only",
    "summarise",
]
