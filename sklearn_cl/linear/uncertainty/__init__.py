"""What the exact sums tell of how sure a prediction is, and of how strange new rows are."""

from ._drift import drift_report
from ._leave_one_out import Forecasts, forecasts_of, with_held_out_errors, without_stale_errors
from ._posterior import Posterior, noise_variance
from ._update import Update

__all__ = [
    "Forecasts",
    "Posterior",
    "Update",
    "drift_report",
    "forecasts_of",
    "noise_variance",
    "with_held_out_errors",
    "without_stale_errors",
]
