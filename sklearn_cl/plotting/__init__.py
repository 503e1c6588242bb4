"""Pictures in the manner of scikit-learn's Display classes. They need matplotlib."""

from ._monitoring import DriftDisplay, ExplanationDisplay, HistoryDisplay
from ._scores import ScoreCurveDisplay, ScoreMatrixDisplay

__all__ = [
    "DriftDisplay",
    "ExplanationDisplay",
    "HistoryDisplay",
    "ScoreCurveDisplay",
    "ScoreMatrixDisplay",
]
