"""What the displays share: where they draw, and the entries of their docstrings."""

from functools import partial
from typing import Any

from .._core import docstrings

_ARGUMENTS = """
ax : matplotlib Axes
    Where to draw. None makes a new figure.
score_name : str
    What the scores are, for the label of the axis or the colour bar.
scoring : str or callable
    Passed to ``evaluate_stream``.
**options : dict
    Passed to ``plot``.
"""
_RESULTS = """
display : object
    The display, drawn.
"""
documented = partial(docstrings.documented, arguments=_ARGUMENTS, results=_RESULTS)
_AXES = """
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
"""
with_axes_docs = docstrings.shared_docs(axes=_AXES)


class Display:
    def _use_axes(self, ax: Any) -> Any:
        """Return ``ax``, or those of a new figure, and set ``ax_`` and ``figure_``."""
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError as error:
                raise ImportError("Plotting needs matplotlib: pip install matplotlib") from error
            _, ax = pyplot.subplots(layout="constrained")
        self.ax_, self.figure_ = ax, ax.figure
        return ax
