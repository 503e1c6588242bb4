"""Pictures in the manner of scikit-learn's Display classes. They need matplotlib."""

from ._drift import DriftDisplay
from ._monthly import ExplanationDisplay, HistoryDisplay
from ._scores import ScoreCurveDisplay, ScoreMatrixDisplay

__all__ = [
    "DriftDisplay",
    "ExplanationDisplay",
    "HistoryDisplay",
    "ScoreCurveDisplay",
    "ScoreMatrixDisplay",
]
