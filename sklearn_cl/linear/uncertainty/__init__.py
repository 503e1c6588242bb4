"""What the exact sums tell of how sure a prediction is, and of how strange new rows are."""

from ._drift import DriftReport, drift_report
from ._leave_one_out import with_held_out_errors
from ._posterior import Posterior, noise_variance

__all__ = ["DriftReport", "Posterior", "drift_report", "noise_variance", "with_held_out_errors"]
