"""Pictures of forgetting."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from .._typing import Array
from ..model_selection import StreamResult, evaluate_stream
from ._display import Display, documented, with_axes_docs

# Beyond this many tasks, a number in each cell or a legend entry for each cannot be read.
_MAX_LABELLED_TASKS = 12


@with_axes_docs
class ScoreMatrixDisplay(Display):
    """The score matrix as a heat map. Forgetting shows as a column that fades downwards.

    Parameters
    ----------
    scores : array-like of shape (n_tasks, n_tasks)
        R, where R[i, j] is the score on task j after learning task i.
    task_ids : sequence, default=None
        The tick labels. None numbers the tasks.
    score_name : str, default="score"
        The label of the colour bar.

    Attributes
    ----------
    im_ : matplotlib AxesImage
        The heat map.
    text_ : list of matplotlib Text
        The numbers in the cells.
    %(axes)s

    Examples
    --------
    >>> from sklearn_cl.plotting import ScoreMatrixDisplay
    >>> display = ScoreMatrixDisplay([[0.9, 0.1], [0.6, 0.9]]).plot()
    >>> display.ax_.get_ylabel()
    'after learning task'
    """

    def __init__(
        self, scores: Any, *, task_ids: Sequence[Hashable] | None = None, score_name: str = "score"
    ) -> None:
        self.scores = scores
        self.task_ids = task_ids
        self.score_name = score_name

    @documented("display")
    def plot(
        self,
        ax: Any = None,
        *,
        include_values: bool | None = None,
        values_format: str = ".2f",
        colorbar: bool = True,
        **image_options: Any,
    ) -> Self:
        """Draw the matrix.

        Parameters
        ----------
        include_values : bool, default=None
            Whether to write each score in its cell. None does so for up to 12 tasks.
        values_format : str, default=".2f"
            Their format.
        colorbar : bool, default=True
            Whether to add a colour bar.
        **image_options : dict
            Passed to ``imshow``, such as ``cmap``, ``vmin`` and ``vmax``.
        """
        R = _square(self.scores)
        ax = self._use_axes(ax)
        self.im_ = ax.imshow(R, **{"interpolation": "nearest", **image_options})
        self.text_ = []
        if len(R) <= _MAX_LABELLED_TASKS if include_values is None else include_values:
            for i, j in np.argwhere(~np.isnan(R)):
                is_bright = np.dot(self.im_.to_rgba(R[i, j])[:3], [0.3, 0.59, 0.11]) > 0.5
                style = {"color": "black" if is_bright else "white", "size": min(10, 70 / len(R))}
                text = format(R[i, j], values_format)
                self.text_.append(ax.text(j, i, text, ha="center", va="center", **style))
        _label_tasks(ax.xaxis, self.task_ids, len(R))
        _label_tasks(ax.yaxis, self.task_ids, len(R))
        ax.set(xlabel="scored on task", ylabel="after learning task")
        if colorbar:
            self.figure_.colorbar(self.im_, ax=ax, label=self.score_name)
        return self

    @classmethod
    @documented("display")
    def from_result(
        cls, result: StreamResult, *, score_name: str = "score", **options: Any
    ) -> Self:
        """Draw a result of ``evaluate_stream``.

        Parameters
        ----------
        result : StreamResult
            The run to draw.
        """
        return cls(result.scores, task_ids=result.task_ids, score_name=score_name).plot(**options)

    @classmethod
    @documented("display")
    def from_estimator(
        cls, estimator: Any, train: Any, test: Any, *, scoring: Any = None, **options: Any
    ) -> Self:
        """Run ``evaluate_stream``, and draw its result.

        Parameters
        ----------
        estimator, train, test : object
            Passed to ``evaluate_stream``.
        **options : dict
            Passed to ``from_result``.
        """
        result = evaluate_stream(estimator, train, test, scoring=scoring)
        return cls.from_result(result, **_named(scoring) | options)


@with_axes_docs
class ScoreCurveDisplay(Display):
    """Scores over the stream: a line per task, or a line per method.

    Parameters
    ----------
    scores : array-like of shape (n_tasks, n_tasks), or dict of them
        One score matrix gives a line per task, from when it was learned. A dict gives a
        line per method, of its mean score on the tasks learned so far.
    task_ids : sequence, default=None
        The tick labels. None numbers the tasks.
    score_name : str, default="score"
        What the scores are, for the label of the axis.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        One per task or method.
    %(axes)s

    Examples
    --------
    >>> from sklearn_cl.plotting import ScoreCurveDisplay
    >>> display = ScoreCurveDisplay({"mine": [[1.0, 0.0], [0.5, 1.0]]}).plot()
    >>> display.lines_[0].get_ydata()
    array([1.  , 0.75])
    """

    def __init__(
        self, scores: Any, *, task_ids: Sequence[Hashable] | None = None, score_name: str = "score"
    ) -> None:
        self.scores = scores
        self.task_ids = task_ids
        self.score_name = score_name

    @documented("display")
    def plot(self, ax: Any = None, **line_options: Any) -> Self:
        """Draw the lines. Runs without a test stream show each task's score before learning.

        Parameters
        ----------
        **line_options : dict
            Passed to ``plot`` for every line.
        """
        by_method = isinstance(self.scores, Mapping)
        matrices = self.scores if by_method else {None: self.scores}
        matrices = {name: _square(scores) for name, scores in matrices.items()}
        if len({(len(R), np.isnan(R[-1, -1])) for R in matrices.values()}) != 1:
            raise ValueError("To stand side by side, runs must be on the same streams.")
        R = next(iter(matrices.values()))
        steps, x_label = np.arange(len(R)), "after learning task"
        if np.isnan(R[-1, -1]):
            x_label, y_label = "task", f"{self.score_name} before learning the task"
            curves = [(name, steps[1:], M.diagonal(1)) for name, M in matrices.items()]
        elif by_method:
            y_label = f"mean {self.score_name} on tasks so far"
            curves = [
                (name, steps, np.tril(M).sum(axis=1) / (steps + 1)) for name, M in matrices.items()
            ]
        else:
            y_label, ids = self.score_name, steps if self.task_ids is None else self.task_ids
            curves = [(f"task {ids[j]}", steps[j:], R[j:, j]) for j in range(len(R))]

        ax = self._use_axes(ax)
        style = {"marker": "o", "markersize": 4, **line_options}
        self.lines_ = [ax.plot(x, y, **{"label": name} | style)[0] for name, x, y in curves]
        _label_tasks(ax.xaxis, self.task_ids, len(R))
        ax.set(xlabel=x_label, ylabel=y_label)
        if curves[0][0] is not None and (by_method or len(curves) <= _MAX_LABELLED_TASKS):
            for text in ax.legend().get_texts():
                text.set_parse_math(False)
        return self

    @classmethod
    @documented("display")
    def from_result(
        cls,
        result: StreamResult | Mapping[str, StreamResult],
        *,
        score_name: str = "score",
        **options: Any,
    ) -> Self:
        """Draw one result of ``evaluate_stream`` task by task, or several side by side.

        Parameters
        ----------
        result : StreamResult, or dict of them by name
            The runs to draw.
        """
        if isinstance(result, Mapping):
            scores: Any = {name: run.scores for name, run in result.items()}
            task_ids = next((run.task_ids for run in result.values()), None)
        else:
            scores, task_ids = result.scores, result.task_ids
        return cls(scores, task_ids=task_ids, score_name=score_name).plot(**options)

    @classmethod
    @documented("display")
    def from_estimator(
        cls, estimator: Any, train: Any, test: Any = None, *, scoring: Any = None, **options: Any
    ) -> Self:
        """Run ``evaluate_stream`` on an estimator, or on a dict of them, and draw the results.

        Parameters
        ----------
        estimator : estimator, or dict of them by name
            What to run.
        train : TaskStream
            Passed to ``evaluate_stream``.
        test, scoring : object, default=None
            Passed to ``evaluate_stream``.
        **options : dict
            Passed to ``from_result``.
        """

        def run(one: Any) -> StreamResult:
            return evaluate_stream(one, train, test, scoring=scoring)

        if isinstance(estimator, Mapping):
            results = {name: run(one) for name, one in estimator.items()}
            return cls.from_result(results, **_named(scoring) | options)
        return cls.from_result(run(estimator), **_named(scoring) | options)


def _square(scores: Any) -> Array:
    R = np.asarray(scores, dtype=np.float64)
    if R.ndim != 2 or not 0 < len(R) == R.shape[1]:
        raise ValueError(f"A score matrix must be square. Got shape {R.shape}.")
    return R


def _named(scoring: Any) -> dict[str, Any]:
    return {"score_name": scoring} if isinstance(scoring, str) else {}


def _label_tasks(axis: Any, task_ids: Sequence[Hashable] | None, n_tasks: int) -> None:
    ticks = range(0, n_tasks, -(-n_tasks // _MAX_LABELLED_TASKS))
    labels = [str(tick if task_ids is None else task_ids[tick]) for tick in ticks]
    is_crowded = axis.axis_name == "x" and sum(map(len, labels)) > 30
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axis.set_ticks(ticks, labels, parse_math=False, **slant)
