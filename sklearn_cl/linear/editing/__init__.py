"""Changing what has been learned by arithmetic on the sums, with no old rows."""

from ._merging import merged_states
from ._relabelling import relabelled
from ._sums import check_exact
from ._unlearning import Rows, unlearned

__all__ = ["Rows", "check_exact", "merged_states", "relabelled", "unlearned"]
