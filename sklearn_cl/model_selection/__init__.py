"""Cross-validation by task, and evaluation along a stream."""

from ._evaluate import evaluate_stream
from ._result import StreamResult
from ._split import TaskKFold

__all__ = ["StreamResult", "TaskKFold", "evaluate_stream"]
