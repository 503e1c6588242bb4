"""Where a display draws."""

from typing import Any


def axes_of(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plotting needs matplotlib: pip install matplotlib") from error
    return pyplot.subplots(layout="constrained")[1]
