"""Pictures of a running model: its record, its reasons, and a drift report."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from .._typing import Table
from ..metrics import DriftReport
from ._display import Display, documented, with_axes_docs

_MAX_TICKS = 24


@with_axes_docs
class HistoryDisplay(Display):
    """A line of the score that a model had on each task before it learned it.

    Parameters
    ----------
    history : list of dict
        The ``history_`` of a :class:`~sklearn_cl.ContinualClassifier` or
        :class:`~sklearn_cl.ContinualRegressor`.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The line. It has a gap where a task was not scored, as the first never is.
    %(axes)s

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_cl import ContinualRegressor
    >>> from sklearn_cl.plotting import HistoryDisplay
    >>> X, model = np.linspace(0, 1, 200)[:, None], ContinualRegressor(random_state=0)
    >>> model = model.partial_fit(X[::2], X[::2, 0], "may").partial_fit(X[1::2], X[1::2, 0], "june")
    >>> HistoryDisplay.from_estimator(model).line_.get_ydata().round(1)
    array([nan,  1.])
    """

    def __init__(self, history: Sequence[dict[str, Any]]) -> None:
        self.history = history

    @documented("display")
    def plot(self, ax: Any = None, *, measure: str = "score", **options: Any) -> Self:
        """Draw the record.

        Parameters
        ----------
        measure : {"score", "loss", "n_rows"}, default="score"
            What to draw.
        **options : dict
            Passed to matplotlib's ``plot``.
        """
        if measure not in (known := ["score", "loss", "n_rows"]):
            raise ValueError(f"measure must be one of {known}. Got {measure!r}.")
        if not all(measure in entry for entry in self.history):
            raise ValueError(
                "This needs the history_ of a ContinualClassifier or ContinualRegressor."
            )
        ax = self._use_axes(ax)
        values = np.array([entry[measure] for entry in self.history], float)
        (self.line_,) = ax.plot(values, **{"marker": "o"} | options)
        places = range(0, len(values), -(-len(values) // _MAX_TICKS))
        names = [str(self.history[place]["task"]) for place in places]
        ax.set_xticks(places, names, parse_math=False, rotation=45, ha="right")
        ax.set(
            xlabel="task", ylabel="rows" if measure == "n_rows" else f"{measure} before learning"
        )
        return self

    @classmethod
    @documented("display")
    def from_estimator(cls, estimator: Any, **options: Any) -> Self:
        """Draw a model's ``history_``.

        Parameters
        ----------
        estimator : estimator
            A fitted one on stand-ins.
        """
        return cls(estimator.history_).plot(**options)


@with_axes_docs
class ExplanationDisplay(Display):
    """A bar for each column's contribution to one row, or for its mean size over several.

    Parameters
    ----------
    contributions : data frame
        What ``explain`` returned, with the baseline last.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
        The bars, largest first.
    %(axes)s

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_cl import ContinualRegressor
    >>> from sklearn_cl.plotting import ExplanationDisplay
    >>> X = pd.DataFrame({"town": ["Ayr", "Rye"] * 50, "area": range(100)})
    >>> model = ContinualRegressor(random_state=0).fit(X, X["area"])
    >>> display = ExplanationDisplay.from_estimator(model, X[:1])
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['area', 'town']
    """

    def __init__(self, contributions: pd.DataFrame) -> None:
        self.contributions = contributions

    @documented("display")
    def plot(self, ax: Any = None, *, max_columns: int = 10) -> Self:
        """Draw the contributions. Of one row, those that raise the output are red.

        Parameters
        ----------
        max_columns : int, default=10
            How many columns to show. The others share one more bar.
        """
        parts, is_one = self.contributions.iloc[:, :-1], len(self.contributions) == 1
        values = (parts if is_one else parts.abs()).mean().to_numpy()
        shown, others = np.split(np.argsort(-np.abs(values), kind="stable"), [max_columns])
        names, sizes = [str(name) for name in parts.columns[shown]], values[shown].tolist()
        if len(others):
            names, sizes = [*names, f"{len(others)} others"], [*sizes, values[others].sum()]
        ax = self._use_axes(ax)
        colors = ["tab:red" if is_one and size > 0 else "tab:blue" for size in sizes]
        self.bars_ = ax.barh(range(len(sizes)), sizes, color=colors)
        ax.set_yticks(range(len(sizes)), names, parse_math=False)
        ax.yaxis.set_inverted(True)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set_xlabel("contribution" if is_one else "mean size of the contribution")
        if is_one:
            row = self.contributions.iloc[0]
            ax.set_title(f"{row.sum():.3g}, from a baseline of {row.iloc[-1]:.3g}")
        return self

    @classmethod
    @documented("display")
    def from_estimator(
        cls, estimator: Any, X: Table, *, output: Any = None, **options: Any
    ) -> Self:
        """Call ``explain``, and draw its result.

        Parameters
        ----------
        estimator : estimator
            A fitted one that has ``explain``.
        X : array-like, sparse matrix or data frame
            One row, or several.
        output : label or int, default=None
            Which class, or the position of which target, if there are several.
        """
        parts = estimator.explain(X)
        if isinstance(parts, np.ndarray):
            outputs = np.asarray(getattr(estimator, "classes_", range(parts.shape[1]))).tolist()
            if output not in outputs:
                raise ValueError(f"output must say which of {outputs} to draw. Got {output!r}.")
            names = getattr(estimator, "column_kinds_", range(parts.shape[2] - 1))
            parts = pd.DataFrame(parts[:, outputs.index(output)], columns=[*names, "baseline"])
        return cls(parts).plot(**options)


@with_axes_docs
class DriftDisplay(Display):
    """A bar for how far each column has moved, red where that is beyond chance.

    Parameters
    ----------
    report : DriftReport
        What ``drift_report`` returned.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
        The bars. The first is for all inputs together.
    %(axes)s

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

    @documented("display")
    def plot(self, ax: Any = None, *, max_columns: int = 10) -> Self:
        """Draw the report.

        Parameters
        ----------
        max_columns : int, default=10
            How many columns to show, of those that moved most.
        """
        report, shifts = self.report, self.report.column_shifts
        named = set(report.columns)
        shown = sorted(shifts, key=lambda name: (name not in named, -shifts[name]))[:max_columns]
        ax = self._use_axes(ax)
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
    @documented("display")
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
        """
        return cls(estimator.drift_report(X, y)).plot(**options)
