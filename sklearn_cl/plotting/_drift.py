"""A picture of a drift report."""

from typing import Any, Self

import numpy as np

from .._typing import Table
from ..metrics import DriftReport
from ._axes import axes_of


class DriftDisplay:
    """A bar for how far each column has moved, red where that is beyond chance.

    Parameters
    ----------
    report : DriftReport
        What ``drift_report`` returned.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
        The bars. The first is for all inputs together.
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_cl import ContinualRidge
    >>> from sklearn_cl.plotting import DriftDisplay
    >>> X = np.random.default_rng(0).normal(size=(400, 3))
    >>> model = ContinualRidge().fit(X[:300], X[:300, 0])
    >>> DriftDisplay.from_estimator(model, X[300:] + [0, 0, 1]).ax_.get_title()
    'drifted'
    """

    def __init__(self, report: DriftReport) -> None:
        self.report = report

    def plot(self, ax: Any = None, *, max_columns: int = 10) -> Self:
        """Draw the report.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        max_columns : int, default=10
            How many columns to show, of those that moved most.

        Returns
        -------
        display : DriftDisplay
            This object.
        """
        report, shifts = self.report, self.report.column_shifts
        named = set(report.columns)
        shown = sorted(shifts, key=lambda name: (name not in named, -shifts[name]))[:max_columns]
        self.ax_ = ax = axes_of(ax)
        self.figure_ = ax.figure
        places = range(len(shown) + 1)
        colors = ["dimgray", *("tab:red" if name in named else "silver" for name in shown)]
        self.bars_ = ax.barh(places, [report.input_shift, *map(shifts.get, shown)], color=colors)
        ax.set_yticks(places, ["all inputs", *map(str, shown)], parse_math=False)
        ax.yaxis.set_inverted(True)
        ax.axvline(1, color="black", linestyle=":")
        ax.set_xscale("symlog", linthresh=1)
        title = "drifted" if report.drifted else "no drift"
        if not np.isnan(report.error_ratio):
            title += f", error {report.error_ratio:.2g} times that expected"
        ax.set(title=title, xlabel="shift, where 1 is chance")
        return self

    @classmethod
    def from_estimator(cls, estimator: Any, X: Table, y: Any = None, **options: Any) -> Self:
        """Call ``drift_report``, and draw its result.

        Parameters
        ----------
        estimator : estimator
            A fitted one that has ``drift_report``.
        X : array-like, sparse matrix or data frame
            A batch that it has not learned.
        y : array-like, default=None
            The batch's targets, if they are known yet.
        **options : dict
            Passed to ``plot``.

        Returns
        -------
        display : DriftDisplay
            The drawn display.
        """
        return cls(estimator.drift_report(X, y)).plot(**options)
