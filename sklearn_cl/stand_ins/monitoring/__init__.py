"""What is known about a model: its record on each task, its noise, its reasons, and drift."""

from ._history import TaskRecord, score_rows
from ._monitor import FoldBias, Monitor, Served, contributions
from ._noise import Noise

__all__ = ["FoldBias", "Monitor", "Noise", "Served", "TaskRecord", "contributions", "score_rows"]
