"""The eigendecomposition of a symmetric matrix of any order."""

from scipy import linalg

from .._utils.typing import Array

# LAPACK's fastest driver asks for 2n² + 6n + 1 floats of workspace, counted in a 32-bit integer.
MAX_DIVIDE_AND_CONQUER_ORDER = 32_766


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, ascending, and the eigenvectors as columns."""
    driver = "evd" if len(matrix) <= MAX_DIVIDE_AND_CONQUER_ORDER else "evr"
    return linalg.eigh(matrix, driver=driver)
