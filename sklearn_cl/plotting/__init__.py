"""Pictures in the manner of scikit-learn's Display classes. They need matplotlib."""

from ._drift import DriftDisplay
from ._scores import ScoreCurveDisplay, ScoreMatrixDisplay

__all__ = ["DriftDisplay", "ScoreCurveDisplay", "ScoreMatrixDisplay"]
